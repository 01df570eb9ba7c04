"""What changed between two runs: the slices that moved, and the items that flipped."""

from collections.abc import Mapping, Sequence

import numpy as np

from vlmgauge.core.verdicts import FlippedItem, Flips, Mover
from vlmgauge.metrics.formulas import Mask
from vlmgauge.metrics.intervals import Figure
from vlmgauge.metrics.registry import METRICS
from vlmgauge.metrics.scores import Scores

SIGNIFICANCE = 0.05
_MOVER_DIMENSIONS = ("corruption", "category")
_MOVER_METRICS = ("ras", "corrupted_accuracy", "clean_accuracy")
_FLIPS_LISTED = 50


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that the chance of any false finding stays within their level."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(
        np.array(p_values)[order] * np.arange(len(order), 0, -1)
    )
    return [min(float(p), 1.0) for p in adjusted]


def find_movers(slices: Mapping[str, Mapping[str, Mapping[str, Figure]]]) -> tuple[Mover, ...]:
    tested = [
        (f"{dimension}={value}", name, figures[name])
        for dimension in _MOVER_DIMENSIONS
        for value, figures in slices.get(dimension, {}).items()
        for name in _MOVER_METRICS
        if name in figures and figures[name].estimate.low is not None
    ]
    movers = [
        Mover(
            slice=part,
            metric=name,
            difference=figure.estimate,
            p_value=p_value,
            worse=((figure.estimate.value or 0) < 0) == (METRICS[name].worse == "lower"),
        )
        for (part, name, figure), p_value in zip(
            tested, holm([figure.p_value for *_, figure in tested]), strict=True
        )
        if p_value < SIGNIFICANCE
    ]
    return tuple(sorted(movers, key=lambda mover: -abs(mover.difference.value or 0)))


def find_flips(baseline: Scores, candidate: Scores) -> Flips:
    names = list(baseline.table.items)
    numbers = {name: number for number, name in enumerate(names)}
    item = np.array([numbers[view.item] for view in baseline.table.views], int)[baseline.view]

    def count(chosen: Mask) -> list[int]:
        counts: list[int] = np.bincount(item[chosen], minlength=len(names)).tolist()
        return counts

    lost, gained = candidate.right < baseline.right, candidate.right > baseline.right
    broken, fixed, cells = count(lost), count(gained), count(np.ones_like(lost))
    clean_broken, clean_fixed = count(lost & baseline.clean), count(gained & baseline.clean)
    flipped = [n for n in range(len(names)) if broken[n] or fixed[n]]
    flipped.sort(key=lambda n: -abs(broken[n] - fixed[n]))
    worse = [n for n in flipped if broken[n] >= fixed[n]]
    better = [n for n in flipped if broken[n] < fixed[n]]
    return Flips(
        items=tuple(
            FlippedItem(
                item=names[n],
                broken=broken[n],
                fixed=fixed[n],
                cells=cells[n],
                clean_broken=clean_broken[n] > 0,
                clean_fixed=clean_fixed[n] > 0,
            )
            for n in worse[:_FLIPS_LISTED] + better[:_FLIPS_LISTED]
        ),
        total_items=len(flipped),
        broken_cells=sum(broken),
        fixed_cells=sum(fixed),
    )
