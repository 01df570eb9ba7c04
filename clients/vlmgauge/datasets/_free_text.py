"""Reads the answers of a row that has no options.

`answers` wins over `answer`. It lists texts, numbers or `{"answer": …}` objects, and a cell may
spell the list in JSON or Python. Repeats are kept, and numbers stay as written. In `answer`, text
in brackets such as `[2014, 2016]` is one answer, unless it is a list of quoted texts in CSV, TSV,
xlsx or MMMU.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import Item
from vlmgauge.datasets._answers import NO_ANSWER
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._columns import plain_name
from vlmgauge.datasets._drafts import Draft
from vlmgauge.datasets._tables import ReadState, Row
from vlmgauge.datasets.cells import (
    PADDING,
    JsonNumber,
    as_list,
    as_records,
    cell_text,
    is_blank,
    optional_text,
    whole_number,
)


def asks_directly(row: Row) -> bool:
    """Whether the row can be asked without its options too, as those of A-OKVQA can."""
    return not row.layout.fields.keys().isdisjoint(("direct_answers", "difficult_direct_answer"))


def with_answers(item: Item, row: Row, reply: object, draft: Draft, reading: ReadState) -> Item:
    """`reply` is the row's `answer` cell, or what its conversation has in place of one."""
    item = _with_unit(item, row)
    if cell_text(row["difficult_direct_answer"], "difficult_direct_answer").casefold() == "true":
        # A-OKVQA's own scoring leaves these out.
        draft.left_out = "marked as difficult to answer directly"
    if reading.options.unlabelled or draft.left_out:
        return item
    if field := next((name for name in ("direct_answers", "answers") if _is_set(row[name])), None):
        entries = _listed(row[field], field)
    elif row.layout.column("answer") == "correct_choice_idx" and _is_set(reply):
        raise DatasetError(
            "The answer is an option's position, but there are no options. Name their column "
            "with --column options=NAME."
        )
    else:
        entries = _single(reply, row, draft, reading) if _is_set(reply) else ()
    texts = [_answer_text(entry) for entry in entries]
    if not any(texts):
        raise DatasetError(NO_ANSWER)
    if not all(texts):
        reading.note("Empty entries in lists of answers were left out.")
    draft.options_column = _column_with(row, texts)
    return dataclasses.replace(item, answers=tuple(filter(None, texts)))


def _is_set(cell: object) -> bool:
    if isinstance(cell, list | tuple):
        return bool(cell)
    return not is_blank(cell) and not (isinstance(cell, str) and cell.strip() == PADDING)


def _listed(cell: object, field: str) -> Sequence[object]:
    if (entries := as_records(cell, field)) is not None:
        return entries
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        raise DatasetError(
            f"The {field} must be a list such as ['cat', 'a cat'], not {quote(cell)}."
        )
    return [cell]


def _single(cell: object, row: Row, draft: Draft, reading: ReadState) -> Sequence[object]:
    """In `answer`, brackets may be the answer's own: ChartQA asks for `[2014, 2016]`."""
    if not isinstance(cell, str):
        return _listed(cell, "answer")
    # Where a cell could have been a real list, only MMMU spells one as text.
    may_list = not draft.table.typed or bool(row.layout.images)
    if may_list and re.fullmatch(r"""(?s)\[\s*(?:\{?['"].*)?\]""", cell.strip()):
        return _listed(cell, "answer")
    if re.fullmatch(r"(?s)\[.*\]", cell.strip()):
        reading.note(
            "Answers in brackets were each read as one answer. If they list alternatives, name "
            "their column with --column answers=NAME."
        )
    return [cell]


def _answer_text(entry: object) -> str:
    if isinstance(entry, Mapping):
        if "answer" not in entry:
            raise DatasetError('An answer that is an object needs the key "answer".')
        entry = entry["answer"]
    return entry.written if isinstance(entry, JsonNumber) else cell_text(entry, "answer")


def _with_unit(item: Item, row: Row) -> Item:
    """MathVista's answers are right only in the unit, and to the precision, that it states."""
    lines = [item.question]
    if unit := optional_text(row["unit"], "unit"):
        lines.append(f"Unit: {unit}")
    if places := whole_number(cell_text(row["precision"], "precision")):
        lines.append(f"Round to {places} decimal place{'s' if places > 1 else ''}.")
    return dataclasses.replace(item, question="\n".join(lines))


def _column_with(row: Row, answers: Sequence[str]) -> str | None:
    """An unread column with a list of texts, of which the answer is one, or a position."""
    if len(answers) != 1:
        return None
    position = whole_number(answers[0])
    # Texts under `variants` are no photos, and may well be the options.
    for name, at in row.layout.without("variants").unread.items():
        if plain_name(name) == "answers":
            continue
        try:
            entries = as_list(row.at(at)) or ()
        except DatasetError:
            continue  # A column that is not read may hold anything.
        words = [each for each in entries if isinstance(each, str) and whole_number(each) is None]
        is_position = position is not None and 0 <= position <= len(words) == len(entries)
        texts = [each for each in entries if isinstance(each, str)]
        if len(entries) > 1 and (is_position or answers[0] in texts):
            return name
    return None
