"""Supervised training of a LoRA adapter, with TRL's `SFTTrainer`."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path

import datasets  # type: ignore[import-untyped]
import torch
from trl.trainer.sft_config import SFTConfig
from trl.trainer.sft_trainer import SFTTrainer

from vlmgauge.core.errors import InputError
from vlmgauge.core.modes import DIRECT
from vlmgauge.core.settings import Settings
from vlmgauge.core.specs import RunSpec
from vlmgauge_services.training.adapter import (
    Progress,
    StepLog,
    check_finite,
    lora_config,
    save_adapter,
    trainer_arguments,
)
from vlmgauge_services.training.recipe import MEASURED_EXAMPLES, Measured, Recipe, Training
from vlmgauge_services.training.records import TrainingRecord
from vlmgauge_services.training.student import Example, Student


def finetune(
    spec: RunSpec,
    recipe: Recipe,
    records: Mapping[str, Sequence[TrainingRecord]],
    output: Path,
    settings: Settings,
    progress: Progress,
) -> Training:
    """`records` holds those to `train` on, and maybe some to `test` the loss on."""
    progress(f"Loading {spec.model}")
    student = Student(spec, settings)
    examples = {name: student.examples(some) for name, some in records.items()}
    if recipe.micro_batch_size > 1 and not student.feed.batches:
        raise InputError("These examples go in one at a time: give --micro-batch-size 1.")
    measured = {
        name: random.Random(spec.seed).sample(some, min(len(some), MEASURED_EXAMPLES))
        for name, some in examples.items()
    }
    taught = examples["train"]
    with trainer_arguments(student, recipe, spec.seed) as arguments:
        trainer = SFTTrainer(
            model=student.network,
            # The student makes the batches, on the device, and cuts no example short.
            args=SFTConfig(
                **arguments, dataset_kwargs={"skip_prepare_dataset": True}, max_length=None
            ),
            train_dataset=datasets.Dataset.from_dict({"number": range(len(taught))}),
            data_collator=lambda rows: student.batch([taught[row["number"]] for row in rows]),
            processing_class=student.processor,
            peft_config=lora_config(student, recipe),
        )
        log = StepLog(trainer, "loss", progress)
        progress("Measuring the loss before training")
        before = {name: _loss(student, some) for name, some in measured.items()}
        trainer.train()
        progress("Measuring the loss after training")
        after = {name: _loss(student, some) for name, some in measured.items()}
    check_finite(after["train"])
    return save_adapter(
        trainer.model,
        student,
        spec,
        records["train"][0].cell.dataset,
        log.steps,
        output,
        method="sft",
        modes=spec.modes or (DIRECT,),
        recipe=recipe,
        examples=len(taught),
        loss={
            name: Measured(before=before[name], after=after[name], examples=len(some))
            for name, some in measured.items()
        },
    )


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
