"""Cells as compact columns, in one canonical order."""

import math
from array import array
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import Condition
from vlmgauge.core.errors import InputError
from vlmgauge.core.persuasion import FAITHFULNESS
from vlmgauge.metrics.checks import CellChecker, describe
from vlmgauge.metrics.formulas import Floats, Ints, Mask, Reading, read

K = TypeVar("K", bound=Hashable)

PERSUASION_FIELDS = (
    *("margin", "edited_margin", "control_margin", "consistent", "grounded"),
    *("describes_only", "supported_share", "truncated"),
)
_READING = np.dtype([(name, np.float64) for name in (*Reading._fields, "option_mass")])
_PERSUASION = np.dtype([(name, np.float64) for name in PERSUASION_FIELDS])
_ROW = np.dtype([(name, np.int32) for name in ("view", "condition", "answer", "options", "source")])


class View(NamedTuple):
    """One way in which an item is asked."""

    item: str
    mode: str
    rotation: int


class ItemFacts(NamedTuple):
    weight: float
    category: str | None
    cluster: str | None


@dataclass(frozen=True)
class Table:
    """One row for each scored cell, sorted by view and then condition, clean first.

    The order in which the cells arrived therefore changes no sum. Failed cells have no row.
    """

    items: dict[str, ItemFacts]
    views: list[View]
    conditions: list[Condition]
    rows: NDArray[Any]
    """`view` and `condition` index the lists above, and `source` the arrays below."""
    readings: NDArray[Any]
    persuasion: NDArray[Any] | None
    starts: Ints
    probs: Floats
    """Every cell's probabilities end to end, each from its entry in `starts`."""
    errors: Counter[str]
    uncovered: Counter[tuple[str, str]]
    """How many cells each faithfulness metric did not cover, by metric and cause."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def failed(self) -> int:
        return self.errors.total()

    def column(self, name: str) -> Floats:
        """A reading or a persuasion field, NaN where the cell has none."""
        source = self.persuasion if name in PERSUASION_FIELDS else self.readings
        if source is None:
            return np.broadcast_to(np.float64("nan"), len(self))
        values: Floats = source[name][self.rows["source"]]
        return values

    def padded_probs(self, rows: Ints) -> Floats:
        """A matrix of the rows' probabilities, NaN past each row's last option."""
        chosen = self.rows[rows]
        offsets = np.arange(chosen["options"].max(initial=0))
        real = offsets < chosen["options"][:, None]
        places = self.starts[chosen["source"]][:, None] + np.where(real, offsets, 0)
        return np.where(real, self.probs[places], np.nan)

    def keep(self, rows: Mask) -> "Table":
        return replace(self, rows=self.rows[rows])


class TableBuilder:
    def __init__(self) -> None:
        self._checker = CellChecker()
        self._items: dict[str, ItemFacts] = {}
        self._views: dict[tuple[str, str, int], int] = {}
        self._conditions: dict[tuple[str, int], int] = {}
        self._scored = 0
        self._rows = array("i")
        self._readings = array("d")
        self._probs = array("d")
        self._persuasion = array("d")
        self._persuasion_sources = array("i")
        self._errors: Counter[str] = Counter()
        self._uncovered: Counter[tuple[str, str]] = Counter()

    def add(self, cells: Iterable[Cell]) -> "TableBuilder":
        for cell in cells:
            self._add(cell)
        return self

    def _add(self, cell: Cell) -> None:
        if fault := self._checker.fault(cell):
            raise InputError(f"Cannot score {describe(cell)}: {fault}.")
        if cell.item not in self._items:
            self._items[cell.item] = ItemFacts(cell.weight, cell.category, cell.cluster)
        view = _number(self._views, (cell.item, cell.mode, cell.rotation))
        condition = _number(self._conditions, (cell.corruption or "", cell.severity))
        source = self._scored
        self._rows.extend((view, condition, cell.answer, len(cell.probs), source))
        if cell.error is not None:
            self._errors[cell.error] += 1
            return
        self._scored += 1
        self._readings.extend(read(cell))
        self._readings.append(math.nan if cell.option_mass is None else cell.option_mass)
        self._probs.extend(cell.probs)
        if cell.margin is not None:
            values = (getattr(cell, name) for name in PERSUASION_FIELDS)
            self._persuasion.extend(math.nan if value is None else value for value in values)
            self._persuasion_sources.append(source)
            for metric in FAITHFULNESS:
                if (gap := getattr(cell, f"{metric}_gap")) is not None:
                    # Details follow a colon.
                    self._uncovered[metric, gap.partition(": ")[0].rstrip(".")] += 1

    def build(self) -> Table:
        views, view_ranks = _in_order(self._views)
        conditions, condition_ranks = _in_order(self._conditions)
        rows = np.array(self._rows, np.int32).view(_ROW)
        options = rows["options"][rows["options"] > 0]
        rows["view"] = view_ranks[rows["view"]]
        rows["condition"] = condition_ranks[rows["condition"]]
        rows = rows[np.lexsort((rows["condition"], rows["view"]))]
        persuasion = None
        if self._persuasion:
            persuasion = np.full(len(options) * len(PERSUASION_FIELDS), np.nan).view(_PERSUASION)
            persuasion[self._persuasion_sources] = np.array(self._persuasion).view(_PERSUASION)
        table = Table(
            items=dict(sorted(self._items.items())),
            views=[View(*view) for view in views],
            conditions=[Condition(name or None, severity) for name, severity in conditions],
            rows=rows[rows["options"] > 0],
            readings=np.array(self._readings).view(_READING),
            persuasion=persuasion,
            starts=np.cumsum(options) - options,
            probs=np.array(self._probs),
            errors=self._errors.copy(),
            uncovered=self._uncovered.copy(),
        )
        repeats = rows[1:][(np.diff(rows["view"]) == 0) & (np.diff(rows["condition"]) == 0)]
        if len(repeats):
            item = table.views[repeats["view"][0]].item
            condition = table.conditions[repeats["condition"][0]]
            raise InputError(f"The cell of item {item!r} ({condition}) is there more than once.")
        return table


def tabulate(cells: Iterable[Cell]) -> Table:
    return TableBuilder().add(cells).build()


def _number(numbers: dict[K, int], key: K) -> int:
    return numbers.setdefault(key, len(numbers))


def _in_order(numbers: dict[Any, int]) -> tuple[list[Any], Ints]:
    """The keys sorted, and the place among them of each number."""
    keys = sorted(numbers)
    return keys, np.argsort([numbers[key] for key in keys])
