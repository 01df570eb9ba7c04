"""What reading a dataset takes and gives: its options, its report, its items and their images."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field

from vlmgauge.core.errors import DatasetError, ImageError, NotFoundError, StateError
from vlmgauge.core.images import check_file_size, describe_image
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.options import Option
from vlmgauge.core.records import Record
from vlmgauge.core.settings import Limits

# Each thread may hold the largest image allowed, several times over.
_MAX_DECODERS = 4


class ImageStore:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._temporary = tempfile.TemporaryDirectory(prefix="vlmgauge-dataset-")
        self._files: dict[str, Path] = {}
        self._closed = False
        self.scratch = Path(self._temporary.name)

    def spool(self, data: bytes) -> Path:
        """Put an image that came inside a row into a file, so that the row can be let go."""
        check_file_size(len(data), self._limits)
        path = self.scratch / hashlib.sha256(data).hexdigest()
        if not path.exists():
            path.write_bytes(data)
        return path

    def describe(self, paths: Iterable[Path]) -> dict[Path, ImageRef | str]:
        """For each file, its reference, or the reason why it is not a usable image."""
        described: dict[Path, ImageRef | str] = {}
        waiting = iter(dict.fromkeys(paths))
        with ThreadPoolExecutor(min(_MAX_DECODERS, os.cpu_count() or 1)) as pool:
            while batch := list(islice(waiting, 64)):
                described.update(zip(batch, pool.map(self._describe, batch), strict=True))
        self._files |= {
            ref.blob: path for path, ref in described.items() if isinstance(ref, ImageRef)
        }
        return described

    def read(self, ref: ImageRef) -> bytes:
        if self._closed:
            raise StateError("The dataset is closed, so its images can no longer be read.")
        if ref.blob not in self._files:
            raise NotFoundError(f"The dataset has no image file with the digest {ref.blob}.")
        path = self._files[ref.blob]
        try:
            data = self._read_file(path)
        except ImageError as error:
            raise DatasetError(f"{path.name}: {error}") from None
        if hashlib.sha256(data).hexdigest() != ref.blob:
            raise DatasetError(f"The image {path.name} has changed since the dataset was read.")
        return data

    def close(self) -> None:
        self._closed = True
        self._temporary.cleanup()

    def _describe(self, path: Path) -> ImageRef | str:
        try:
            return describe_image(self._read_file(path), self._limits)
        except ImageError as error:
            return str(error)

    def _read_file(self, path: Path) -> bytes:
        try:
            check_file_size(path.stat().st_size, self._limits)
            return path.read_bytes()
        except OSError as error:
            raise ImageError(f"The image cannot be read: {error.strerror}.") from None


class ReadOptions(Record):
    """Settles what a file leaves open. An empty value is unset."""

    columns: Annotated[
        dict[str, str],
        Option("Read a field, such as question or A, from this column.", "FIELD=NAME", "--column"),
    ] = Field(default_factory=dict)
    skip_bad_rows: Annotated[bool, Option("Leave bad rows out, and count them.")] = False
    answer_base: Annotated[
        int | None,
        Field(ge=0, le=1),
        Option("The number that means the first option, where answers are numbers.", "0|1"),
    ] = None
    encoding: Annotated[str, Option("A text file's encoding.", "NAME")] = ""
    sheet: Annotated[str, Option("The sheet of a workbook.", "NAME")] = ""
    subset: Annotated[
        str,
        Option("A hub dataset's configuration, or a file or folder in a folder or zip.", "NAME"),
    ] = ""
    hub_split: Annotated[
        str, Option("Which split's files to read, of a hub dataset or of shards.", "NAME")
    ] = ""
    unlabelled: Annotated[bool, Option("The items have no answers.")] = False
    open_questions: Annotated[
        bool, Option("Of a file with both kinds of question, read those that have no options.")
    ] = False
    image_root: Annotated[str, Option("The folder that holds the images.", "DIR")] = ""
    image_pattern: Annotated[
        str, Option("How a row's fields name its image, as in {image_id:012d}.jpg.", "PATTERN")
    ] = ""
    ids: Annotated[
        tuple[str, ...],
        Option("Keep the items that a report's export names.", "FILE", "--items", form="excerpt"),
    ] = ()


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
        """Remove the temporary folder. The images can then no longer be read."""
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
