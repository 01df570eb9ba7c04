"""A short LoRA training of a tiny model. As a script, it is one of several processes."""

import json
import os
import sys
from pathlib import Path

import torch
import transformers

from tests.model.calls import picture
from tests.model.test_live import in_training, with_lora
from vlmgauge.integrations.transformers import EvaluationCallback

GRID = {"corruptions": "contrast", "severities": [5], "answer_prefix": ""}


def make_trainer(folder, output, **arguments):
    transformers.set_seed(0)
    model, processor = in_training(folder)
    content = [{"type": "image"}, {"type": "text", "text": "Which?"}]
    text = processor.apply_chat_template([{"role": "user", "content": content}])

    def collate(rows):
        images = [[picture(row["number"])] for row in rows]
        inputs = processor(text=[text] * len(rows), images=images, return_tensors="pt")
        return {**inputs, "labels": inputs["input_ids"]}

    defaults = {"max_steps": 5, "logging_steps": 1, "learning_rate": 0.02, "save_strategy": "no"}
    options = transformers.TrainingArguments(
        str(output),
        per_device_train_batch_size=2,
        remove_unused_columns=False,
        use_cpu=True,
        disable_tqdm=True,
        **defaults | arguments,
    )
    rows = [{"number": number} for number in range(8)]
    return transformers.Trainer(
        with_lora(model), options, collate, rows, rows[:2], processing_class=processor
    )


def logged(trainer, name):
    return {entry["step"]: entry[name] for entry in trainer.state.log_history if name in entry}


if __name__ == "__main__":
    folder, questions, output = sys.argv[1:]
    # They meet through a file, since torch's own meeting place listens on every interface.
    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo", f"file://{output}/store", rank=rank, world_size=2)
    trainer = make_trainer(folder, output, ddp_backend="gloo", ddp_find_unused_parameters=True)
    trainer.add_callback(
        callback := EvaluationCallback(trainer, questions, every=2, best="ras", **GRID)
    )
    trainer.train()
    seen = {
        "processes": trainer.args.world_size,
        "evaluated": callback.latest is not None,
        "ras": logged(trainer, "eval_ras"),
        "best": trainer.state.best_model_checkpoint,
    }
    Path(output, f"{rank}.json").write_text(json.dumps(seen))
