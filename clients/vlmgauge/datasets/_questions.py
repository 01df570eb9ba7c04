"""Reads a row as a multiple-choice question, a persuasion item or a PVP rating, in any layout."""

import dataclasses
import numbers
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, ValuesView
from dataclasses import dataclass, field
from string import ascii_uppercase

import numpy as np

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import IMAGE_PLACEHOLDER, Item
from vlmgauge.datasets._answers import Position, parse_answer, split_inline_options
from vlmgauge.datasets._cells import (
    PADDING,
    as_list,
    cell_number,
    cell_text,
    is_blank,
    lost_command,
    optional_text,
    whole_number,
)
from vlmgauge.datasets._checks import YES_NO, quote, too_long, too_many_options
from vlmgauge.datasets._drafts import (
    Draft,
    ImageCells,
    ImageFile,
    image_entries,
    row_key,
    take_edits,
)
from vlmgauge.datasets._tables import ReadState, Row

UNANSWERABLE = "unanswerable (the right option is nan)"
_ROTATION_STRIDE = 1_000_000


def identify(row: Row, draft: Draft, position: int) -> None:
    """Fill in what names the row, which even a broken row needs."""
    fields = row.layout.fields
    if "id" not in fields:
        draft.id = str(position) if row.fault is None else ""
        return
    draft.id = cell_text(row["id"], "id")
    draft.key = row_key(cell_text(row["index"], "index") or draft.id)
    if group := optional_text(row["g_index"], "g_index"):
        draft.group = f"g_index {row_key(group)}"
    elif (
        "index" in fields and row.layout.options and (index := whole_number(draft.key)) is not None
    ):
        draft.group = f"index {index % _ROTATION_STRIDE}"


def read_question(row: Row, draft: Draft, images: ImageCells, reading: ReadState) -> None:
    if cell_text(row["data_type"], "data_type").casefold() == "video":
        draft.left_out = "video"
        return
    numbered = _numbered_images(row)
    if not numbered:
        # First, because other rows may borrow the images of one that is broken or left out.
        _take_images(row, draft, images)

    def text(field: str) -> str | None:
        return _bounded(optional_text(row[field], field), field, reading)

    weight = row["weight"]
    draft.has_weight = not is_blank(weight)
    draft.written_weight = weight.strip() if isinstance(weight, str) else None
    question = cell_text(row["question"], "question")
    item = Item(
        id=draft.id,
        question=question,
        options=(),
        answer=0,
        images=(),
        hint=text("hint"),
        category=text("category"),
        split=text("split") or draft.table.split,
        weight=cell_number(weight, "weight") if draft.has_weight else 1.0,
    )
    _bounded(question, "question", reading)
    _note_lost_backslashes(row, reading)
    if not question and not (is_blank(row["message"]) and is_blank(row["conversations"])):
        message = _bounded(persuasion_message(row), "message", reading)
        label = persuasion_label(row["answer"])
        item = dataclasses.replace(item, options=YES_NO, answer=label, message=message)
        take_edits(row, draft, images)
    elif not question:
        raise DatasetError(
            f"The {'question' if 'question' in row.layout.fields else 'message'} is empty."
        )
    else:
        item = _with_options(item, row, draft, reading)
        if not is_blank(row["edited_image"]):
            reading.note("Edited images were not read for questions: they are for persuasion.")
    if numbered and draft.left_out is None:
        item, entries = _place_images(item, numbered)
        draft.images = images.take(entries, draft.table.folder)
    if not draft.images and draft.left_out is None:
        # ScienceQA mixes in questions that never had a picture.
        if not (draft.table.typed and row.layout.column("options") == "choices"):
            raise DatasetError("There is no image.")
        draft.left_out = "no image"
    draft.item = item


def _bounded(text: str | None, name: str, reading: ReadState) -> str | None:
    if text and len(text) > reading.limits.max_question_chars:
        raise DatasetError(too_long(name, len(text), reading.limits))
    return text


def _note_lost_backslashes(row: Row, reading: ReadState) -> None:
    """JSON and Python turn a lone backslash into a control character before it gets here."""
    listed = row["options"].values() if isinstance(row["options"], Mapping) else row["options"]
    cells = [row["question"], row["hint"], *map(row.at, row.layout.options)]
    cells += listed if isinstance(listed, list | tuple | ValuesView) else ()
    for cell in cells:
        if isinstance(cell, str) and (command := lost_command(cell)):
            reading.note(
                f"Some text has a control character where LaTeX would have {command}, and was "
                "read as it is. In JSON and Python, write each backslash twice."
            )


def _take_images(row: Row, draft: Draft, images: ImageCells) -> None:
    entries, paths = image_entries(row["image"]), image_entries(row["image_path"])
    draft.path_count = len(paths) if entries else 0
    draft.images = images.take(entries or paths, draft.table.folder)


def _numbered_images(row: Row) -> dict[int, object]:
    numbered = {}
    for number, position in sorted(row.layout.images.items()):
        if len(entries := image_entries(row.at(position))) > 1:
            raise DatasetError(f"image_{number} holds {len(entries)} images, and may hold one.")
        if entries:
            numbered[number] = entries[0]
    if numbered and image_entries(row["image"]):
        raise DatasetError("There are images both in image and in numbered image columns.")
    return numbered


