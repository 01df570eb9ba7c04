"""A row on its way to being an item, and the files that its image cells turn out to mean.

An image cell is tried as another row's index, then as a path, then as base64 or a `data:` URL. It
may also be bytes, a `{bytes, path}` struct, or a list of any of these. Paths may have backslashes
or another letter case, and are also tried under `$LMUData/images/STEM/`, where STEM is the file's.
URLs are never fetched. An upload, a zip or a hub dataset can name only files that came with it.

`--image-root` is looked for from the working folder, and then beside the table. In a zip it is
looked for there first, and in an upload only there. `--image-pattern` takes `{name}`, and
`{name:012d}` for a padded number. A row with such a cell empty has no image.
"""

import binascii
import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import numpy as np
from PIL import Image

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.images import check_file_size, encode_png
from vlmgauge.core.items import DatasetEdit, ImageRef, Item
from vlmgauge.core.settings import Limits
from vlmgauge.datasets._answers import Position, WrittenAnswer
from vlmgauge.datasets._checks import quote, too_many_images
from vlmgauge.datasets._dataset import ImageStore
from vlmgauge.datasets._tables import Row, Table
from vlmgauge.datasets.cells import (
    PADDING,
    as_list,
    cell_text,
    is_blank,
    optional_text,
    whole_number,
)
from vlmgauge.datasets.paths import Folder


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
    files: list[ImageFile] = dataclasses.field(default_factory=list)
    """The same, once the whole file is known."""


@dataclass(slots=True)
class VariantFiles:
    name: str
    severity: int
    images: list[ImageFile | str]
    files: list[ImageFile] = dataclasses.field(default_factory=list)
    """The same, once the whole file is known."""


class Kind(Enum):
    CHOICE = auto()
    """It has options. So has a persuasion item."""
    OPEN = auto()
    """It has none, in a format that says so or that is known to mix both kinds."""
    NO_OPTIONS = auto()
    """It has none, and may be an open question or may have lost them."""


@dataclass(slots=True)
class Draft:
    """What is kept of a row until the whole file is known. Embedded images are on disk by then."""

    table: Table
    place: str
    id: str = ""
    key: str | None = None
    """The index by which other rows may borrow this one's images."""
    images: list[ImageFile | str] = dataclasses.field(default_factory=list)
    """Text is another row's index, a path or data: which, only the whole file can tell."""
    edits: list[EditFiles] = dataclasses.field(default_factory=list)
    variants: list[VariantFiles] = dataclasses.field(default_factory=list)
    variant_fault: str | None = None
    """Becomes the row's fault if the file's `variants` column holds photos."""
    path_count: int = 0
    """How many names `image_path` gives for the images in `image`."""
    item: Item | None = None
    """Lacks its images, and its answer too while `answer` is set."""
    kind: Kind | None = None
    """Unset if the row broke before that was known."""
    options_column: str | None = None
    """An unread column that seems to hold the options of a row that has none."""
    answer: WrittenAnswer | None = None
    written_answer: str = ""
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


def live_items(drafts: Iterable[Draft]) -> Iterator[tuple[Draft, Item]]:
    return ((draft, draft.item) for draft in drafts if draft.is_live and draft.item)


_MAX_INDEX_CHARS = 64
_DATA_URL = re.compile(r"data:[\w/+.-]*;base64,")
# How the files that the decoder takes begin in base64. AVIF starts with a length.
_IMAGE_DATA = re.compile(r"/9j/|iVBOR|UklGR|R0lGOD|Qk[0-3]|SUk[qr]|TU0A|AAAA..Z0eX|UD[EIMQUY]")
_FROM_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n=")


def image_entries(cell: object) -> list[object]:
    entries = as_list(cell)
    return [entry for entry in ([cell] if entries is None else entries) if not _is_absent(entry)]


def row_key(text: str) -> str:
    """`7` and pandas' `7.0` are the same index."""
    return str(number) if "." in text and (number := whole_number(text)) is not None else text


def _is_absent(entry: object) -> bool:
    if isinstance(entry, Mapping):
        return not entry.get("bytes") and not entry.get("path")
    return is_blank(entry) or (isinstance(entry, str) and entry == PADDING)


