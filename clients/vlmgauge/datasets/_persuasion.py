"""Reads a persuasion item's message and label, and gathers PVP's ratings into items.

In a LLaVA-style record with no `message` field, the first human turn must state the message: in
quotes, or on a `Message:` line.

PVP has an item for each `image_files/MESSAGE/IMAGE_NUM.jpg`, beside the table or its folder. A
rating is a vote for yes at or above the third quartile of that rater's scores in the file, and for
no at or below the first, by linear interpolation. At both, or between them, it is no vote. The
majority gives the label, and an image with tied votes or none is left out. Judging by each rater's
own scores comes from Lee et al. (arXiv 2605.08965); the details are ours.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import YES_NO, Item
from vlmgauge.datasets._answers import NO_ANSWER
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._drafts import Draft, ImageFile, row_key
from vlmgauge.datasets._tables import Row
from vlmgauge.datasets.cells import as_list, cell_number, cell_text, is_blank, optional_text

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


def is_persuasion(row: Row, *, open_questions: bool) -> bool:
    """Whether a row with no question has a message, or is a LLaVA record with a yes/no label."""
    if not is_blank(row["message"]):
        return True
    is_llava = row.layout.column("conversations") != "messages"
    if open_questions or is_blank(row["conversations"]) or not is_llava:
        return False
    return isinstance(row["answer"], str | bool) and _label_of(str(row["answer"])) is not None


def _label_of(written: str) -> int | None:
    return _LABELS.get(written.strip().casefold().removesuffix("."))


def persuasion_label(cell: object) -> int:
    if not (written := cell_text(cell, "answer")):
        raise DatasetError(NO_ANSWER)
    if (label := _label_of(written)) is None:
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
        "Add a message field or, if it asks a yes/no question, give --open-questions."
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

    def drafts(self, *, unlabelled: bool) -> Iterator[Draft]:
        quartiles = {rater: np.percentile(each, (25, 75)) for rater, each in self._scores.items()}
        for (_, number), rated in self._images.items():
            # A score at both quartiles, from a rater who hardly varies, cancels to no vote.
            votes = [
                int(score >= quartiles[rater][1]) - int(score <= quartiles[rater][0])
                for rater, score in rated.ratings
            ]
            draft = rated.draft
            if unlabelled:
                _label(rated, number, None)
            elif sum(votes) == 0:
                draft.left_out = "image with tied votes" if any(votes) else "image with no vote"
            else:
                _label(rated, number, YES_NO.index("yes" if sum(votes) > 0 else "no"))
            yield draft


def _required(row: Row, name: str) -> str:
    if not (text := optional_text(row[name], name)):
        raise DatasetError(f"The {name} is empty.")
    return text


def _label(rated: _Rated, number: str, label: int | None) -> None:
    draft = rated.draft
    draft.item = Item(
        draft.id,
        "",
        YES_NO,
        label,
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
