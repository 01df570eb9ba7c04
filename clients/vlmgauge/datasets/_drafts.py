"""A row on its way to being an item."""

from dataclasses import dataclass, field
from pathlib import Path

from vlmgauge.core.items import Item
from vlmgauge.datasets._answers import Answer, Position
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._tables import Table


@dataclass(frozen=True, slots=True)
class ImageFile:
    path: Path
    label: str
    """What the row called it, for messages."""


@dataclass(slots=True)
class EditFiles:
    images: list[ImageFile | str]
    """The edited image and, if there is one, the control."""
    element: str
    files: list[ImageFile] = field(default_factory=list)
    """The same, once the whole file is known."""


@dataclass(slots=True)
class Draft:
    """What is kept of a row until the whole file is known. Embedded images are on disk by then."""

    table: Table
    place: str
    id: str = ""
    key: str | None = None
    """The index by which other rows may borrow this one's images."""
    images: list[ImageFile | str] = field(default_factory=list)
    """Text is another row's index, a path or data: which, only the whole file can tell."""
    edits: list[EditFiles] = field(default_factory=list)
    path_count: int = 0
    """How many names `image_path` gives for the images in `image`."""
    item: Item | None = None
    """Lacks its images, and its answer too while `answer` is set."""
    answer: Answer | None = None
    position: Position | None = None
    """Set if only the format says that the answer counts from 0."""
    written_weight: str | None = None
    """Set if the weight was text, whose meaning can depend on the rest of its column."""
    has_weight: bool = False
    group: str | None = None
    """Shared by the rows that may be rotations of one question."""
    fault: str | None = None
    left_out: str | None = None

    @property
    def is_live(self) -> bool:
        return self.fault is None and self.left_out is None

    @property
    def where(self) -> str:
        return f"{self.table.name}, {self.place}" + (f" (id {quote(self.id)})" if self.id else "")
