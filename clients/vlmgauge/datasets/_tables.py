"""Works out which column of a table holds which field, and gives its rows by field."""

import dataclasses
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path
from string import ascii_lowercase

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.settings import Limits
from vlmgauge.datasets._checks import check_count, quote
from vlmgauge.datasets._dataset import ReadOptions
from vlmgauge.datasets.paths import Folder
from vlmgauge.tables import reader
from vlmgauge.tables.source import NotATableError, TableFile
from vlmgauge.tables.text import RawRow

# For each field, the names that it goes by, the preferred one first.
_NAMES = {
    "id": ("id", "question_id", "qid"),
    "index": ("index",),
    "g_index": ("g_index",),
    "question": ("question",),
    "options": ("options", "choices"),
    "answer": ("answer", "correct_choice_idx", "correct_answer"),
    "image": ("image", "images"),
    "image_path": ("image_path", "image_paths", "image_file", "file_name", "filename"),
    "hint": ("hint",),
    "category": ("category", "l2_category", "subfield", "subject", "topic", "question_type_id"),
    "split": ("split",),
    "weight": ("weight",),
    "question_type": ("question_type",),
    "data_type": ("data_type",),
    "message": ("message",),
    "edited_image": ("edited_image", "edited_images"),
    "control_image": ("control_image", "control_images"),
    "edited_element": ("edited_element", "edited_elements"),
    "conversations": ("conversations",),
    "annotator_id": ("annotator_id",),
    "image_num": ("image_num",),
    "score": ("score",),
}
_RATING_FIELDS = ("annotator_id", "message", "image_num", "score")
_OPTION = re.compile(r"(?:(?:option|choice)_?)?([a-z])|(?:option|choice)_?([0-9]{1,3})")
_NUMBERED_IMAGE = re.compile(r"image_?([1-9][0-9]{0,2})")


@dataclass(frozen=True, slots=True)
class Layout:
    """Where each field is, as positions in `names`."""

    names: tuple[str, ...]
    fields: Mapping[str, int]
    options: tuple[int, ...]
    images: Mapping[int, int]
    """For `image_1`, `image_2` and so on: the number, and the position."""
    faults: tuple[str, ...]
    """Why rows with these columns cannot be read."""
    complete: bool
    """Whether the names are enough for a dataset, and so are its header."""

    @property
    def is_ratings(self) -> bool:
        return all(field in self.fields for field in _RATING_FIELDS)

    @property
    def used(self) -> set[int]:
        return {*self.fields.values(), *self.options, *self.images.values()}

    @property
    def used_names(self) -> list[str]:
        return [self.names[position] for position in sorted(self.used)]

    def column(self, field: str) -> str | None:
        """The plain name of the column that holds the field."""
        return plain_name(self.names[self.fields[field]]) if field in self.fields else None


