"""Any dataset that a run reads, as the prompts, images and columns of a `GRPOTrainer`."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from PIL import Image

from vlmgauge.core.specs import RunSpec
from vlmgauge.core.tasks import default_task
from vlmgauge.curation.training.cells import TrainingCell, training_cells
from vlmgauge.curation.training.rows import (
    Escape,
    grpo_prompt,
    grpo_row,
    images_in_order,
    with_prompts,
)
from vlmgauge.datasets import Dataset, ReadOptions, load_dataset
from vlmgauge.sdk.options import RunOptions, open_spec, reading_of
from vlmgauge.sdk.run_dataset import DatasetSource


def grpo_dataset(
    source: DatasetSource,
    *,
    task: str = "",
    corruptions: str | Sequence[str] = "none",
    severities: Sequence[int] | None = None,
    seed: int = 0,
    max_side: int | None = None,
    system_prompt: str = "",
    prompts: Mapping[str, str] | None = None,
    read_options: ReadOptions | None = None,
) -> Any:
    """A `datasets.Dataset` with a row for each item clean, in each variant, and in each corruption.

    Images are decoded and corrupted as rows are read. The keywords are those of a run, and
    `prompts` may replace `grpo_question` and `grpo_persuasion`.

    Examples:
        >>> rows = grpo_dataset("train.jsonl", corruptions="fog", severities=[3])
    """
    options: RunOptions = {
        "task": task,
        "corruptions": corruptions,
        "seed": seed,
        "max_side": max_side,
        "system_prompt": system_prompt,
        "read_options": read_options or ReadOptions(),
    }
    if severities is not None:
        options["severities"] = severities
    spec = open_spec("policy", options)
    dataset = source if isinstance(source, Dataset) else load_dataset(source, reading_of(options))
    spec = spec.with_task(spec.task or default_task(dataset.items[0]))
    spec = with_prompts(spec, prompts or {})
    return rows_of(training_cells(dataset, spec), spec)


def rows_of(cells: Sequence[TrainingCell], spec: RunSpec, escape: Escape = str) -> Any:
    def row(cell: TrainingCell) -> dict[str, Any]:
        sources = cell.uncorrupted(spec)
        shown = list(map(Image.fromarray, cell.corrupted(sources, spec)))
        placed = [shown[number] for number in images_in_order(grpo_prompt(cell.item, spec))]
        fields = grpo_row(cell.item, cell.condition, spec, escape)
        return fields | {"images": placed, "clean_image": Image.fromarray(sources[0])}

    def read(batch: Mapping[str, Sequence[int]]) -> dict[str, list[Any]]:
        # A batch holds each row once for every generation.
        rows = {number: row(cells[number]) for number in dict.fromkeys(batch["row"])}
        names = next(iter(rows.values()), ())
        return {name: [rows[number][name] for number in batch["row"]] for name in names}

    # By name, since it comes with TRL and not with the base install.
    numbers = import_module("datasets").Dataset.from_dict({"row": range(len(cells))})
    return numbers.with_transform(read)
