"""A cell as a row of plain values, whatever the file format.

A row has the fields of `vlmgauge.Cell`. Others are ignored, and null or an empty CSV cell is the
same as leaving one out.

- `item` is required. `answer` is the gold option's index from 0, as this rotation shows the
  options, or `yes` or `no` beside a `margin`. With `unlabelled` true in every row, there is none.
- `probs` must add up to 1 within 0.02, and are renormalised. They are required without a `margin`,
  `reply`, `unanswered` or `error`.
- In free text, `answers` lists the right answers. One may stand under `answer`, unless it is a
  whole number. A missing `score` comes from `--scorer`, or else from `exact`, with a warning.
  Without `confidence` there is no RAS. A file with `probs` or a `margin` has none of these read.
- `corruption` and `severity` default to clean and 0, and `blank` at 1 is a blank image. An unknown
  name is in the family `other`, and draws a warning unless the file's provenance has it.
- `weight` and `category` are the same in all of an item's cells. Items that share an image share a
  `cluster`.
- `task_name` is `yes-no`, to tell a `margin` from persuasion's, or a plug-in's task.
- `asked` is an object with the `question` and its `options`. `evidence` names images by their
  digests, and no figure is read from it.
"""

import dataclasses
import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from vlmgauge.core.cells import Asked, Cell, Evidence
from vlmgauge.core.errors import InputError
from vlmgauge.core.records import validate
from vlmgauge.metrics.formulas import yes_no_probs
from vlmgauge.tables.reader import Row
from vlmgauge.tables.text import RowError

if TYPE_CHECKING:
    from vlmgauge.predictions.record import Predictions

FORMAT_VERSION = 2
"""The newest. A file that needs nothing of it is written as 1, which version 0.1 can read."""
_STORED_FIELDS = tuple(field.name for field in dataclasses.fields(Cell))
CELL_FIELDS = (*_STORED_FIELDS, "unlabelled")
# In a file of probabilities, a column with such a name is another harness's own, and is not read.
_REPLY_FIELDS = ("answers", "reply", "score", "scorer", "confidence", "reply_truncated")
# Every row holds the version and the count, so any part of a file shows that it is only a part.
# The count comes last, so a row that was cut short lacks it.
FILE_FIELDS = ("run", "format_version", "cells_in_file")
TEXT_FIELDS = (
    *("item", "corruption", "mode", "category", "cluster", "error", "message", "rationale"),
    *("consistency_gap", "groundedness_gap", "sensitivity_gap", "task_name", "reply"),
    "scorer",
)
FLAG_FIELDS = (
    *("consistent", "grounded", "describes_only", "truncated"),
    *("reply_truncated", "unanswered", "unlabelled", "edit_flipped", "bounded"),
)
_RECORD_FIELDS = ("evidence", "asked")
OBJECT_FIELDS = (*_RECORD_FIELDS, "task_values", "run")
_FAULTS_SHOWN = 100


def to_rows(predictions: "Predictions") -> Iterator[dict[str, Any]]:
    run = {
        name: record.model_dump(mode="json")
        for name, record in (("provenance", predictions.provenance), ("counts", predictions.counts))
        if record is not None
    }
    is_first_format = all(map(_fits_first_format, predictions.cells))
    for number, cell in enumerate(predictions.cells):
        row = {name: getattr(cell, name) for name in _STORED_FIELDS}
        row["answers"] = cell.answers or None
        row["unlabelled"] = not cell.is_labelled or None
        for name in _RECORD_FIELDS:
            row[name] = row[name] and row[name].model_dump(mode="json", exclude_none=True)
        row["run"] = run if run and number == 0 else None
        row["format_version"] = 1 if is_first_format else FORMAT_VERSION
        row["cells_in_file"] = len(predictions.cells)
        yield row


def _fits_first_format(cell: Cell) -> bool:
    is_judged_question = cell.margin is None and cell.is_checked
    return not (cell.answer is None or cell.unanswered or cell.bounded or is_judged_question)


def holds_reply(row: Row) -> bool | None:
    """Whether the row is one of free text. None if it has no result that would show it."""
    if _has_probs(row):
        return False
    if row.get("error") is not None and row.get("answer") is not None:
        return None
    return True if row.get("reply") is not None or row.get("answers") is not None else None


def _has_probs(row: Row) -> bool:
    return row.get("margin") is not None or row.get("probs") not in (None, [], "[]")


def _with_answers(row: Row) -> Row:
    """A row of free text, whose one right answer may stand under `answer`."""
    if _has_probs(row):
        raise RowError("it has probs, where earlier rows have a reply and none")
    if row.get("answers") is not None or (answer := row.get("answer")) is None:
        return {**row, "answer": None}
    if str(answer).isdecimal():
        raise RowError(
            f"it has no probs, and its answer, {answer}, may be an option's index. For free text, "
            f"write answers as [{answer}]"
        )
    return {**row, "answer": None, "answers": [answer]}


