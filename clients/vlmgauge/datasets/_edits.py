"""The edited images that a persuasion row may supply."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import DatasetEdit, ImageRef
from vlmgauge.datasets._cells import as_list, optional_text
from vlmgauge.datasets._drafts import Draft, EditFiles, ImageFile
from vlmgauge.datasets._image_cells import ImageCells, image_entries
from vlmgauge.datasets._tables import Row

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


def edit_paths(draft: Draft) -> Iterator[Path]:
    return (file.path for edit in draft.edits for file in edit.files)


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
