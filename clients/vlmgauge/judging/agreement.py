"""Agreement between a judge and raters. Intervals resample images, as everywhere else."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vlmgauge.core.summary import Estimate
from vlmgauge.metrics.formulas import Floats, balanced_accuracy, f1
from vlmgauge.metrics.intervals import MAX_CLUSTERS, Bounds, Resampler, Tally, mean_tally

_SHARE, _KAPPA = (0.0, 1.0), (-1.0, 1.0)


class Outcome(NamedTuple):
    image: str
    label: bool
    verdict: bool


def cohen_kappa(totals: Floats) -> Floats:
    hits, misses, false_alarms, rejections = np.moveaxis(totals, -1, 0)
    kappa: Floats = (2 * (hits * rejections - misses * false_alarms)) / (
        (hits + false_alarms) * (false_alarms + rejections)
        + (hits + misses) * (misses + rejections)
    )
    return kappa


def confusion_figures(outcomes: Sequence[Outcome], seed: int) -> dict[str, Estimate]:
    kinds = [2 * (not one.label) + (not one.verdict) for one in outcomes]
    sums = _by_image([one.image for one in outcomes], np.eye(4)[kinds])
    formulas: dict[str, tuple[Callable[[Floats], Floats], Bounds]] = {
        "balanced_accuracy": (balanced_accuracy, _SHARE),
        "cohen_kappa": (cohen_kappa, _KAPPA),
        "f1_yes": (f1, _SHARE),
        "f1_no": (lambda totals: f1(totals[..., ::-1]), _SHARE),
    }
    tallies = {
        name: _tally(sums, sums.sum(axis=1), formula, bounds, np.eye(4))
        for name, (formula, bounds) in formulas.items()
    }
    return Resampler(len(sums), seed).estimates(tallies)


def fleiss_kappa(votes: Sequence[tuple[str, Sequence[bool]]], seed: int) -> Estimate:
    """From each rationale's image and votes. Rationales may have different numbers of raters."""
    rated = [(image, sum(cast), len(cast)) for image, cast in votes if len(cast) > 1]
    terms = [
        ((yes * (yes - 1) + (n - yes) * (n - yes - 1)) / (n * (n - 1)), yes / n, 1.0)
        for _, yes, n in rated
    ]
    sums = _by_image([image for image, *_ in rated], np.reshape(terms, (-1, 3)))
    # Two raters who agree on yes, agree on no, or differ in either way.
    imagined = np.array([[1, 1, 1], [1, 0, 1], [0, 0.5, 1], [0, 0.5, 1]])
    tally = _tally(sums, sums[:, 2], _fleiss, _KAPPA, imagined)
    return Resampler(len(sums), seed).estimates({"": tally})[""]


def share(values: Sequence[tuple[str, float]], seed: int) -> Estimate:
    """The mean of values from 0 to 1, each with its image."""
    terms = np.reshape([(value, 1.0) for _, value in values], (-1, 2))
    total, weight = _by_image([image for image, _ in values], terms).T
    tally = mean_tally(total, weight, len(values), _SHARE, is_rate=True)
    return Resampler(len(total), seed).estimates({"": tally})[""]


def _fleiss(totals: Floats) -> Floats:
    agreeing, yes, count = np.moveaxis(totals, -1, 0)
    by_chance = (yes / count) ** 2 + (1 - yes / count) ** 2
    kappa: Floats = (agreeing / count - by_chance) / (1 - by_chance)
    return kappa


def _by_image(images: Sequence[str], terms: Floats) -> Floats:
    distinct, clusters = np.unique(np.array(images, dtype=object), return_inverse=True)
    sums = np.zeros((min(len(distinct), MAX_CLUSTERS), terms.shape[1]))
    np.add.at(sums, clusters % MAX_CLUSTERS, terms)
    return sums


def _tally(
    sums: Floats,
    counts: Floats,
    formula: Callable[[Floats], Floats],
    bounds: Bounds,
    imagined: Floats,
) -> Tally:
    with np.errstate(invalid="ignore", divide="ignore"):
        value = float(formula(sums.sum(axis=0)))
    n = int(counts.sum())
    if not np.isfinite(value):
        return Tally(sums, counts, n, bounds, formula, None)
    return Tally(sums, counts, n, bounds, formula, value, imagined * counts.mean())
