"""Reads training records as the conversations that evaluation would hold about them."""

from typing import NamedTuple

from vlmgauge.core.errors import DatasetError, InputError
from vlmgauge.core.items import Item
from vlmgauge.core.specs import RunSpec
from vlmgauge.curation.teaching.export import Exchange, conversations
from vlmgauge.curation.training.cells import TrainingCell, direct_exchange, training_cells
from vlmgauge.datasets import Dataset, ReadOptions, load_dataset

_IDS_SHOWN = 5


class TrainingRecord(NamedTuple):
    cell: TrainingCell
    exchanges: tuple[Exchange, ...]


def open_items(source: str, options: ReadOptions, **columns: str) -> Dataset:
    """`reasoning` is a field of records alone, which no reader of datasets knows."""
    others = {field: name for field, name in options.columns.items() if field != "reasoning"}
    return load_dataset(source, options.model_copy(update={"columns": others | columns}))


def open_records(source: str, options: ReadOptions, spec: RunSpec) -> Dataset:
    """A rationale is a persuasion item's `reasoning`, which is carried as the item's hint."""
    if not spec.has_rationales:
        return open_items(source, options)
    if spec.task != "persuasion":
        raise InputError(
            "On questions, supervised training teaches the answer alone. Leave --modes out, or "
            "train their rationales with --method grpo."
        )
    try:
        return open_items(source, options, hint=options.columns.get("reasoning", "reasoning"))
    except DatasetError as error:
        lacking = "with the rationales (--modes direct needs none)"
        raise DatasetError(str(error).replace("to read as 'hint'", lacking)) from None


def training_records(dataset: Dataset, spec: RunSpec) -> list[TrainingRecord]:
    cells = training_cells(dataset, spec)
    lacks = {
        "answer": [item.id for item in dataset.items if not item.is_labelled],
        "reasoning": [item.id for item in dataset.items if spec.has_rationales and not item.hint],
    }
    for field, ids in lacks.items():
        if ids:
            raise DatasetError(
                f"{len(ids):,} records of {dataset.name} have no {field}, such as "
                f"{', '.join(map(repr, ids[:_IDS_SHOWN]))}."
            )
    # An item's four records, and two of the modes, hold the same bare decision.
    distinct = {
        (_shown(cell), exchanges): TrainingRecord(cell, exchanges)
        for cell in cells
        for exchanges in _conversations(cell.item, spec)
    }
    return list(distinct.values())


def _shown(cell: TrainingCell) -> object:
    return tuple(image.sha256 for image in cell.images), cell.condition, cell.item.system


def _conversations(item: Item, spec: RunSpec) -> list[tuple[Exchange, ...]]:
    if spec.task != "persuasion":
        return [(direct_exchange(item, spec),)]
    said = item.message or "", item.answer == 0, item.hint or ""
    return [one for mode in spec.modes for one in conversations(mode, *said, spec.prompts)]
