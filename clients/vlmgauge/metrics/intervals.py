"""Intervals from resampling images.

Every figure is a function of sums over cells, so it needs only each image's share of those sums.
A resample gives each image a random weight (Rubin's Bayesian bootstrap). Two additions keep the
coverage near 95% with a few dozen images, where the plain bootstrap is too narrow:

- Half an imaginary image on either side, as far out as the furthest real one. For a share of
  images this gives Jeffreys' interval, so 30 right out of 30 is not reported as certain. Where
  the real ones are all alike, the imaginary ones lie at the figure's bounds.
- The interval is widened by the ratio of Student's t to the normal quantile.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vlmgauge.core.errors import InputError
from vlmgauge.core.summary import Estimate
from vlmgauge.metrics.formulas import Floats

RESAMPLES = 1000
MAX_CLUSTERS = 2048
"""More images are pooled into this many groups. Sums of independent images are independent too."""
_MAX_IMAGINED = 8
_Z = 1.959964
_ROUNDING = 1e-12

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Tally:
    """A figure, as a function of sums that are kept apart for each image."""

    sums: Floats
    """Images × terms."""
    weight: Floats
    """Each image's weight in the figure."""
    n: int
    bounds: Bounds
    formula: Callable[[Floats], Floats]
    """From totals, with the terms on the last axis, to the figure."""
    value: float | None
    imagined: Floats | None = None
    """The sums of imaginary images."""
    is_rate: bool = False
    is_distance: bool = False
    is_flat: bool = False
    """Whether every image has the same mean, so that they show nothing of how others may differ."""

    @property
    def is_mean(self) -> bool:
        return self.formula is _ratio

    @property
    def has_interval(self) -> bool:
        """Not with one image, nor where nothing limits how far other images may lie."""
        is_open = self.is_flat and not all(map(math.isfinite, self.bounds))
        has_images = int(np.count_nonzero(self.weight)) > 1
        return self.value is not None and has_images and not is_open

    @property
    def images(self) -> float:
        return effective_count(self.weight)


class Figure(NamedTuple):
    estimate: Estimate
    p_value: float = 1.0
    """Two-sided, against a true value of 0."""


def effective_count(weights: Floats) -> float:
    """Kish's number: how many images of equal weight would be as noisy as these."""
    if not weights.any():
        return 0.0
    share = weights / weights.sum()
    return 1 / float(share @ share)


def mean_tally(total: Floats, weight: Floats, n: int, bounds: Bounds, is_rate: bool) -> Tally:
    """Σ total / Σ weight."""
    return _mean(total, weight, n, bounds, is_rate, doubt_if_flat=True)


def _mean(
    total: Floats, weight: Floats, n: int, bounds: Bounds, is_rate: bool, *, doubt_if_flat: bool
) -> Tally:
    tally = Tally(np.column_stack([total, weight]), weight, n, bounds, _ratio, None, None, is_rate)
    if not weight.any():
        return tally
    value = float(total.sum() / weight.sum())
    typical = weight.sum() / np.count_nonzero(weight)
    reach = np.abs(total - value * weight).max() / typical
    is_flat = doubt_if_flat and bool(reach < _ROUNDING)
    extremes = np.array(bounds) if is_flat else np.clip([value - reach, value + reach], *bounds)
    imagined = typical * np.column_stack([extremes, [1, 1]])
    return replace(tally, value=value, imagined=imagined, is_flat=is_flat)


def distance_tally(gaps: Floats, weight: Floats, n: int) -> Tally:
    """Σ |total of a column of gaps| / Σ weight, as ECE is."""
    sums = np.column_stack([gaps, weight])
    value = float(_distance(sums.sum(axis=0))) if weight.any() else None
    return Tally(sums, weight, n, (0.0, 1.0), _distance, value, is_distance=True)


def difference(candidate: Tally, baseline: Tally) -> Tally:
    """Candidate minus baseline, with each image resampled on both sides at once."""
    span = candidate.bounds[1] - candidate.bounds[0]
    n = min(candidate.n, baseline.n)
    if candidate.value is None or baseline.value is None:
        return replace(candidate, value=None, n=0)
    value = candidate.value - baseline.value
    share = sum(side.weight / side.weight.sum() for side in (candidate, baseline)) / 2
    assert isinstance(share, np.ndarray)
    if candidate.is_mean:
        total = _influence(candidate) - _influence(baseline) + value * share
        # Amounts that vary, and yet move alike on every image, do so for a reason. Counts, and
        # amounts that are all alike on one side, can do so by chance.
        by_chance = candidate.is_rate or candidate.is_flat or baseline.is_flat
        doubt = by_chance and math.isfinite(span)
        change = _mean(total, share, n, (-span, span), candidate.is_rate, doubt_if_flat=doubt)
        return replace(change, value=value)
    split = candidate.sums.shape[1]
    imagined = None
    if candidate.imagined is not None and baseline.imagined is not None:
        ours, theirs = candidate.imagined, baseline.imagined
        imagined = np.block([[ours, 0 * theirs], [0 * ours, theirs]])
    return Tally(
        np.hstack([candidate.sums, baseline.sums]),
        share,
        n,
        (-span, span),
        lambda sums: candidate.formula(sums[..., :split]) - baseline.formula(sums[..., split:]),
        value,
        imagined,
    )


