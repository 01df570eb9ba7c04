"""Trains a LoRA adapter with TRL and PEFT, and saves it as a checkpoint that a run takes."""

import math
import random
import tempfile
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import datasets  # type: ignore[import-untyped]
import huggingface_hub.constants
import torch
import transformers
from peft import LoraConfig
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from vlmgauge.core.errors import InputError, RunError, SetupError
from vlmgauge.core.settings import Settings
from vlmgauge.core.specs import RunSpec
from vlmgauge.curation.files import write_bytes
from vlmgauge.datasets import dataset_digest
from vlmgauge_services.training.recipe import REPORT_FILE, Loss, Recipe, Training
from vlmgauge_services.training.records import TrainingRecord
from vlmgauge_services.training.student import Example, Student

_ADAPTER_FILES = ("adapter_model.safetensors", "adapter_config.json")
_LIBRARIES = ("vlmgauge", "torch", "transformers", "trl", "peft")
_MEASURED_EXAMPLES = 128


def finetune(
    spec: RunSpec,
    recipe: Recipe,
    records: Mapping[str, Sequence[TrainingRecord]],
    output: Path,
    settings: Settings,
    progress: Callable[[str], object],
) -> Training:
    """`lessons` holds those to `train` on, and maybe some to `test` the loss on."""
    # Otherwise TRL reports each training to the hub.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    progress(f"Loading {spec.model}")
    student = Student(spec, settings)
    examples = {name: student.examples(some) for name, some in records.items()}
    measured = {
        name: random.Random(spec.seed).sample(some, min(len(some), _MEASURED_EXAMPLES))
        for name, some in examples.items()
    }
    with tempfile.TemporaryDirectory(prefix="vlmgauge-training-") as scratch:
        trainer = _trainer(student, examples["train"], recipe, spec.seed, scratch)
        watcher = _Watcher(progress)
        trainer.add_callback(watcher)
        try:
            progress("Measuring the loss before training")
            before = {name: _loss(student, some) for name, some in measured.items()}
            trainer.train()
            progress("Measuring the loss after training")
            after = {name: _loss(student, some) for name, some in measured.items()}
        except torch.OutOfMemoryError:
            raise RunError(
                "The device ran out of memory. Lower --micro-batch-size or --max-side."
            ) from None
        _check_finite(after["train"])
        _save(trainer.model, student, Path(scratch), output)
    base = student.info.checkpoint
    training = Training(
        base=spec.model,
        revision=base.revision,
        weights_digest=base.digest,
        dtype=base.dtype,
        answer_prefix=student.answer_prefix,
        recipe=recipe,
        records_digest=dataset_digest(records["train"][0].dataset.items),
        examples=len(examples["train"]),
        loss={
            name: Loss(before=before[name], after=after[name], examples=len(some))
            for name, some in measured.items()
        },
        step_losses=tuple(watcher.losses),
        libraries={library: version(library) for library in _LIBRARIES},
        **spec.model_dump(include={"processor_options", "max_side", "modes", "prompts", "seed"}),
    )
    write_bytes(output / REPORT_FILE, training.model_dump_json(indent=2).encode() + b"\n")
    return training


def _trainer(
    student: Student, examples: Sequence[Example], recipe: Recipe, seed: int, scratch: str
) -> Any:
    device, dtype = student.network.device, student.network.dtype
    if device.type == "cuda" and torch.cuda.device_count() > 1:
        raise SetupError("Fine-tuning uses one GPU. Choose it with CUDA_VISIBLE_DEVICES.")
    if recipe.micro_batch_size > 1 and not student.feed.batches:
        raise InputError("This checkpoint takes one example at a time: give --micro-batch-size 1.")
    on_cpu = device.type == "cpu"
    arguments = SFTConfig(
        output_dir=scratch,
        num_train_epochs=recipe.epochs,
        max_steps=recipe.max_steps or -1,
        learning_rate=recipe.learning_rate,
        per_device_train_batch_size=recipe.micro_batch_size,
        gradient_accumulation_steps=recipe.batch_size // recipe.micro_batch_size,
        seed=seed,
        use_cpu=on_cpu,
        bf16=dtype == torch.bfloat16,
        fp16=dtype == torch.float16 and not on_cpu,
        activation_checkpointing=not on_cpu,
        # The student makes the batches, on the device, and cuts no example short.
        dataset_kwargs={"skip_prepare_dataset": True},
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        max_length=None,
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    trainer = SFTTrainer(
        model=student.network,
        args=arguments,
        train_dataset=datasets.Dataset.from_dict({"number": range(len(examples))}),
        data_collator=lambda rows: student.batch([examples[row["number"]] for row in rows]),
        processing_class=student.processor,
        peft_config=LoraConfig(
            r=recipe.lora_rank,
            lora_alpha=recipe.lora_alpha,
            target_modules=student.language_layers(),
        ),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def _loss(student: Student, examples: Sequence[Example]) -> float:
    student.network.eval()
    total = 0.0
    for example in examples:
        inputs = student.batch([example])
        length = len(example.learnt)
        labels = inputs.pop("labels")[0, -length:]
        with torch.no_grad():
            output = student.network(**inputs, use_cache=False)
        logits = output.logits[0, -length - 1 : -1].float()
        total += float(torch.nn.functional.cross_entropy(logits, labels, reduction="sum"))
    return total / sum(sum(example.learnt) for example in examples)


def _check_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise RunError("The loss is not finite, so nothing was saved. Lower --learning-rate.")


def _save(model: Any, student: Student, scratch: Path, output: Path) -> None:
    # PEFT would name the folder that the weights were read from, which other machines lack.
    config, base = model.peft_config["default"], student.info.checkpoint
    config.base_model_name_or_path, config.revision = base.name, base.revision or None
    model.save_pretrained(str(scratch), save_embedding_layers=False)
    for name in _ADAPTER_FILES:
        write_bytes(output / name, (scratch / name).read_bytes())


class _Watcher(transformers.TrainerCallback):
    def __init__(self, progress: Callable[[str], object]) -> None:
        self._progress = progress
        self.losses: list[float] = []

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if (loss := kwargs["logs"].get("loss")) is not None:
            _check_finite(loss)
            self.losses.append(loss)
            step = f"{state.global_step:,}/{state.max_steps:,}"
            self._progress(f"Training (step {step}, loss {loss:.3f})")