class ImageCells:
    def __init__(self, store: ImageStore, limits: Limits) -> None:
        self._store = store
        self._limits = limits

    def take(self, entries: Sequence[object], folder: Folder) -> list[ImageFile | str]:
        """Put what is embedded on disk. Text short enough to be an index has to wait."""
        if len(entries) > self._limits.max_images_per_item:
            raise DatasetError(too_many_images(len(entries), self._limits))
        return [self._take(entry, folder) for entry in entries]

    def resolve(self, draft: Draft, rows: Mapping[str, Draft]) -> list[ImageFile]:
        """The row's files, with those that it borrows from other rows."""
        files: list[ImageFile] = []
        waiting: list[tuple[Draft, ImageFile | str, int]] = [
            (draft, image, 0) for image in reversed(draft.images)
        ]
        while waiting:
            owner, image, depth = waiting.pop()
            lender = rows.get(row_key(image)) if isinstance(image, str) else None
            if not isinstance(image, str):
                files.append(image)
            elif lender is None or lender is owner:
                files.append(self._from_text(image, owner.table.folder))
            elif not lender.images:
                raise DatasetError(f"The image is that of row {quote(image)}, which has none.")
            elif lender is draft or depth > 100:
                raise DatasetError("The image cell leads from row to row, and never to an image.")
            else:
                waiting += [(lender, each, depth + 1) for each in reversed(lender.images)]
            if (count := len(files) + len(waiting)) > self._limits.max_images_per_item:
                raise DatasetError(too_many_images(count, self._limits))
        # Rows that borrow from this one need not follow the chain again.
        draft.images = list(files)
        return files

    def _take(self, entry: object, folder: Folder) -> ImageFile | str:
        if isinstance(entry, Mapping):
            entry = entry.get("bytes") or entry.get("path")
        if isinstance(entry, Image.Image | np.ndarray):
            entry = encode_png(entry, self._limits)
        if isinstance(entry, bytes | bytearray | memoryview):
            return self._embedded(bytes(entry))
        if isinstance(entry, os.PathLike):
            return self._from_text(os.fsdecode(entry), folder)
        text = entry.strip() if isinstance(entry, str) else cell_text(entry, "image")
        return text if len(text) <= _MAX_INDEX_CHARS else self._from_text(text, folder)

    def _embedded(self, data: bytes) -> ImageFile:
        return ImageFile(self._store.spool(data), "Embedded image")

    def _from_text(self, text: str, folder: Folder) -> ImageFile:
        if path := folder.find(text):
            return ImageFile(path, f"Image {quote(text)}")
        prefix = _DATA_URL.match(text)
        if prefix or (_IMAGE_DATA.match(text) and "." not in text):
            return self._embedded(self._decode_base64(text[prefix.end() :] if prefix else text))
        if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", text):
            raise DatasetError(f"The image {quote(text)} is a URL, and those are never fetched.")
        where = (
            "a file that came with the dataset (a zip archive can hold both)"
            if folder.root
            else f"a file under {folder.base}"
        )
        raise DatasetError(
            f"The image {quote(text)} is not another row's index, {where}, or an image in base64. "
            "If the images are in another folder, give --image-root."
        )

    def _decode_base64(self, text: str) -> bytes:
        breaks = text.count("\n") + text.count("\r")
        check_file_size((len(text) - breaks - text[-2:].count("=")) * 3 // 4, self._limits)
        try:
            return binascii.a2b_base64(text, strict_mode=True)
        except ValueError:
            bare = text.translate(_FROM_URL_SAFE)
        try:
            return binascii.a2b_base64(bare + "=" * (-len(bare) % 4), strict_mode=True)
        except ValueError:
            raise DatasetError(
                "The image's base64 is damaged. A spreadsheet cuts a cell at 32,767 characters."
            ) from None


_FIELDS = ("edited_image", "control_image", "edited_element")


def take_edits(row: Row, draft: Draft, images: ImageCells) -> None:
    """Each field holds one value, or a list with one for each edit."""
    edited, controls, elements = (_entries(row[field]) for field in _FIELDS)
    for field, entries in zip(_FIELDS[1:], (controls, elements), strict=True):
        if entries and len(entries) != len(edited):
            raise DatasetError(
                f"The lists differ in length: {len(edited)} in edited_image, "
                f"but {len(entries)} in {field}."
            )
    if len(image_entries(edited)) < len(edited):
        raise DatasetError("An entry of edited_image is empty.")
    folder = draft.table.folder
    for number, file in enumerate(images.take(edited, folder)):
        control = images.take(image_entries(controls[number : number + 1]), folder)
        element = optional_text(elements[number], "edited_element") if elements else None
        draft.edits.append(EditFiles([file, *control], element or ""))


def resolve_edits(draft: Draft, cells: ImageCells, rows: Mapping[str, Draft]) -> None:
    for edit in draft.edits:
        files = cells.resolve(Draft(draft.table, draft.place, images=edit.images), rows)
        if len(files) != len(edit.images):
            raise DatasetError("An edited or control image is that of a row which has several.")
        edit.files = files


def edit_and_variant_paths(draft: Draft) -> Iterator[Path]:
    yield from (file.path for edit in draft.edits for file in edit.files)
    yield from (file.path for variant in draft.variants for file in variant.files)


def described_edits(
    draft: Draft, describe: Callable[[ImageFile], ImageRef]
) -> tuple[DatasetEdit, ...]:
    edits = []
    for edit in draft.edits:
        edited, *control = map(describe, edit.files)
        edits.append(DatasetEdit(edited, control[0] if control else None, edit.element))
    return tuple(edits)


def _entries(cell: object) -> list[object]:
    """Unlike `image_entries`, it keeps a list's gaps, so that the lists stay in step."""
    if not image_entries(cell):
        return []
    return list(entries) if (entries := as_list(cell)) is not None else [cell]
