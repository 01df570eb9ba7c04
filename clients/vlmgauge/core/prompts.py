"""Turns an item into a prompt: text, and the places of its images."""

import re
from collections.abc import Mapping, Sequence
from itertools import dropwhile
from string import ascii_uppercase
from typing import Literal, TypeAlias

from vlmgauge.core.errors import InputError
from vlmgauge.core.items import IMAGE_PLACEHOLDER, Item
from vlmgauge.core.prompt_library import fill, prompt_text

PersuasionStep: TypeAlias = Literal["reason", "decide", "explain"]

DEFAULT_PROMPT = """\
Hint: {hint}
Question: {question}
Options:
{options}
Answer with the option's letter from the given choices directly."""
FREE_TEXT_PROMPT = "Hint: {hint}\n{question}\nAnswer the question using a single word or phrase."
YES_NO_PROMPT = "Hint: {hint}\n{question}\nAnswer Yes or No."

DECISION_LABELS = ("Yes", "yes", "No", "no")
"""The spellings of yes, and then as many of no. A decision adds up each word's spellings."""

_FIELD = re.compile(r"\{(hint|question|options)\}")


def check_prompt(template: str, fields: Sequence[str] = ("question", "options")) -> None:
    # Checked as it will be for an item with no hint, since that drops the hint's line.
    for name in fields:
        if name not in _FIELD.findall(_without_hint(template)):
            raise InputError(f"The prompt needs {{{name}}}, on a line that has no {{hint}}.")


def option_labels(count: int) -> tuple[str, ...]:
    return tuple(ascii_uppercase[:count])


def render_prompt(template: str, item: Item, rotation: int = 0) -> tuple[str | int, ...]:
    """The user's turn, in which a number stands for that image of the item."""
    return _place_images(_filled(template, item, rotation), len(item.images))


def mode_prompt(
    template: str, item: Item, *, lettered: bool, answer: str = ""
) -> tuple[str | int, ...]:
    """A turn that asks for a rationale. It shows the question, and not how to answer it."""
    question = f'"{item.question or item.message or ""}"'
    if item.hint:
        question += f" (hint: {item.hint})"
    if lettered:
        # Shown a lettered list, a small model gives a letter in place of its reasons.
        joint = "; " if any("," in option for option in item.options) else ", "
        question += f" (options: {joint.join(item.options)})"
    # No item holds a NUL. The answer goes in last, since a reply must not place an image.
    text = fill(template, question=question, answer="\0")
    parts = _place_images(text, len(item.images))
    return tuple(p.replace("\0", answer) if isinstance(p, str) else p for p in parts)


def without_images(prompt: str | Sequence[str | int]) -> str:
    """A prompt for a later turn, when its images have been shown already."""
    parts = [prompt] if isinstance(prompt, str) else prompt
    in_text = dropwhile(lambda part: isinstance(part, int), parts)
    return "".join(part if isinstance(part, str) else f"<image {part + 1}>" for part in in_text)


def _filled(template: str, item: Item, rotation: int = 0) -> str:
    options = item.orders[rotation].options
    labelled = zip(option_labels(len(options)), options, strict=True)
    values = {
        "hint": item.hint or "",
        "question": item.question,
        "options": "\n".join(f"{label}. {option}" for label, option in labelled),
    }
    # One pass over the template, so braces in an item's own text are never expanded.
    return _FIELD.sub(
        lambda field: values[field[1]], template if item.hint else _without_hint(template)
    )


def persuasion_prompt(
    step: PersuasionStep,
    message: str,
    *,
    yes: bool | None = None,
    prompts: Mapping[str, str] | None = None,
) -> str:
    """The text of a user's turn. In a conversation's first turn, the image comes before it.

    `explain` also needs `yes`, the decision to explain. `prompts` holds replacements by name.
    """
    if step == "explain" and yes is None:
        raise TypeError("The explain prompt needs the decision.")
    template = prompt_text(f"persuasion_{step}", prompts or {})
    return fill(template, message=message, decision="Yes" if yes else "No")


def _without_hint(template: str) -> str:
    return "\n".join(line for line in template.split("\n") if "{hint}" not in line)


def _place_images(text: str, image_count: int) -> tuple[str | int, ...]:
    parts: list[str | int] = []
    unplaced = list(range(image_count))
    start = 0
    for placeholder in IMAGE_PLACEHOLDER.finditer(text):
        # An image is shown once, at its first mention. Later mentions stay as text.
        if (index := int(placeholder[1]) - 1) in unplaced:
            unplaced.remove(index)
            parts += [text[start : placeholder.start()], index]
            start = placeholder.end()
    return tuple(part for part in (*unplaced, *parts, text[start:]) if part != "")


def answer_names(count: int, *, yes_no: bool) -> tuple[str, ...]:
    """What a reader is shown for each of a cell's options."""
    if yes_no:
        return ("Yes", "No")
    # A predictions file may hold more options than there are letters.
    return tuple(option_labels(count) if count <= 26 else map(str, range(1, count + 1)))
