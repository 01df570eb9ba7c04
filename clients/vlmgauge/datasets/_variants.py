"""Reads a row's `variants`, which are real degraded photos of its item.

- `name` has up to 64 lower-case letters, digits and underscores, and starts with a letter. It
  cannot be a built-in corruption, a set, `auto`, `blank`, `clean` or `none`.
- `image` or `images` has as many images as the item, in the same order and of any size.
  `--image-root` applies to them, and `--image-pattern` does not.
- `severity` is from 1 to 5, and by default 1. An item has each name and severity once.

In CSV, TSV and xlsx, the cell holds the list as JSON. Parquet has a list of structs or a struct of
lists. A variant that breaks these rules or cannot be read makes its row a bad one, and so does a
key that seems meant for an absent one, such as `sevrity`. Rotations of one question must have the
same variants, and PVP's rows of ratings cannot have any.

If no row's `variants` holds an object with an `image`, the column is listed as not read. `--column
variants=NAME` reads a column as photos whatever it holds.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

from vlmgauge.core.errors import DatasetError, InputError
from vlmgauge.core.items import ImageRef, Variant
from vlmgauge.datasets._checks import MAX_VARIANTS, quote, too_many_variants
from vlmgauge.datasets._columns import plain_name
from vlmgauge.datasets._drafts import (
    Draft,
    ImageCells,
    ImageFile,
    VariantFiles,
    image_entries,
    live_items,
)
from vlmgauge.datasets._tables import ReadState, Row
from vlmgauge.datasets.cells import (
    PADDING,
    RepeatedKeys,
    as_list,
    as_records,
    is_blank,
    optional_text,
    whole_number,
)

_FORM = 'Write variants as a list of objects, such as [{"name": "night", "image": "night.jpg"}].'
_KEYS = ("name", "severity", "image", "images")
_SEVERITY_WORDS = ("sev", "level", "strength", "intensity")
_IMAGE_KEY = re.compile(r"image(?:s|_paths?)?")
# Any quotation marks, or none, so that JSON which was typed wrongly is still recognised.
_SPELT_IMAGE_KEY = re.compile(rf"(?i)[{{,][\s\\\"'“”‘’]*+{_IMAGE_KEY.pattern}[\s\\\"'“”‘’]*+:")


def take_variants(row: Row, draft: Draft, images: ImageCells, reading: ReadState) -> None:
    """A fault has to wait, since only the whole file tells whether the column holds photos."""
    cell = row["variants"]
    try:
        if len(entries := _entries(cell)) > MAX_VARIANTS:
            raise DatasetError(too_many_variants(len(entries)))
        draft.variants = [_variant(entry, draft, images, reading) for entry in entries]
    except InputError as error:
        draft.variant_fault = str(error)
    if draft.variants or (draft.variant_fault and _names_an_image(cell)):
        reading.has_variants = True


def settle_variants(drafts: Sequence[Draft], reading: ReadState) -> None:
    """Other files have a `variants` of their own, such as paraphrases. That one stays unread."""
    mapped = (field for field, column in reading.options.columns.items() if column)
    reading.has_variants |= "variants" in map(plain_name, mapped)
    if reading.has_variants:
        for draft, _ in live_items(drafts):
            draft.fault = draft.variant_fault


def resolve_variants(draft: Draft, cells: ImageCells, rows: Mapping[str, Draft]) -> None:
    for variant in draft.variants:
        with _naming(variant.name):
            borrower = Draft(draft.table, draft.place, images=variant.images)
            variant.files = cells.resolve(borrower, rows)


def described_variants(
    draft: Draft, describe: Callable[[ImageFile], ImageRef]
) -> tuple[Variant, ...]:
    variants = []
    for one in draft.variants:
        with _naming(one.name):
            variants.append(Variant(one.name, one.severity, tuple(map(describe, one.files))))
    return tuple(sorted(variants, key=lambda one: (one.name, one.severity)))


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise DatasetError(f"Variant {quote(name)}: {error}") from None


def _is_empty(value: object) -> bool:
    return is_blank(value) or (isinstance(value, str) and value == PADDING)


def _entries(cell: object) -> Sequence[object]:
    if _is_empty(cell):
        return ()
    if isinstance(cell, str) and cell.lstrip().startswith("{"):
        cell = f"[{cell}]"
    entries = [cell] if isinstance(cell, Mapping) else as_records(cell, "variants")
    if entries is None:
        raise DatasetError(f"The variants are not a list. {_FORM}")
    return [each for entry in entries for each in _transposed(entry)]


def _transposed(entry: object) -> list[object]:
    """Hugging Face keeps a `Sequence` of objects as one object, with a list under each key."""
    if not isinstance(entry, Mapping):
        return [entry]
    given = {key: value for key, value in entry.items() if not _is_empty(value)}
    if not given:
        return []  # Arrow may give an absent object as one whose values are all null.
    if as_list(given.get("name")) is None:
        return [entry]
    lists = [as_list(value) or () for value in given.values()]
    if len(set(map(len, lists))) > 1:
        counts = (f"{len(one)} in {quote(str(key))}" for key, one in zip(given, lists, strict=True))
        raise DatasetError(f"The variants' lists differ in length: {', '.join(counts)}.")
    return [dict(zip(given, values, strict=True)) for values in zip(*lists, strict=True)]


def _variant(entry: object, draft: Draft, images: ImageCells, reading: ReadState) -> VariantFiles:
    fields = _fields(entry)
    if not (name := optional_text(fields.get("name"), "name of a variant")):
        raise DatasetError(f"A variant has no name. {_FORM}")
    with _naming(name):
        written = optional_text(fields.get("severity"), "severity") or "1"
        if (severity := whole_number(written)) is None:
            raise DatasetError(f"Severity {quote(written)} is not a whole number from 1 to 5.")
        one, several = image_entries(fields.get("image")), image_entries(fields.get("images"))
        if one and several:
            raise DatasetError("It has both image and images. Keep one.")
        if not (files := images.take(one or several, draft.table.folder)):
            raise DatasetError("There is no image.")
    for key in fields:
        if key not in _KEYS and len(reading.notes) < 100:
            reading.note(f"The key {quote(key)} of variants was not read.")
    return VariantFiles(name, severity, files)


def _fields(entry: object) -> dict[str, object]:
    if not isinstance(entry, Mapping):
        raise DatasetError(f"A variant is {type(entry).__name__}, not an object. {_FORM}")
    given = [(plain_name(str(key)), value) for key, value in entry.items() if not _is_empty(value)]
    fields = dict(given)
    if isinstance(entry, RepeatedKeys) or len(fields) < len(given):
        raise DatasetError(f"A variant has the same key twice. {_FORM}")
    # A mistyped severity would otherwise pass for the default, and be reported as severity 1.
    present = {"image" if key == "images" else key for key in fields}
    absent = [key for key in ("name", "severity", "image") if key not in present]
    for key in (key for key in fields if key not in _KEYS):
        if meant := get_close_matches("severity" if key in _SEVERITY_WORDS else key, absent, 1):
            raise DatasetError(f"A variant has the key {quote(key)}. Did you mean {meant[0]!r}?")
    return fields


def _names_an_image(cell: object) -> bool:
    if isinstance(cell, str):
        return bool(_SPELT_IMAGE_KEY.search(cell))
    objects = (entry for entry in as_list(cell) or [cell] if isinstance(entry, Mapping))
    return any(_IMAGE_KEY.fullmatch(plain_name(str(key))) for entry in objects for key in entry)
