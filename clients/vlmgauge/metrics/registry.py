"""What a metric is: how it is measured, and what a table or a policy must know of it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from vlmgauge.core.registry import Registry
from vlmgauge.metrics.formulas import Floats
from vlmgauge.metrics.intervals import Tally, mean_tally
from vlmgauge.metrics.scores import DIMENSIONS, Slice


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    label: str
    worse: Literal["lower", "higher"] | None
    """None where neither direction is worse in itself."""
    cells: Literal["clean", "corrupted", "all"] = "corrupted"
    """The cells whose sampling decides the overall figure."""
    bounds: tuple[float, float] = (0.0, 1.0)
    default_drop: float | None = None
    """Set on the metrics that the default policy guards."""
    is_mean: bool = True
    """Whether it is a weighted mean of cells, which a sample of the grid can estimate."""
    is_rate: bool = True
    """Whether it counts outcomes, as an accuracy does, and so reads as a percentage."""
    dimensions: tuple[str, ...] = DIMENSIONS
    only_with: str | None = None
    """The task that it belongs to, `rotations`, `blank`, or `baseline` for a gate's candidate."""
    rests_on: str | None = None
    """The faithfulness check that it needs. A run of any task that is checked has the metric."""
    needs: Literal["answers", "margins", "labels"] | None = None
    """What else such a run must have: right answers, yes/no decisions, or people's labels."""
    exported: Literal["overall", "sliced"] | None = None
    """What Prometheus gets: the overall figure, or those by corruption and severity too."""
    values: Callable[[Slice], Floats] | None = None
    """For a mean: each cell's value, and NaN for the cells that it leaves out."""
    tally: Callable[[Slice], Tally] | None = None
    """For any other figure."""
    meaning: str = ""
    """Its definition, for the reference, where the label leaves something out."""

    def terms(self, s: Slice) -> tuple[Floats, Floats]:
        """Each cell's value and weight in the mean."""
        assert self.values is not None
        # Over rotations, one row stands for them all.
        weight = s["weight"] * s["rotations"] if self.only_with == "rotations" else s["weight"]
        if self.cells == "all":
            # A sample holds more than its share of clean cells, and they must not have more say.
            weight = np.where(s.clean, weight * s.scores.sampled_share, weight)
        return self.values(s), weight

    def measure(self, s: Slice) -> Tally:
        if self.tally:
            return self.tally(s)
        values, weight = self.terms(s)
        chosen = ~np.isnan(values)
        total, weights = (s.by_image(chosen, terms)[:, 0] for terms in (values * weight, weight))
        return mean_tally(total, weights, int(chosen.sum()), self.bounds, self.is_rate)

    def applies_to(self, s: Slice) -> bool:
        """Whether it makes sense for this kind of run and slice."""
        table = s.scores.table
        if s.dimension and s.dimension not in self.dimensions:
            return False
        if self.only_with == "rotations":
            return s.scores.rotated
        if self.only_with == "blank":
            return len(table.blank_rows) > 0
        if self.only_with == "baseline":
            return s.scores.baseline is not None
        if not self.rests_on:
            return self.only_with in (None, table.task)
        if self.needs == "labels":
            return self.rests_on in s.scores.labels
        if self.needs == "answers" and table.is_unlabelled:
            return False
        return s.scores.has_faithfulness and (self.needs != "margins" or table.has_margins)


METRICS: Registry[Metric] = Registry("metric")


def register(*metrics: Metric) -> None:
    for metric in metrics:
        METRICS.register(metric.name, metric, version=1, code=register)


def metric_named(name: str) -> Metric:
    """For showing a stored figure, whose plug-in may be absent."""
    if name in METRICS:
        return METRICS[name]
    return Metric(name, name, None, "all", (0, math.inf), is_rate=False, exported="sliced")


def added_metrics(names: Iterable[str]) -> list[str]:
    """Those of the names that plug-ins add. Every view shows them after the task's own."""
    return [name for name in names if name not in METRICS or METRICS.is_plugin(name)]


def reported(s: Slice) -> list[str]:
    return [name for name, metric in METRICS.items() if metric.applies_to(s)]


def tallies(s: Slice, names: Iterable[str]) -> dict[str, Tally]:
    return {name: METRICS[name].measure(s) for name in names}