def _place_images(item: Item, numbered: Mapping[int, object]) -> tuple[Item, list[object]]:
    """Keep the images that the text refers to, and renumber it to match. With none, keep all."""
    texts = (item.hint or "", item.question, *item.options)
    referred = {number for text in texts for number in IMAGE_PLACEHOLDER.findall(text)}
    if missing := sorted(referred - {str(number) for number in numbered}):
        raise DatasetError(f"The text refers to {quote(f'<image {missing[0]}>')}, which is empty.")
    kept = [number for number in numbered if not referred or str(number) in referred]

    def renumber(placeholder: re.Match[str]) -> str:
        return f"<image {kept.index(int(placeholder[1])) + 1}>"

    hint, question, *options = (IMAGE_PLACEHOLDER.sub(renumber, text) for text in texts)
    placed = dataclasses.replace(item, hint=hint or None, question=question, options=tuple(options))
    return placed, [numbered[number] for number in kept]


def _with_options(item: Item, row: Row, draft: Draft, reading: ReadState) -> Item:
    cells = [cell_text(row.at(position), "option") for position in row.layout.options]
    lettered = True
    if not _unpadded(cells):
        cells, lettered = _listed_options(row["options"]), bool(row.layout.images)
    if not cells and (inline := split_inline_options(item.question)):
        cells, lettered = inline.options, True
        hint = "\n".join(filter(None, (item.hint, inline.hint))) or None
        item = dataclasses.replace(item, question=inline.question, hint=hint)
        if inline.note:
            reading.note(inline.note)
    options = _unpadded(cells)
    kind = cell_text(row["question_type"], "question_type").casefold()
    if kind == "open" or (not options and (kind or row.layout.images) and "multi" not in kind):
        draft.left_out = "open question"
        return item
    if len(options) > reading.limits.max_options:
        raise DatasetError(too_many_options(len(options), reading.limits))
    written = _bounded(cell_text(row["answer"], "answer"), "answer", reading) or ""
    is_assumed = reading.options.answer_base is None and _answer_base(row, draft, reading) == 0
    if is_assumed and options and (number := whole_number(written)) is not None:
        draft.position = Position(number, len(options), number in map(whole_number, options))
    if _names_padding(written, cells, options, row, draft, reading):
        draft.left_out = UNANSWERABLE
        return item
    if not options:
        raise DatasetError(
            "There are no options: not in columns A, B and so on, an options list or the question."
        )
    if "" in options:
        letter = ascii_uppercase[options.index("")]
        raise DatasetError(f"Option {letter} is empty, but a later one is not.")
    for option in options:
        _bounded(option, "option", reading)
    draft.answer = parse_answer(
        written,
        options,
        base=_answer_base(row, draft, reading),
        lettered=lettered,
        quoted=draft.table.typed and isinstance(row["answer"], str),
    )
    return dataclasses.replace(item, options=tuple(options))


def _listed_options(cell: object) -> list[str]:
    if is_blank(cell) or (isinstance(cell, str) and cell == PADDING):
        return []
    if isinstance(cell, Mapping):
        by_letter = {str(letter).upper(): option for letter, option in cell.items()}
        if sorted(by_letter) != list(ascii_uppercase[: len(cell)]):
            raise DatasetError("Options given as an object must have the keys A, B and so on.")
        cell = [by_letter[letter] for letter in sorted(by_letter)]
    if (entries := as_list(cell)) is None:
        written = quote(cell_text(cell, "options"))
        raise DatasetError(f"The options must be a list such as ['cat', 'dog'], not {written}.")
    return [cell_text(entry, "option") for entry in entries]


def _unpadded(cells: list[str]) -> list[str]:
    count = len(cells)
    while count and cells[count - 1] in ("", PADDING):
        count -= 1
    return cells[:count]


def _names_padding(
    written: str, cells: list[str], options: list[str], row: Row, draft: Draft, reading: ReadState
) -> bool:
    """Whether the answer can only mean a `nan` after the last option."""
    if PADDING not in cells[len(options) :]:
        return False
    cells = cells[: len(ascii_uppercase)]
    if written == PADDING:
        return True
    try:
        answer = parse_answer(written, cells, base=_answer_base(row, draft, reading))
    except DatasetError:
        return False  # The caller reports it, against the real options.
    return all(cells[index] == PADDING for index in answer.readings.values())


def _answer_base(row: Row, draft: Draft, reading: ReadState) -> int | None:
    if reading.options.answer_base is not None:
        return reading.options.answer_base
    is_science_qa = (
        draft.table.typed
        and row.layout.column("options") == "choices"
        and isinstance(row["answer"], numbers.Integral)
    )
    return 0 if is_science_qa or row.layout.column("answer") == "correct_choice_idx" else None