def to_cell(row: Row, *, free_text: bool = False) -> Cell:
    """A reply may still lack its score."""
    row = _with_answers(row) if free_text else row
    skipped = ["asked", *(() if free_text else _REPLY_FIELDS)]
    skipped += ["unanswered"] * _has_probs(row) + ["unlabelled"] * (row.get("answer") is not None)
    given = [name for name in CELL_FIELDS if name not in skipped and row.get(name) is not None]
    fields = {name: field(row, name) for name in given}
    # No figure needs it, and another harness may have a column of its own by this name.
    if row.get("asked") is not None:
        with suppress(RowError, InputError):
            fields["asked"] = validate(field(row, "asked"), Asked)
    if "item" not in fields:
        raise RowError("it has no item")
    fields.setdefault("answer", None)
    if fields.pop("unlabelled", False):
        fields |= {"answer": None, "answers": (), "score": None}
    elif fields["answer"] is None and not fields.get("answers"):
        raise RowError("it has no answer. If the item has none, set unlabelled to true")
    elif isinstance(row.get("answer"), str) and row["answer"].strip().lower() in _DECISIONS:
        if not fields.keys() & {"margin", "error", "unanswered"}:
            raise RowError("its answer is yes or no, but it has no margin")
    elif "margin" in fields and not fields.get("probs") and "error" not in fields:
        # As a label, 1 usually means yes. As an index it means no.
        raise RowError("it has a margin, so its answer must be yes or no")
    if "margin" in fields and "probs" not in fields and "error" not in fields:
        fields["probs"] = yes_no_probs(fields["margin"])
    if fields.get("corruption") in ("", "clean", "none") and not fields.get("severity"):
        del fields["corruption"]
    if "evidence" in fields:
        try:
            fields["evidence"] = validate(fields["evidence"], Evidence)
        except InputError as error:
            raise RowError(f"its evidence cannot be read ({error})") from None
    return Cell(**fields)


def field(row: Row, name: str) -> Any:
    parse, expected = _PARSERS[name]
    try:
        return parse(row[name])
    except (TypeError, ValueError, OverflowError, RecursionError):
        raise RowError(f"its {name} is {repr(row[name])[:60]}, which is not {expected}") from None


def listed(faults: list[str]) -> str:
    lines = [f"  {fault}" for fault in faults[:_FAULTS_SHOWN]]
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"  and {len(faults) - _FAULTS_SHOWN:,} more")
    heading = "1 row is" if len(faults) == 1 else f"{len(faults):,} rows are"
    return "\n".join([f"{heading} at fault.", *lines])


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise TypeError
    # A lone surrogate is valid in JSON, but cannot be stored or printed.
    return str(value).encode().decode()


def _number(value: Any) -> float:
    if isinstance(value, bool) or (isinstance(value, str) and "_" in value):
        raise TypeError
    number = float(value)
    if not math.isfinite(number):
        raise ValueError
    return number


def _whole(value: Any) -> int:
    number = _number(value)
    if not number.is_integer():
        raise ValueError
    return int(number)


_DECISIONS = ("yes", "no")


def _answer(value: Any) -> int:
    word = value.strip().lower() if isinstance(value, str) else None
    return _DECISIONS.index(word) if word in _DECISIONS else _whole(value)


def _probs(value: Any) -> tuple[float, ...]:
    numbers = json.loads(value) if isinstance(value, str) else value
    if not isinstance(numbers, list):
        raise TypeError
    return tuple(map(_number, numbers))


def _texts(value: Any) -> tuple[str, ...]:
    texts = json.loads(value) if isinstance(value, str) else value
    if not isinstance(texts, list):
        raise TypeError
    return tuple(map(_words, texts))


def _words(value: Any) -> str:
    """A chart's answer is often a number."""
    return repr(value) if isinstance(value, float) and math.isfinite(value) else _text(value)


def _flag(value: Any) -> bool:
    return bool(("false", "true").index(str(value).strip().lower()))


def _object(value: Any) -> dict[str, Any]:
    parsed = json.loads(value) if isinstance(value, str) else value
    if not isinstance(parsed, dict):
        raise TypeError
    return parsed


def _values(value: Any) -> dict[str, float]:
    return {_text(name): _number(number) for name, number in _object(value).items()}


_PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    **dict.fromkeys(TEXT_FIELDS, (_text, "text")),
    **dict.fromkeys(
        (
            *("option_mass", "weight", "margin", "edited_margin", "control_margin"),
            *("answer_margin", "supported_share", "score", "confidence"),
        ),
        (_number, "a finite number, written with a decimal point"),
    ),
    **dict.fromkeys(
        ("severity", "rotation", "format_version", "cells_in_file"), (_whole, "a whole number")
    ),
    **dict.fromkeys(FLAG_FIELDS, (_flag, "true or false")),
    "answer": (_answer, "an option's index from 0, or yes or no"),
    "reply": (_words, "text"),
    "answers": (_texts, 'a list of texts, such as ["cat"]'),
    "probs": (_probs, "a list of finite numbers"),
    **dict.fromkeys(OBJECT_FIELDS, (_object, "a JSON object")),
    "task_values": (_values, "a JSON object of finite numbers"),
}
