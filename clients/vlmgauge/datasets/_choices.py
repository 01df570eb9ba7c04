"""Reads a multiple-choice row's options, wherever they are, and its answer.

They may be in columns; in `options` or `choices`, as a list or as `(a) x (b) y`; or in the
question, as `Options: A: x, B: y`, `Choices: (A) x (B) y` or lines that start with `A.` and `B.`.

Empty cells and lower-case `nan` after the last option are padding. `None`, `NA`, `N/A`, `null` and
`NaN` are text. Options that each start with their own letter, as `(A) cup` does, lose it.

Lines after options that are listed in the question go back to the question, with a note, if they
follow padding or start like an instruction (`Answer with…`). Other lines are part of the last
option if another option spans lines too. If none does, the row is a bad one, as it is when a label
seems mistyped (`A. cup B. cat C hat`).
"""

import dataclasses
import numbers
from collections.abc import Mapping
from contextlib import suppress
from string import ascii_uppercase
from typing import NamedTuple

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import Item
from vlmgauge.datasets._answers import Position, WrittenAnswer, parse_answer
from vlmgauge.datasets._checks import bounded, quote, too_many_options
from vlmgauge.datasets._drafts import Draft
from vlmgauge.datasets._lettered import (
    Inline,
    split_inline_options,
    split_option_cell,
    split_option_lines,
    without_letters,
)
from vlmgauge.datasets._tables import ReadState, Row
from vlmgauge.datasets.cells import PADDING, as_list, cell_text, is_blank, whole_number

UNANSWERABLE = "unanswerable (the right option is nan)"
NO_OPTIONS = (
    "There are no options: not in columns A, B and so on, an options list or the question. "
    "Name their column with --column options=NAME."
)


class FoundOptions(NamedTuple):
    item: Item
    """Its question no longer lists the options."""
    cells: list[str]
    """The options, and any padding after them."""
    lettered: bool
    """Whether the file labels its options."""


def find_options(item: Item, row: Row, stated: str, reading: ReadState) -> FoundOptions | None:
    """`stated` is the row's own word for its kind of question, if it has one."""
    cells = [cell_text(row.at(position), "option") for position in row.layout.options]
    if _unpadded(cells):
        return FoundOptions(item, cells, True)
    cell = row["options"]
    if isinstance(cell, str):
        text = cell_text(cell, "options")
        if not text.startswith("[") and (
            listed := split_option_cell(bounded(text, "options cell", reading.limits))
        ):
            return FoundOptions(item, listed, True)
    cells = _listed_options(cell)
    if cells and row.layout.repeats_options:
        return _from_prompt(item, cells, reading)
    if cells:
        return FoundOptions(item, cells, bool(row.layout.images)) if _unpadded(cells) else None
    inline = split_inline_options(item.question)
    # In a table that has a place for options, and open questions too, lettered lines are text.
    has_place = bool(row.layout.options) or "options" in row.layout.fields
    if inline is None and ("multi" in stated or not (has_place and (stated or row.layout.images))):
        inline = split_option_lines(item.question)
    return inline and _from_question(item, inline, reading)


def _from_question(item: Item, inline: Inline, reading: ReadState) -> FoundOptions:
    if inline.note:
        reading.note(inline.note)
    hint = "\n".join(filter(None, (item.hint, inline.hint))) or None
    item = dataclasses.replace(item, question=inline.question, hint=hint)
    return FoundOptions(item, inline.options, True)


def _from_prompt(item: Item, cells: list[str], reading: ReadState) -> FoundOptions:
    with suppress(DatasetError):
        inline = split_option_lines(item.question)
        if inline and len(inline.options) == len(cells):
            return _from_question(item, inline, reading)
    reading.note("Prompts that do not end in a plain list of their options were kept whole.")
    return FoundOptions(item, cells, True)


def with_options(
    found: FoundOptions, row: Row, reply: object, draft: Draft, reading: ReadState
) -> Item:
    """The item with its options. Its answer waits in the draft for the rest of the file."""
    options = _unpadded(found.cells)
    if len(options) > reading.limits.max_options:
        raise DatasetError(too_many_options(len(options), reading.limits))
    base = _answer_base(row, draft, reading)
    if not reading.options.unlabelled:
        written = draft.written_answer = bounded(_written(row, reply), "answer", reading.limits)
        is_assumed = reading.options.answer_base is None and base == 0
        if is_assumed and options and (number := whole_number(written)) is not None:
            draft.position = Position(number, len(options), number in map(whole_number, options))
        if _names_padding(written, found.cells, options, base):
            draft.left_out = UNANSWERABLE
            return found.item
    if not options:
        raise DatasetError(NO_OPTIONS)
    if "" in options:
        letter = ascii_uppercase[options.index("")]
        raise DatasetError(f"Option {letter} is empty, but a later one is not.")
    for option in options:
        bounded(option, "option", reading.limits)
    if not reading.options.unlabelled:
        quoted = draft.table.typed and isinstance(reply, str)
        draft.answer = _parse(draft.written_answer, options, base, found.lettered, quoted)
    return dataclasses.replace(found.item, options=tuple(options))


def _written(row: Row, reply: object) -> str:
    if not is_blank(reply) or is_blank(row["answers"]):
        return cell_text(reply, "answer")
    entries = as_list(row["answers"])
    if entries is not None and len(entries) != 1:
        raise DatasetError(
            f"A question with options has one answer, and this one lists {len(entries)}."
        )
    return cell_text(entries[0] if entries else row["answers"], "answer")


def _parse(
    written: str, options: list[str], base: int | None, lettered: bool, quoted: bool
) -> WrittenAnswer:
    if bare := without_letters(options):
        # The answer may quote an option without its letter, or else with it.
        with suppress(DatasetError):
            return parse_answer(written, bare, base=base, lettered=True, quoted=quoted)
    return parse_answer(written, options, base=base, lettered=lettered, quoted=quoted)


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
        raise DatasetError(
            f"The options must be a list such as ['cat', 'dog'] or '(a) cat (b) dog', "
            f"not {written}."
        )
    return [cell_text(entry, "option") for entry in entries]


def _unpadded(cells: list[str]) -> list[str]:
    count = len(cells)
    while count and cells[count - 1] in ("", PADDING):
        count -= 1
    return cells[:count]


def _names_padding(written: str, cells: list[str], options: list[str], base: int | None) -> bool:
    """Whether the answer can only mean a `nan` after the last option."""
    if PADDING not in cells[len(options) :]:
        return False
    cells = cells[: len(ascii_uppercase)]
    if written == PADDING:
        return True
    try:
        answer = parse_answer(written, cells, base=base)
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
