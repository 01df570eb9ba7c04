"""What both methods of training share: the LoRA, the trainer's settings, and saving the result."""

import math
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import torch
import transformers
from peft import LoraConfig

from vlmgauge.core.errors import RunError, SetupError
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.trained_on import TrainedOn
from vlmgauge.curation.files import write_bytes, write_trained_on
from vlmgauge.datasets import Dataset, dataset_digest
from vlmgauge_services.training.recipe import REPORT_FILE, Recipe, Training
from vlmgauge_services.training.student import Student

Progress = Callable[[str], object]

_ADAPTER_FILES = ("adapter_model.safetensors", "adapter_config.json")
_LIBRARIES = ("vlmgauge", "torch", "transformers", "trl", "peft")


@contextmanager
def trainer_arguments(student: Student, recipe: Recipe, seed: int) -> Iterator[dict[str, Any]]:
    """Train inside the block."""
    # Otherwise TRL reports each training to the hub.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    device, dtype = student.network.device, student.network.dtype
    if device.type == "cuda" and torch.cuda.device_count() > 1:
        raise SetupError("Fine-tuning uses one GPU. Choose it with CUDA_VISIBLE_DEVICES.")
    on_cpu = device.type == "cpu"
    with tempfile.TemporaryDirectory(prefix="vlmgauge-training-") as scratch:
        try:
            yield {
                "output_dir": scratch,
                "num_train_epochs": recipe.epochs,
                "max_steps": recipe.max_steps or -1,
                "learning_rate": recipe.learning_rate,
                "per_device_train_batch_size": recipe.micro_batch_size,
                "gradient_accumulation_steps": recipe.batch_size // recipe.micro_batch_size,
                "seed": seed,
                "use_cpu": on_cpu,
                "bf16": dtype == torch.bfloat16,
                "fp16": dtype == torch.float16 and not on_cpu,
                "activation_checkpointing": not on_cpu,
                "remove_unused_columns": False,
                "dataloader_pin_memory": False,
                "logging_steps": 1,
                "logging_nan_inf_filter": False,
                "save_strategy": "no",
                "disable_tqdm": True,
                "report_to": "none",
            }
        except torch.OutOfMemoryError:
            raise RunError(
                "The device ran out of memory. Lower the batch sizes, or --max-side."
            ) from None


def lora_config(student: Student, recipe: Recipe) -> LoraConfig:
    return LoraConfig(
        r=recipe.lora_rank, lora_alpha=recipe.lora_alpha, target_modules=student.language_layers()
    )


class StepLog(transformers.TrainerCallback):
    """Keeps what a trainer logs of each step, and shows one figure of it."""

    def __init__(self, trainer: Any, figure: str, progress: Progress) -> None:
        self._figure = figure
        self._progress = progress
        self.steps: list[dict[str, Any]] = []
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.add_callback(self)

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if "loss" in (logs := kwargs["logs"]):
            check_finite(logs["loss"])
            self.steps.append(dict(logs))
            step, value = f"{state.global_step:,}/{state.max_steps:,}", logs[self._figure]
            shown = "none" if value is None else f"{value:.3f}"
            self._progress(f"Training (step {step}, {self._figure} {shown})")


def check_finite(loss: float) -> None:
    if not math.isfinite(loss):
        raise RunError("The loss is not finite, so nothing was saved. Lower --learning-rate.")


def save_adapter(
    model: Any,
    student: Student,
    spec: RunSpec,
    dataset: Dataset,
    steps: Sequence[dict[str, Any]],
    output: Path,
    judges: Collection[str] = (),
    **fields: Any,
) -> Training:
    """`fields` are those of `Training` that depend on the method."""
    # PEFT would name the folder that the weights were read from, which other machines lack.
    config, base = model.peft_config["default"], student.info.checkpoint
    config.base_model_name_or_path, config.revision = base.name, base.revision or None
    # First, so that no adapter is ever there without it.
    write_trained_on(output, TrainedOn.of(dataset.items, judges))
    with tempfile.TemporaryDirectory(prefix="vlmgauge-adapter-") as scratch:
        model.save_pretrained(scratch, save_embedding_layers=False)
        for name in _ADAPTER_FILES:
            write_bytes(output / name, Path(scratch, name).read_bytes())
    of_spec = {"task", "corruptions", "severities", "processor_options", "max_side", "prompts"}
    training = Training(
        base=spec.model,
        revision=base.revision,
        weights_digest=base.digest,
        dtype=base.dtype,
        answer_prefix=student.answer_prefix,
        records_digest=dataset_digest(dataset.items),
        step_losses=tuple(step["loss"] for step in steps),
        libraries={library: version(library) for library in _LIBRARIES},
        **spec.model_dump(include={*of_spec, "seed"}),
        **fields,
    )
    write_bytes(output / REPORT_FILE, training.model_dump_json(indent=2).encode() + b"\n")
    return training