def plain_name(name: str) -> str:
    """`L2-category`, `l2_category` and `L2 Category ` are one name."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def check_mapping(mapping: Mapping[str, str]) -> None:
    for field in mapping:
        name = plain_name(field)
        if not (name in _NAMES or _OPTION.fullmatch(name) or _NUMBERED_IMAGE.fullmatch(name)):
            raise DatasetError(
                f"A column is mapped to {quote(field)}, which is not a field. The fields are "
                f"{', '.join(_NAMES)}, A to Z, and image_1 onwards."
            )


def find_layout(names: Sequence[str], mapping: Mapping[str, str]) -> Layout:
    positions = _positions(names, mapping)
    fields = {}
    for field, aliases in _NAMES.items():
        if name := next((alias for alias in aliases if alias in positions), None):
            fields[field] = positions[name][0]
    images = {
        int(found[1]): places[0]
        for name, places in positions.items()
        if (found := _NUMBERED_IMAGE.fullmatch(name))
    }
    options, faults = _option_columns(positions)
    if "index" in fields and (options or "id" not in fields) and "id" not in _mapped(mapping):
        fields["id"] = fields["index"]
    used = {*fields.values(), *options, *images.values()}
    faults += [
        f"More than one column is named {quote(names[places[0]])}."
        for places in positions.values()
        if len(places) > 1 and places[0] in used
    ]
    if missing := _missing(fields, bool(images)):
        found_names = ", ".join(quote(name) for name in names[:40] if name.strip()) or "none"
        faults.insert(
            0,
            f"No column holds the {' or the '.join(missing)}. The columns are {found_names}. "
            f"Name it with --column {missing[0]}=NAME.",
        )
    return Layout(tuple(names), fields, options, images, tuple(faults), not missing)


def _mapped(mapping: Mapping[str, str]) -> dict[str, str]:
    return {plain_name(field): plain_name(column) for field, column in mapping.items()}


def _positions(names: Sequence[str], mapping: Mapping[str, str]) -> dict[str, list[int]]:
    """Each plain name's positions, with a mapped column under its field's name instead."""
    own: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        own.setdefault(plain_name(name), []).append(position)
    mapped = _mapped(mapping)
    positions = {
        name: places
        for name, places in own.items()
        if name not in mapped.values()
        and not any(name in _NAMES.get(field, (field,)) for field in mapped)
    }
    for field, column in mapping.items():
        exact = [position for position, name in enumerate(names) if name == column]
        if places := exact or own.get(plain_name(column)):
            positions[plain_name(field)] = places
    return positions


def _option_columns(positions: Mapping[str, list[int]]) -> tuple[tuple[int, ...], list[str]]:
    lettered: dict[int, int] = {}
    numbered: dict[int, int] = {}
    faults = []
    for name, places in positions.items():
        if found := _OPTION.fullmatch(name):
            columns = lettered if found[1] else numbered
            rank = ascii_lowercase.index(found[1]) if found[1] else int(found[2])
            if columns.setdefault(rank, places[0]) != places[0]:
                faults.append(f"More than one column holds the option {quote(name)}.")
    columns = lettered if 0 in lettered else numbered
    first = rank = 0 if 0 in columns else 1
    while rank in columns:
        rank += 1
    # A letter far down the alphabet, such as x or y, is some other column.
    if rank > first and (rank + 1 in columns or rank + 2 in columns):
        label = ascii_lowercase[rank].upper() if columns is lettered else rank
        faults.append(f"There is no column for option {label}, but there is for a later one.")
    return tuple(columns[each] for each in range(first, rank)), faults


def _missing(fields: Mapping[str, int], numbered_images: bool) -> list[str]:
    if all(field in fields for field in _RATING_FIELDS):
        return []
    if "annotator_id" in fields and "question" not in fields and "answer" not in fields:
        return [field for field in _RATING_FIELDS if field not in fields]
    present = {
        "question": not fields.keys().isdisjoint(("question", "message", "conversations")),
        "answer": "answer" in fields,
        "image": numbered_images or "image" in fields or "image_path" in fields,
    }
    return [field for field, found in present.items() if not found]


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """Where a person would look for it: `line 7`."""
    layout: Layout
    values: Sequence[object]
    fault: str | None = None
    """Set if the container already knows that the row is broken."""

    def __getitem__(self, name: str) -> object:
        return self.at(self.layout.fields.get(name))

    def at(self, position: int | None) -> object:
        return None if position is None or position >= len(self.values) else self.values[position]


@dataclass(slots=True)
class Table:
    name: str
    """The file, as messages call it."""
    format: str
    rows: Iterable[Row]
    folder: Folder
    typed: bool
    """Whether the container tells the number 3 from the text "3"."""
    split: str | None = None
    count: int = 0
    """The number of rows, if that is known before they are read."""


@dataclass(slots=True)
class ReadState:
    """What every step of one `load_dataset` call shares."""

    options: ReadOptions
    limits: Limits
    scratch: Path
    notes: dict[str, None] = dataclasses.field(default_factory=dict)
    left_out: Counter[str] = dataclasses.field(default_factory=Counter)
    _layouts: dict[tuple[str, ...], Layout] = dataclasses.field(default_factory=dict)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def source(self, path: Path, name: str) -> TableFile:
        return TableFile(
            name,
            lambda: path.open("rb"),
            self.limits,
            self.options.encoding,
            may_guess=True,
            notes=self.notes,
        )

    def likeness(self, names: Sequence[str]) -> tuple[int, ...]:
        """Whole headers all rate the same, and above the line that comes nearest to being one."""
        layout = self.layout(names)
        filled = min(3, sum(1 for name in names if name.strip()))
        return (1,) if layout.complete else (0, len(layout.fields), filled)

    def layout(self, names: Iterable[str]) -> Layout:
        key = tuple(names)
        if key not in self._layouts:
            if len(self._layouts) > 1000:
                self._layouts.clear()
            self._layouts[key] = find_layout(key, self.options.columns)
        return self._layouts[key]

    def record_row(self, place: str, record: object) -> Row:
        """The row for a JSON object or a Python mapping, each of which names its own columns."""
        if not isinstance(record, Mapping):
            kind = type(record).__name__
            return self.broken_row(place, f"A record must be an object with fields, not {kind}.")
        layout = self.layout(map(str, record))
        fault = " ".join(layout.faults) or None
        if isinstance(record, _RepeatedKeys):
            fault = f"The key {quote(record.repeated)} is given twice."
        return Row(place, layout, list(record.values()), fault)

    def broken_row(self, place: str, fault: str) -> Row:
        return Row(place, self.layout(()), (), fault)


def require_columns(layout: Layout, name: str) -> None:
    if layout.faults:
        error = DatasetError if layout.complete else NotATableError
        raise error(f"{name}: {' '.join(layout.faults)}")


class _RepeatedKeys(dict[str, object]):
    repeated: str


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) == len(pairs):
        return record
    marked, seen = _RepeatedKeys(record), set()
    for key, _ in pairs:
        if key in seen:
            marked.repeated = key
        seen.add(key)
    return marked


# Decimal keeps an option such as 1.50 as it was written.
_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=Decimal)


def read_file(source: TableFile, folder: Folder, reading: ReadState) -> Table:
    """CSV, JSON or Parquet, with its columns matched to a dataset's fields."""
    table = reader.read_table(source, reading.likeness, _DECODER)
    if table.header is None:
        _check_row_count(table, source, reading.limits)
        rows: Iterator[Row] = (
            reading.broken_row(place, fault) if fault else reading.record_row(place, value)
            for place, value, fault in table.records(())
        )
        return Table(source.name, table.format, rows, folder, typed=True)
    names = list(table.header)
    while names and not names[-1].strip():
        names.pop()
    layout = reading.layout(names)
    require_columns(layout, source.name)
    records = table.records(layout.used_names)
    if table.format == "Parquet":
        rows = arrow_rows(records, layout, _class_labels(table.metadata))
        return Table(source.name, table.format, rows, folder, typed=True, count=table.row_count)
    _check_row_count(table, source, reading.limits)
    rows = (_csv_row(record, layout) for record in records)
    return Table(source.name, table.format, rows, folder, typed=False)


