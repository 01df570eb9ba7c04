"""Reads LLaVA's `conversations` and OpenAI's `messages`: a question, and perhaps its answer.

A conversation has one turn from the user, with at most a system turn before it and a reply after
it. Its images are in the turn or in a column.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets.cells import as_list, as_records, cell_text

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt"), "assistant"),
}


@dataclass(slots=True)
class Conversation:
    question: str = ""
    reply: str | None = None
    system: str | None = None
    images: list[object] = field(default_factory=list)
    """Those that the user's turn holds itself. Each has an `<image>` in the question."""


def read_conversation(cell: object) -> Conversation:
    turns = as_records(cell, "conversation")
    if turns is None:
        raise DatasetError("The conversation must be a list of turns, each with a role and text.")
    roles = [_role(turn) for turn in turns]
    spoken = roles[1:] if roles[:1] == ["system"] else roles
    if spoken not in (["user"], ["user", "assistant"]):
        raise DatasetError(
            f"The conversation's turns are {quote(', '.join(roles))}. It needs one from the user, "
            "with at most a system turn before it and a reply after it. Give each question a row."
        )
    conversation = Conversation()
    for role, turn in zip(roles, turns, strict=True):
        if role == "user":
            conversation.question = _text(turn, conversation.images)
        elif role == "assistant":
            conversation.reply = _text(turn, None)
        else:
            conversation.system = _text(turn, None) or None
    return conversation


def system_turn(cell: object) -> str | None:
    """The system prompt of a conversation whose other turns are not asked."""
    first = next(iter(as_list(cell) or ()), None)
    return (_text(first, None) or None) if _role(first) == "system" else None


def _role(turn: object) -> str:
    if not isinstance(turn, Mapping):
        return "not an object"
    written = cell_text(turn.get("from") or turn.get("role"), "speaker").casefold()
    return _ROLES.get(written, written or "no role")


def _text(turn: object, images: list[object] | None) -> str:
    """The turn's text. Its images are added to `images`, which is None where it may have none."""
    assert isinstance(turn, Mapping)
    content = turn.get("content") if turn.get("value") is None else turn["value"]
    if not isinstance(content, list | tuple):
        return cell_text(content, "conversation")
    lines = []
    for written in content:
        part = written if isinstance(written, Mapping) else {"text": written}
        kind = cell_text(part.get("type"), "part's type") or "text"
        if kind in ("text", "input_text", "output_text"):
            lines.append(cell_text(part.get("text"), "conversation"))
        elif kind in ("image", "image_url", "input_image") and images is not None:
            lines.append("<image>")
            # With no image of its own, the part stands for one in the row's image column.
            if (image := _image(part)) is not None:
                images.append(image)
        else:
            raise DatasetError(
                f"A turn has a part of the type {quote(kind)}. Only text can be read, and images "
                "in the user's turn."
            )
    return "\n".join(filter(None, lines))


def _image(part: Mapping[str, object]) -> object:
    held = (part.get(key) for key in ("image_url", "image", "url", "path"))
    image = next((each for each in held if each is not None), None)
    return image["url"] if isinstance(image, Mapping) and "url" in image else image
