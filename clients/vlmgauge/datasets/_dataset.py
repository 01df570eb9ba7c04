"""What reading a dataset takes and gives."""

from collections.abc import Sequence
from datetime import datetime
from typing import Self

from pydantic import Field

from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.records import Record
from vlmgauge.datasets._image_store import ImageStore


class ReadOptions(Record):
    """Settles what a file leaves open. An empty value is unset."""

    columns: dict[str, str] = Field(default_factory=dict)
    """For a field such as `question`, the column that holds it."""
    skip_bad_rows: bool = False
    answer_base: int | None = Field(default=None, ge=0, le=1)
    """The number that means the first option, where answers are numbers."""
    encoding: str = ""
    sheet: str = ""
    subset: str = ""
    """A hub dataset's configuration, or a file or folder inside a folder or zip."""
    hub_split: str = ""
    """Which split's files to read, of a hub dataset or a folder of shards."""


class ReadReport(Record):
    """What was recognised, and what was left out."""

    format: str = ""
    rows: int = 0
    left_out: dict[str, int] = Field(default_factory=dict)
    """For each reason, how many were left out. Skipped bad rows are among them."""
    notes: tuple[str, ...] = ()


class Dataset:
    """Checked items, and the files of their images. Close it to free its temporary folder."""

    def __init__(
        self, name: str, items: Sequence[Item], report: ReadReport, images: ImageStore
    ) -> None:
        self.name = name
        self.items = items
        self.report = report
        self._images = images

    def read_image(self, ref: ImageRef) -> bytes:
        """The encoded file whose SHA-256 is `ref.blob`."""
        return self._images.read(ref)

    def close(self) -> None:
        self._images.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r}: {len(self.items)} items>"


class StoredDataset(Record):
    """A dataset that the evaluator holds."""

    id: str
    name: str
    digest: str
    item_count: int
    report: ReadReport
    created_at: datetime