def _check_row_count(table: reader.RawTable, source: TableFile, limits: Limits) -> None:
    """Refuse too many rows before any is kept. Each needs a mark, which is quicker to count."""
    marks = (b"{",) if table.format == "JSON" else (b"\n", b"\r")
    if sum(chunk.count(mark) for chunk in source.chunks() for mark in marks) >= limits.max_items:
        count = sum(1 for _ in islice(table.records(()), limits.max_items + 1))
        check_count(count, limits, source.name)


def _csv_row(record: RawRow, layout: Layout) -> Row:
    fault = None
    if any(map(str.strip, record.value[len(layout.names) :])):
        fault = (
            f"The row has {len(record.value)} cells, but the header has {len(layout.names)}. "
            "A cell that holds the separator needs quotes."
        )
    return Row(record.place, layout, record.value, fault)


def arrow_rows(
    records: Iterable[RawRow], layout: Layout, labels: Mapping[str, Sequence[str]]
) -> Iterator[Row]:
    """`labels` has the names behind the integers of each Hugging Face `ClassLabel` column."""
    for place, record, _ in records:
        for column, names in labels.items():
            if isinstance(code := record.get(column), int):
                record[column] = names[code] if 0 <= code < len(names) else None
        yield Row(place, layout, [record.get(column) for column in layout.names])


def _class_labels(metadata: Mapping[bytes, bytes] | None) -> dict[str, list[str]]:
    try:
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        return {
            column: list(feature["names"])
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return {}  # Written by something else, so its integers are plain integers.
