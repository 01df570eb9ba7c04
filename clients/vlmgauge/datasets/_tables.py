"""The rows that every container gives, and the state of one reading."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.settings import Limits
from vlmgauge.datasets._columns import Layout, find_layout
from vlmgauge.datasets._dataset import ReadOptions
from vlmgauge.datasets._paths import Folder

HEADER_SEARCH_ROWS = 50


class NotADatasetError(DatasetError):
    """The file is no dataset at all, as opposed to a broken one. A folder may hold many such."""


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
class Reading:
    """What every step of one `load_dataset` call shares."""

    options: ReadOptions
    limits: Limits
    scratch: Path
    notes: dict[str, None] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    _layouts: dict[tuple[str, ...], Layout] = field(default_factory=dict)

    @property
    def max_row_size(self) -> int:
        """Bounds the memory of one row: room for three of the largest images, in base64."""
        limits = self.limits
        return 4 * limits.max_image_bytes + 32 * limits.max_question_chars

    def note(self, text: str) -> None:
        self.notes[text] = None

    def row_too_large(self, where: str) -> DatasetError:
        return DatasetError(
            f"{where}: the row is larger than {self.max_row_size:,} bytes, the limit that follows "
            "from VLMGAUGE_MAX_IMAGE_BYTES. Keep large images in files of their own."
        )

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
        return Row(place, layout, list(record.values()), " ".join(layout.faults) or None)

    def broken_row(self, place: str, fault: str) -> Row:
        return Row(place, self.layout(()), (), fault)


def require_columns(layout: Layout, name: str) -> None:
    if layout.faults:
        error = DatasetError if layout.complete else NotADatasetError
        raise error(f"{name}: {' '.join(layout.faults)}")


def best_header(candidates: Iterator[tuple[int, Layout]]) -> tuple[int, Layout] | None:
    """The first candidate that is a whole header, or else the one that comes nearest."""
    nearest = None
    for candidate in candidates:
        if candidate[1].complete:
            return candidate
        if nearest is None or _likeness(candidate[1]) > _likeness(nearest[1]):
            nearest = candidate
    return nearest


def _likeness(layout: Layout) -> tuple[int, int]:
    return len(layout.fields), min(3, sum(1 for name in layout.names if name.strip()))
