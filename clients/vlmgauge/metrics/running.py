"""The headline means of a run in progress."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import BLANK
from vlmgauge.core.summary import Estimate
from vlmgauge.core.tasks import Task, task_named
from vlmgauge.metrics import formulas
from vlmgauge.metrics.formulas import Floats, Reading
from vlmgauge.metrics.intervals import MAX_CLUSTERS, Resampler, mean_tally
from vlmgauge.metrics.registry import METRICS
from vlmgauge.metrics.scores import cluster_name

_OWN_ACCURACY = "accuracy"
"""Stands for the name that the cells' task has for its accuracy, if it has one of its own."""
_HEADLINES = (
    _OWN_ACCURACY,
    "clean_accuracy",
    "corrupted_accuracy",
    "accuracy_shift",
    "ras",
    "ras_destructive",
    "ras_corrective",
    "entropy_shift",
    "calibration_shift",
    "silent_degradation_rate",
    "answer_flip_rate",
    "divergence",
    "clean_confidence",
    "confidence_shift",
    "option_mass",
    "consistency",
    "groundedness",
    "sensitivity",
)
_COLUMN = {name: column for column, name in enumerate(_HEADLINES)}


class _Result(NamedTuple):
    reading: Reading
    probs: tuple[float, ...]


@dataclass(slots=True)
class _View:
    clean: _Result | None = None
    waiting: list[_Result] = field(default_factory=list)
    """Corrupted cells that came before the clean one."""


@dataclass(slots=True)
class _Item:
    cluster: int
    weight: float
    views: dict[tuple[str, int], _View] = field(default_factory=dict)
    sums: Floats = field(default_factory=lambda: np.zeros((2, len(_HEADLINES))))
    """Unweighted totals, then counts."""

    @property
    def cell_weight(self) -> float:
        return self.weight / len(self.views) if self.views else 0.0


@lru_cache(maxsize=2)
def _resampler(seed: int) -> Resampler:
    """Its two million draws take 8 MB, and most runs have the same seed."""
    return Resampler(MAX_CLUSTERS, seed)


class RunningMetrics:
    """Takes each cell once, in any order. Neither method costs more as the run grows.

    The values are those of `summarize`. The intervals agree with it up to resampling noise.
    """

    def __init__(self, seed: int = 0) -> None:
        self._resampler = _resampler(seed)
        self._items: dict[str, _Item] = {}
        self._clusters: dict[tuple[bool, str], int] = {}
        self._sums = np.zeros((MAX_CLUSTERS, 2, len(_HEADLINES)))
        self._counts = dict.fromkeys(_HEADLINES, 0)
        self._names = {_OWN_ACCURACY: Task.accuracy}

    def add(self, cell: Cell) -> None:
        item = self._item(cell)
        view = self._view(item, cell)
        if cell.error is not None or cell.condition == BLANK:
            return
        reading = formulas.read(cell)
        result = _Result(reading, cell.probs)
        values = {} if cell.option_mass is None else {"option_mass": min(cell.option_mass, 1.0)}
        if cell.corruption is None:
            view.clean = result
            values |= {"clean_accuracy": reading.score, "clean_confidence": reading.confidence}
            if (accuracy := task_named(cell.task).accuracy) != Task.accuracy:
                self._names[_OWN_ACCURACY] = accuracy
                values[_OWN_ACCURACY] = reading.score
            values |= _faithfulness(cell)
        else:
            values["corrupted_accuracy"] = reading.score
            if view.clean is None:
                view.waiting.append(result)
            else:
                values |= _paired_values(view.clean, result)
        self._count(item, values)
        while view.clean is not None and view.waiting:
            self._count(item, _paired_values(view.clean, view.waiting.pop()))

    def snapshot(self) -> dict[str, Estimate]:
        sums = self._sums[: len(self._clusters)]
        # A task's own accuracy comes first, so `clean_accuracy` replaces it if the task has none.
        metrics = (METRICS[self._names.get(name, name)] for name in _HEADLINES)
        return self._resampler.estimates(
            {
                metric.name: mean_tally(
                    sums[:, 0, column], sums[:, 1, column], n, metric.bounds, metric.is_rate
                )
                for column, (metric, n) in enumerate(
                    zip(metrics, self._counts.values(), strict=True)
                )
                if metric.only_with is None or n
            }
        )

    def _item(self, cell: Cell) -> _Item:
        if cell.item not in self._items:
            name = cluster_name(cell.item, cell.cluster)
            cluster = self._clusters.setdefault(name, len(self._clusters) % MAX_CLUSTERS)
            self._items[cell.item] = _Item(cluster, cell.weight)
        return self._items[cell.item]

    def _view(self, item: _Item, cell: Cell) -> _View:
        key = (cell.mode, cell.rotation)
        if key not in item.views:
            # The item's weight is now split more ways, for its earlier cells too.
            before = item.cell_weight
            item.views[key] = _View()
            self._sums[item.cluster] += (item.cell_weight - before) * item.sums
        return item.views[key]

    def _count(self, item: _Item, values: dict[str, float]) -> None:
        terms = np.zeros(item.sums.shape)
        for name, value in values.items():
            if math.isnan(value):
                continue
            terms[0, _COLUMN[name]] = value
            terms[1, _COLUMN[name]] = 1.0
            self._counts[name] += 1
        item.sums += terms
        self._sums[item.cluster] += item.cell_weight * terms


def _faithfulness(cell: Cell) -> dict[str, float]:
    values: dict[str, float | None] = {
        "consistency": cell.consistent,
        "groundedness": cell.grounded,
    }
    if cell.edited_margin is not None:
        margins = (cell.margin, cell.edited_margin, cell.control_margin, cell.answer_margin)
        values["sensitivity"] = float(formulas.sensitivity_score(*np.array(margins, np.float64)))
    return {name: float(value) for name, value in values.items() if value is not None}


def _paired_values(clean_result: _Result, result: _Result) -> dict[str, float]:
    clean, corrupted = clean_result.reading, result.reading
    before, after = (formulas.calibration_error(r.score, r.confidence) for r in (clean, corrupted))
    entropy_shift = corrupted.uncertainty - clean.uncertainty
    ras = formulas.ras(entropy_shift, after - before)
    values = {
        "accuracy_shift": corrupted.score - clean.score,
        "entropy_shift": entropy_shift,
        "calibration_shift": after - before,
        "ras": ras,
        "ras_destructive" if clean.right else "ras_corrective": ras,
        "answer_flip_rate": 1
        - float(formulas.same_answer(float(corrupted.pick), float(clean.pick))),
        "confidence_shift": corrupted.confidence - clean.confidence,
    }
    if clean.right and corrupted.right and not math.isnan(ras):
        values["silent_degradation_rate"] = float(formulas.is_silent_degradation(ras))
    if clean_result.probs and result.probs:
        sides = (np.array([one.probs]) for one in (clean_result, result))
        values["divergence"] = float(formulas.jensen_shannon(*sides)[0])
    return values