_LABELS = {"yes": 0, "true": 0, "no": 1, "false": 1}
_MAX_PROMPT_CHARS = 100_000
# An apostrophe, as in 'Don't smoke', has a letter after it, and a closing quote has none.
_QUOTED = r"""(?:"([^"\n]+)"|“([^“”\n]++)”|(?<!\w)['‘]((?:[^'‘’\n]|(?<=\w)['’](?=\w))++)['’])"""
_MESSAGE_PATTERNS = (
    re.compile(r"(?im)^[ \t*]*+(?:\w++ ){0,2}message\**+:\**+\s*+(.+)"),
    re.compile(rf"(?i)\bmessage(?: is| of| that)?[:,]?\s*+{_QUOTED}"),
    re.compile(r"(?im)\bmessage(?: is)?:[ \t]*+([^\n.?!]+[.!]?)$"),
    re.compile(_QUOTED),
)


def persuasion_label(cell: object) -> int:
    written = cell_text(cell, "answer")
    label = _LABELS.get(written.casefold().removesuffix("."))
    if label is None:
        raise DatasetError(f"A persuasion answer is yes or no, not {quote(written)}.")
    return label


def persuasion_message(row: Row) -> str:
    """The `message` field, or else the one that the first prompt of a conversation states."""
    if message := cell_text(row["message"], "message"):
        return message
    if not (prompt := next(_prompts(row["conversations"]), "")[:_MAX_PROMPT_CHARS]):
        raise DatasetError('There is no message, and no turn from "human" that could state one.')
    for pattern in _MESSAGE_PATTERNS:
        stated = {_unquoted(found[found.lastindex or 0]) for found in pattern.finditer(prompt)}
        stated = {text for text in stated if text.casefold().strip(".,") not in ("", *YES_NO)}
        if len(stated) == 1:
            return stated.pop()
        if stated:
            break
    raise DatasetError(
        'The conversation does not state one message, in quotes or on a "Message:" line. '
        "Add a message field."
    )


def _prompts(conversation: object) -> Iterator[str]:
    for turn in as_list(conversation) or ():
        if not isinstance(turn, Mapping):
            continue
        speaker = cell_text(turn.get("from", turn.get("role")), "speaker")
        if speaker.casefold() in ("human", "user"):
            prompt = cell_text(turn.get("value", turn.get("content")), "conversation")
            yield prompt.replace("<image>", "")


def _unquoted(text: str) -> str:
    found = re.match(_QUOTED, text.strip())
    return (found[found.lastindex or 0] if found else text).strip()


@dataclass(slots=True)
class _Rated:
    draft: Draft
    message: str
    topic: str | None
    split: str | None
    ratings: list[tuple[str, float]] = field(default_factory=list)


class Ratings:
    """Gathers PVP's rows, one per rating, into one labelled item per image."""

    def __init__(self) -> None:
        self._images: dict[tuple[str, str], _Rated] = {}
        self._scores: dict[str, list[float]] = defaultdict(list)

    def add(self, row: Row, draft: Draft) -> None:
        rater, message, number = (
            _required(row, name) for name in ("annotator_id", "message", "image_num")
        )
        rater, number = row_key(rater), row_key(number)
        draft.id = f"{message.replace(' ', '_')}/{number}"
        score = cell_number(row["score"], "score")
        if not 0 <= score <= 10:
            raise DatasetError(f"The score is {score:g}, and must be from 0 to 10.")
        topic = optional_text(row["category"], "topic")
        split = optional_text(row["split"], "split") or draft.table.split
        key = message.casefold(), number
        rated = self._images.setdefault(key, _Rated(draft, message, topic, split))
        rated.ratings.append((rater, score))
        self._scores[rater].append(score)

    def drafts(self) -> Iterator[Draft]:
        quartiles = {rater: np.percentile(each, (25, 75)) for rater, each in self._scores.items()}
        for (_, number), rated in self._images.items():
            # A score at both quartiles, from a rater who hardly varies, cancels to no vote.
            votes = [
                int(score >= quartiles[rater][1]) - int(score <= quartiles[rater][0])
                for rater, score in rated.ratings
            ]
            draft = rated.draft
            if sum(votes) == 0:
                draft.left_out = "image with tied votes" if any(votes) else "image with no vote"
            else:
                _label(rated, number, "yes" if sum(votes) > 0 else "no")
            yield draft


def _required(row: Row, name: str) -> str:
    if not (text := optional_text(row[name], name)):
        raise DatasetError(f"The {name} is empty.")
    return text


def _label(rated: _Rated, number: str, label: str) -> None:
    draft = rated.draft
    draft.item = Item(
        draft.id,
        "",
        YES_NO,
        YES_NO.index(label),
        (),
        category=rated.topic,
        split=rated.split,
        message=rated.message,
    )
    # PVP keeps its tables in a folder beside image_files.
    names = [
        f"{start}image_files/{folder}/{number}.jpg"
        for start in ("", "../")
        for folder in (rated.message.replace(" ", "_"), rated.message)
    ]
    if path := next(filter(None, map(draft.table.folder.find, names)), None):
        draft.images = [ImageFile(path, f"Image {quote(names[0])}")]
    else:
        draft.fault = f"The image {quote(names[0])} is not beside the table or its folder."