class Resampler:
    def __init__(self, clusters: int, seed: int) -> None:
        check_seed(seed)
        random = np.random.default_rng(seed)
        self._imagined = random.standard_gamma(0.5, (RESAMPLES, _MAX_IMAGINED))
        self._weights = random.standard_exponential((clusters, RESAMPLES), dtype=np.float32)

    def estimates(self, tallies: Mapping[str, Tally]) -> dict[str, Estimate]:
        return {name: figure.estimate for name, figure in self.figures(tallies).items()}

    def figures(self, tallies: Mapping[str, Tally]) -> dict[str, Figure]:
        figures = {name: Figure(Estimate(value=t.value, n=t.n)) for name, t in tallies.items()}
        spread = {name: tally for name, tally in tallies.items() if tally.has_interval}
        if spread:
            # One product for all the figures: reading the weights is most of the cost. The sums
            # are scaled first, so that no item weight is beyond single precision.
            sums = np.hstack([t.sums / t.weight.sum() for t in spread.values()], dtype=np.float32)
            ends = np.cumsum([tally.sums.shape[1] for tally in spread.values()])
            totals = np.split(self._weights[: len(sums)].T @ sums, ends[:-1], axis=1)
            for (name, tally), total in zip(spread.items(), totals, strict=True):
                figures[name] = self._figure(tally, total.astype(np.float64) * tally.weight.sum())
        return figures

    def _figure(self, tally: Tally, totals: Floats) -> Figure:
        value = tally.value
        assert value is not None
        if tally.imagined is not None:
            totals += self._imagined[:, : len(tally.imagined)] @ tally.imagined
        resampled = np.sort(tally.formula(totals))
        tail = round(RESAMPLES * 0.025)
        below, above = value - resampled[tail - 1], resampled[-tail] - value
        if tally.is_distance:
            below, above = _distance_errors(tally, totals)
        elif not tally.is_mean and tally.imagined is None:
            # Resampling shifts a figure that is not smooth, but its spread still holds.
            below = above = max(below, above)
        freedom = max(tally.images - 1, 1.0)
        widening = student_quantile(_Z, freedom) / _Z
        low = min(max(value - widening * float(below), tally.bounds[0]), value)
        high = max(min(value + widening * float(above), tally.bounds[1]), value)
        error = max(float(resampled.std()), _ROUNDING)
        estimate = Estimate(value=value, low=low, high=high, n=tally.n)
        return Figure(estimate, _student_p_value(value / error, freedom))


def check_seed(seed: int) -> None:
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")


def _ratio(totals: Floats) -> Floats:
    return totals[..., 0] / totals[..., 1]


def _distance(totals: Floats) -> Floats:
    distance: Floats = np.abs(totals[..., :-1]).sum(axis=-1) / totals[..., -1]
    return distance


def _influence(tally: Tally) -> Floats:
    assert tally.value is not None
    influence: Floats = (tally.sums[:, 0] - tally.value * tally.weight) / tally.weight.sum()
    return influence


def _distance_errors(tally: Tally, totals: Floats) -> tuple[float, float]:
    """Noise alone makes a distance positive, so its percentiles would never reach a true 0.

    By the triangle inequality, the figure is too high by at most the length of the noise.
    """
    gaps = tally.sums[:, :-1].sum(axis=0) / tally.weight.sum()
    noise = totals[:, :-1] / totals[:, -1:] - gaps
    too_high = np.quantile(np.abs(noise).sum(axis=1), 0.975)
    return float(too_high), float(np.quantile(np.abs(noise @ np.sign(gaps)), 0.95))


# Wallace's (1959) normal approximation to Student's t and its inverse, since SciPy is not at hand.
def _student_p_value(t: float, freedom: float) -> float:
    z = (8 * freedom + 1) / (8 * freedom + 3) * math.sqrt(freedom * math.log1p(t * t / freedom))
    return math.erfc(z / math.sqrt(2))


def student_quantile(normal: float, freedom: float) -> float:
    z = normal * (8 * freedom + 3) / (8 * freedom + 1)
    return math.sqrt(freedom * math.expm1(z * z / freedom))
