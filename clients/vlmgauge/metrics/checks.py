"""What makes a cell unfit to be scored, alone or beside the other cells of its item."""

import math

from vlmgauge.core.cells import Cell
from vlmgauge.core.items import WEIGHTS, is_weight

# Wide enough for four probabilities that were each rounded to two decimals.
_SUM_TOLERANCE = 0.0201
_LARGEST_INDEX = 2**31 - 1
_ITEM_FIELDS = ("weight", "category", "cluster")


def describe(cell: Cell) -> str:
    rotation = f", rotation {cell.rotation}" if cell.rotation else ""
    mode = f", mode {cell.mode!r}" if cell.mode != "direct" else ""
    return f"item {cell.item!r} ({cell.condition}{rotation}{mode})"


class CellChecker:
    """Remembers one cell of each item and rotation, and holds the later ones against it."""

    def __init__(self) -> None:
        self._items: dict[str, tuple[float, str | None, str | None]] = {}
        self._golds: dict[tuple[str, int], object] = {}
        self._option_counts: dict[tuple[str, int], int] = {}
        self._first: Cell | None = None
        self._read: Cell | None = None
        """The first that has an answer of either kind."""

    def fault(self, cell: Cell) -> str | None:
        return _key_fault(cell) or result_fault(cell) or self._disagreement(cell)

    def _disagreement(self, cell: Cell) -> str | None:
        facts = (cell.weight, cell.category, cell.cluster)
        first = self._items.setdefault(cell.item, facts)
        for name, here, there in zip(_ITEM_FIELDS, facts, first, strict=True):
            if here != there:
                return f"its {name} is {here!r}, but {there!r} in another cell of the item"
        if cell.error is not None:
            return None
        self._first = self._first or cell
        if cell.is_labelled != self._first.is_labelled:
            lacking = self._first if cell.is_labelled else cell
            return f"some cells have a right answer, and {describe(lacking)} has none"
        if not cell.unanswered:
            self._read = self._read or cell
            if (cell.reply is None) != (self._read.reply is None):
                return f"of it and {describe(self._read)}, one has a reply and the other probs"
        view, gold = (cell.item, cell.rotation), cell.answers or cell.answer
        if gold != (earlier := self._golds.setdefault(view, gold)):
            return f"its answer is {gold}, but {earlier} in another cell of the item"
        count = len(cell.probs)
        if not cell.unanswered and count != (
            options := self._option_counts.setdefault(view, count)
        ):
            return f"it has {count} options, but another cell of the item has {options}"
        return None


def _key_fault(cell: Cell) -> str | None:
    if not cell.item:
        return "its item is empty"
    for name, index in (
        ("answer", cell.answer or 0),
        ("severity", cell.severity),
        ("rotation", cell.rotation),
    ):
        if not 0 <= index <= _LARGEST_INDEX:
            return f"its {name}, {index}, is out of range"
    if cell.corruption is None and cell.severity:
        return f"it has severity {cell.severity} but no corruption"
    if cell.corruption is not None and not cell.severity:
        return "a corruption needs a severity of 1 or more; a clean cell has a null corruption"
    if not is_weight(cell.weight):
        return f"its weight, {cell.weight}, is not {WEIGHTS}"
    return None


def result_fault(cell: Cell) -> str | None:
    given = {"an error": cell.error, "probs": cell.probs or None, "a reply": cell.reply}
    given["no answer"] = "" if cell.unanswered else None
    if len(kinds := [kind for kind, value in given.items() if value is not None]) > 1:
        return f"it has both {kinds[0]} and {kinds[1]}"
    if cell.error is not None:
        return None
    if not cell.unanswered and (
        fault := _probs_fault(cell) if cell.reply is None else _reply_fault(cell)
    ):
        return fault
    probs = cell.probs
    if cell.option_mass is not None and not 0 <= cell.option_mass <= 1 + _SUM_TOLERANCE:
        return f"its option_mass, {cell.option_mass}, is not from 0 to 1"
    if cell.task_values and not all(map(math.isfinite, cell.task_values.values())):
        return "its task_values are not all finite"
    if cell.margin is not None and len(probs) != 2:
        return "it has a margin, so its options must be yes and no"
    if cell.margin is not None and cell.margin * (probs[0] - probs[1]) < 0:
        return "its margin and its probs, which are for yes and then no, give opposite decisions"
    return _faithfulness_fault(cell) if cell.margin is not None or cell.is_checked else None


def _faithfulness_fault(cell: Cell) -> str | None:
    margins = (cell.margin, cell.answer_margin, cell.edited_margin, cell.control_margin)
    if not all(math.isfinite(margin) for margin in margins if margin is not None):
        return "its margins are not all finite"
    if cell.supported_share is not None and not 0 <= cell.supported_share <= 1:
        return f"its supported_share, {cell.supported_share}, is not from 0 to 1"
    edit = (cell.answer_margin, cell.edit_flipped, cell.edited_margin, cell.control_margin)
    if cell.margin is not None:
        if edit[:2] != (None, None):
            return "it has a margin, which takes the place of answer_margin and edit_flipped"
    elif edit != (None,) * 4 and None in edit[:3]:
        return "an edit needs a margin, or else answer_margin, edited_margin and edit_flipped"
    if cell.unanswered and (*edit, cell.consistent, cell.grounded) != (None,) * 6:
        return "it has an edit or a judgement but no answer"
    return None


def _probs_fault(cell: Cell) -> str | None:
    probs = cell.probs
    if len(probs) < 2:
        return (
            "it needs probs for two options or more, a reply, or an error that says why it failed"
        )
    if min(probs) < 0 or not math.isfinite(total := sum(probs)):
        return "its probs are not all numbers from 0 to 1"
    if abs(total - 1) > _SUM_TOLERANCE:
        return f"its probs add up to {total:.4g}, not 1"
    if cell.answer is not None and cell.answer >= len(probs):
        return f"its answer is {cell.answer}, but its {len(probs)} options count from 0"
    return "it has probs, so its answer must be an option's index" if cell.answers else None


def _reply_fault(cell: Cell) -> str | None:
    if cell.answer is not None:
        return "it has a reply, so its right answers must be in words, under answers"
    if bool(cell.answers) != (cell.score is not None):
        return "it has answers but no score" if cell.answers else "it has a score but no answers"
    for name, number in (("score", cell.score), ("confidence", cell.confidence)):
        if number is not None and not 0 <= number <= 1:
            return f"its {name}, {number}, is not from 0 to 1"
    return None
