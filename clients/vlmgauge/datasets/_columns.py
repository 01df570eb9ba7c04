"""Works out which column of a table holds which field.

Letter case and punctuation in a name do not matter. `--column question=Frage --column A=ja` maps
any other name, and `--column system=` leaves a field unread.

Options may also be in columns named `A`…`Z`, `choice_a`… or `option1`…, and images in `image_1`,
`image_2`…. `image_path` is used where `image` is empty, and otherwise must list as many. The id is
`index` beside option columns and, with no such column, the row's position.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._dataset import ReadOptions
from vlmgauge.datasets._image_pattern import pattern_fields

# For each field, the names that it goes by, the preferred one first.
_NAMES = {
    "id": ("id", "question_id", "qid"),
    "index": ("index",),
    "g_index": ("g_index",),
    "question": ("question",),
    "options": ("options", "choices"),
    "answer": ("answer", "correct_choice_idx", "correct_answer"),
    "answers": ("answers",),
    "direct_answers": ("direct_answers",),
    "difficult_direct_answer": ("difficult_direct_answer",),
    "system": ("system",),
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
    "variants": ("variants",),
    "conversations": ("conversations",),
    "annotator_id": ("annotator_id",),
    "image_num": ("image_num",),
    "score": ("score",),
}
ANSWER_FIELDS = ("answer", "answers", "direct_answers")
_QUESTION_FIELDS = ("question", "message", "conversations")
_IMAGE_FIELDS = ("image", "image_path")
# These names have other uses, so each counts only where none of the fields after it has a column.
_LOOSE_NAMES = (
    ("conversations", ("messages",), ("question", "conversations")),
    ("question", ("prompt", "text", "query"), _QUESTION_FIELDS),
    ("answer", ("label", "ground_truth"), (*ANSWER_FIELDS, "conversations")),
    ("image", ("bytes", "imgname", "image_name"), _IMAGE_FIELDS),
)
# Names that one benchmark gives a meaning: the columns that tell it, and the fields in them.
_BLINK = {"id": "idx", "question": "prompt", "category": "sub_task"}
_PUBLISHED = (
    ({"idx", "prompt", "sub_task", "choices"}, _BLINK),
    # MathVista. Its Parquet files have a path in `image`, and the image itself beside it.
    ({"pid", "answer_type", "unit"}, {"id": "pid", "unit": "unit", "precision": "precision"}),
    ({"pid", "decoded_image"}, {"image": "decoded_image"}),
    # MME-RealWorld, as Parquet and as JSON.
    ({"bytes", "multi_choice_options"}, {"options": "multi_choice_options"}),
    ({"ground_truth", "answer_choices"}, {"options": "answer_choices"}),
    # DocVQA.
    ({"questionid", "docid"}, {"id": "questionid"}),
)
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
    pattern: Mapping[str, int]
    """The position of each column that `--image-pattern` names."""
    implied: Mapping[str, str]
    """The fields that were found under a name with other uses, and that name."""
    faults: tuple[str, ...]
    """Why rows with these columns cannot be read."""
    complete: bool
    """Whether the names are enough for a dataset, and so are its header."""

    @property
    def is_ratings(self) -> bool:
        return all(field in self.fields for field in _RATING_FIELDS)

    @property
    def used(self) -> set[int]:
        return {*self.fields.values(), *self.options, *self.images.values(), *self.pattern.values()}

    @property
    def unread(self) -> dict[str, int]:
        used = self.used
        return {name: at for at, name in enumerate(self.names) if at not in used and name.strip()}

    @property
    def has_question(self) -> bool:
        return not self.fields.keys().isdisjoint(_QUESTION_FIELDS)

    @property
    def repeats_options(self) -> bool:
        """Whether the question is BLINK's whole prompt, which ends with the options."""
        return self.column("question") == "prompt" and _BLINK["category"] in self.names

    @property
    def used_names(self) -> list[str]:
        return [self.names[position] for position in sorted(self.used)]

    def without(self, field: str) -> "Layout":
        """The layout in which that field's column is unread."""
        return replace(self, fields={name: at for name, at in self.fields.items() if name != field})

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


def listing(names: Iterable[str]) -> str:
    return ", ".join([quote(name) for name in names if name.strip()][:40]) or "none"


