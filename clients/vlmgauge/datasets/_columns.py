"""Works out which column holds which field, from the columns' names."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import quote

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
