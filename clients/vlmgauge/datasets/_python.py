"""Datasets that are already in Python: examples, mappings, and a Hugging Face `Dataset`."""

import dataclasses
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, TypeAlias

from PIL import Image

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._paths import Folder
from vlmgauge.datasets._tables import Reading, Row, Table, arrow_rows, require_columns
from vlmgauge.tables.reader import BATCH_ROWS, arrow_records

_ImageInput: TypeAlias = Image.Image | bytes | str | os.PathLike[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Example:
    """An item built in Python. Give `question` and `options`, or `message` for persuasion."""

    image: _ImageInput | Sequence[_ImageInput]
    answer: str | int
    """A letter, an option's text or a zero-based index. For persuasion, "yes" or "no"."""
    question: str | None = None
    options: Sequence[str] = ()
    message: str | None = None
    id: str | None = None
    """By default the example's position, counted from 1."""
    hint: str | None = None
    category: str | None = None
    split: str | None = None
    weight: float = 1.0
    edited_image: _ImageInput | Sequence[_ImageInput] | None = None
    """For persuasion's `dataset` editor. With several, the next two have one entry for each."""
    control_image: _ImageInput | Sequence[_ImageInput | None] | None = None
    edited_element: str | Sequence[str] | None = None


def read_python(source: Any, folder: Folder, reading: Reading) -> Table:
    if isinstance(source, Mapping):
        source = _choose_split(source, reading.options.hub_split)
    count = len(source) if isinstance(source, Sized) else 0
    if _is_hugging_face(source) and source.features is not None:
        name = source.info.dataset_name or "dataset"
        layout = reading.layout(source.features)
        require_columns(layout, name)
        labels = {
            column: feature.names
            for column, feature in source.features.items()
            if hasattr(feature, "int2str")
        }
        # As Arrow, an image is still its encoded file, which only our decoder may open.
        batches = source.with_format("arrow").iter(BATCH_ROWS)
        rows = arrow_rows(arrow_records(batches, layout.used_names), layout, labels)
        return Table(name, "Hugging Face Dataset", rows, folder, typed=True, count=count)
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise DatasetError(
            "A dataset is a path, a hub name, a Hugging Face Dataset or an iterable of examples, "
            f"not {type(source).__name__}."
        )
    return Table("examples", "Python", _rows(source, reading), folder, typed=True, count=count)


def _is_hugging_face(source: object) -> bool:
    return hasattr(source, "with_format") and hasattr(source, "features")


def _choose_split(splits: Mapping[Any, Any], wanted: str) -> Any:
    if not splits or not all(map(_is_hugging_face, splits.values())):
        raise DatasetError("A single mapping is not a dataset. Pass a list of them.")
    if wanted in splits or (not wanted and len(splits) == 1):
        return splits[wanted or next(iter(splits))]
    names = ", ".join(quote(str(name)) for name in splits)
    raise DatasetError(f"Pass one split of this dataset: {names}.")


def _rows(records: Iterable[object], reading: Reading) -> Iterator[Row]:
    for number, record in enumerate(records, 1):
        fields = _fields(record) if isinstance(record, Example) else record
        yield reading.record_row(f"item {number}", fields)


def _fields(example: Example) -> dict[str, object]:
    fields = {field.name: getattr(example, field.name) for field in dataclasses.fields(example)}
    if example.id is None:
        del fields["id"]
    if isinstance(example.answer, numbers.Integral):
        fields["correct_choice_idx"] = fields.pop("answer")
    return fields
