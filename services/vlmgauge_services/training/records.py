"""Reads training records as the conversations that evaluation would hold about them."""

from typing import NamedTuple

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.images import decode_image, limit_side
from vlmgauge.core.items import Item
from vlmgauge.core.modes import DIRECT
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.specs import RunSpec
from vlmgauge.curation.teaching.export import Exchange, conversations
from vlmgauge.curation.teaching.teacher import check_teachable
from vlmgauge.datasets import Dataset, ReadOptions, load_dataset

_IDS_SHOWN = 5


class TrainingRecord(NamedTuple):
    dataset: Dataset
    item: Item
    exchanges: tuple[Exchange, ...]

    def pixels(self, max_side: int | None) -> Pixels:
        return limit_side(decode_image(self.dataset.read_image(self.item.images[0])), max_side)


def open_records(source: str, options: ReadOptions, spec: RunSpec) -> Dataset:
    """A record is a persuasion item with a `reasoning`, which is carried as the item's hint."""
    columns = dict(options.columns)
    reasoning = columns.pop("reasoning", "reasoning")
    if spec.modes != (DIRECT,):
        columns["hint"] = reasoning
    try:
        return load_dataset(source, options.model_copy(update={"columns": columns}))
    except DatasetError as error:
        raise DatasetError(str(error).replace("to read as 'hint'", "with the rationales")) from None


def training_records(dataset: Dataset, spec: RunSpec) -> list[TrainingRecord]:
    check_teachable(dataset.items)
    bare = [item.id for item in dataset.items if not item.hint]
    if bare and spec.modes != (DIRECT,):
        raise DatasetError(
            f"{len(bare):,} records of {dataset.name} have no reasoning, such as "
            f"{', '.join(map(repr, bare[:_IDS_SHOWN]))}."
        )
    # An item's four records, and two of the modes, hold the same bare decision.
    distinct = {
        (item.images[0].sha256, exchanges): TrainingRecord(dataset, item, exchanges)
        for item in dataset.items
        for mode in spec.modes
        for exchanges in conversations(
            mode, item.message or "", item.answer == 0, item.hint or "", spec.prompts
        )
    }
    return list(distinct.values())