def find_layout(names: Sequence[str], reading: ReadOptions) -> Layout:
    positions, mapped = _positions(names, reading.columns), _mapped(reading.columns)
    fields = {}
    for field, aliases in _NAMES.items():
        if name := next((alias for alias in aliases if alias in positions), None):
            fields[field] = positions[name][0]
    if "answer" in mapped and "answers" not in mapped:
        fields.pop("answers", None)
    images = {
        int(found[1]): places[0]
        for name, places in positions.items()
        if (found := _NUMBERED_IMAGE.fullmatch(name))
    }
    options, faults = _option_columns(positions)
    if "index" in fields and (options or "id" not in fields) and "id" not in mapped:
        fields["id"] = fields["index"]
    implied = _implied(positions, fields, mapped, bool(images))
    fields |= {field: positions[name][0] for field, name in implied.items()}
    if reading.image_pattern:
        fields = {field: at for field, at in fields.items() if field not in _IMAGE_FIELDS}
        implied.pop("image", None)
        images = {}
    pattern, absent = _pattern_columns(names, fields, reading.image_pattern)
    faults += absent
    used = {*fields.values(), *options, *images.values(), *pattern.values()}
    faults += [
        f"More than one column is named {quote(names[places[0]])}."
        for places in positions.values()
        if len(places) > 1 and places[0] in used
    ]
    if missing := _missing(fields, bool(images or reading.image_pattern), reading.unlabelled):
        faults.insert(0, _no_column(missing, names))
    return Layout(
        tuple(names), fields, options, images, pattern, implied, tuple(faults), not missing
    )


def _implied(
    positions: Mapping[str, list[int]],
    fields: Mapping[str, int],
    mapped: Mapping[str, str],
    numbered_images: bool,
) -> dict[str, str]:
    implied: dict[str, str] = {}
    for telling, meanings in _PUBLISHED:
        if telling <= positions.keys():
            implied |= {
                field: name
                for field, name in meanings.items()
                if name in positions
                and field not in mapped
                and (field not in fields or field in ("question", "image"))
            }
    for field, aliases, rivals in _LOOSE_NAMES:
        taken = {*fields, *implied, *(["image"] if numbered_images else [])}
        if taken.isdisjoint(rivals) and (name := next(filter(positions.get, aliases), None)):
            implied[field] = name
    return implied


def _pattern_columns(
    names: Sequence[str], fields: Mapping[str, int], pattern: str
) -> tuple[dict[str, int], list[str]]:
    known = {**fields, **{plain_name(name): at for at, name in enumerate(names)}}
    columns, faults = {}, []
    for name in pattern_fields(pattern):
        if plain_name(name) in known:
            columns[name] = known[plain_name(name)]
        else:
            faults.append(
                f"--image-pattern names the column {quote(name)}, but the columns are "
                f"{listing(names)}."
            )
    return columns, faults


def _no_column(missing: Sequence[str], names: Sequence[str]) -> str:
    flags = " ".join(f"--column {field}=NAME" for field in missing)
    sentences = [
        f"No column holds the {' or the '.join(missing)}. The columns are {listing(names)}.",
        f"Name {'it' if len(missing) == 1 else 'them'} with {flags}.",
    ]
    if "answer" in missing:
        sentences.append("If the items have no answers, give --unlabelled.")
    if "image" in missing:
        sentences.append(
            "If a column is part of the image's name, give --image-pattern, such as "
            "'{image_id:012d}.jpg'."
        )
    return " ".join(sentences)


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
        if column and (places := exact or own.get(plain_name(column))):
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


def _missing(fields: Mapping[str, int], other_images: bool, unlabelled: bool) -> list[str]:
    if all(field in fields for field in _RATING_FIELDS):
        return []
    if "annotator_id" in fields and fields.keys().isdisjoint(("question", *ANSWER_FIELDS)):
        return [field for field in _RATING_FIELDS if field not in fields]
    # A conversation may hold its own answer and images.
    is_conversation = "conversations" in fields and fields.keys().isdisjoint(
        ("question", "message")
    )
    present = {
        "question": not fields.keys().isdisjoint(_QUESTION_FIELDS),
        "answer": unlabelled or is_conversation or not fields.keys().isdisjoint(ANSWER_FIELDS),
        "image": other_images or is_conversation or not fields.keys().isdisjoint(_IMAGE_FIELDS),
    }
    return [field for field, found in present.items() if not found]
