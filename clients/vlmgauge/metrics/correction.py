"""A judge's figure, corrected by people's labels for a random sample of its rationales.

This is prediction-powered inference with a tuned weight (PPI++, Angelopoulos et al., 2023):

    the labels' mean + λ · (the judge's mean over all rationales − its mean over the labelled ones)

The bracket is 0 on average whatever the judge says, so a poor judge adds no bias. λ is the slope of
the labels on the verdicts, which gives the least variance: 1 for a perfect judge, and 0, which
leaves the labels alone, for a useless one. Every resample works λ out again.
"""

from collections.abc import Iterator

import numpy as np

from vlmgauge.core.summary import JudgeAgreement
from vlmgauge.metrics.formulas import Floats, Mask, balanced_accuracy
from vlmgauge.metrics.intervals import Resampler, Tally
from vlmgauge.metrics.scores import JUDGED_FIELDS, Scores, Slice

_SHARE = (0.0, 1.0)
_OUTCOMES = 4
"""Hits, misses, false alarms and rejections. Then come the unlabelled passes and fails."""


def corrected(s: Slice, *, role: str) -> Tally:
    """What the figure would be if people had judged the rationales that the judge covered."""
    sums, labelled = _outcomes(s, role, s.answered, s["weight"])
    weight = sums[:, :_OUTCOMES].sum(axis=1)
    if not weight.any():
        return Tally(sums, weight, labelled, _SHARE, _estimate, None)
    imagined = np.eye(_OUTCOMES, sums.shape[1]) * weight[weight > 0].mean()
    value = float(_estimate(sums.sum(axis=0)))
    return Tally(sums, weight, labelled, _SHARE, _estimate, value, imagined)


def label_agreement(scores: Scores, resampler: Resampler, whose: str) -> Iterator[JudgeAgreement]:
    """How well each judge matched the run's own labels, under any condition."""
    every = np.ones(len(scores.table), np.bool_)
    for role in scores.labels:
        sums, labelled = _outcomes(scores.everything(), role, every, np.ones(len(every)))
        sums = sums[:, :_OUTCOMES]
        weight = sums.sum(axis=1)
        tally = Tally(sums, weight, labelled, _SHARE, balanced_accuracy, None)
        if sums[:, :2].any() and sums[:, 2:].any():
            value = float(balanced_accuracy(sums.sum(axis=0)))
            imagined = np.eye(_OUTCOMES) * weight[weight > 0].mean()
            tally = Tally(sums, weight, labelled, _SHARE, balanced_accuracy, value, imagined)
        figure = resampler.estimates({role: tally})[role]
        yield JudgeAgreement(role=role, labels=f"the labels for {whose}", balanced_accuracy=figure)


def _outcomes(s: Slice, role: str, chosen: Mask, weight: Floats) -> tuple[Floats, int]:
    """Each image's weight in each outcome, and the number of labels."""
    verdict, label = s.column(JUDGED_FIELDS[role]), s.scores.label_column(role)[s.rows]
    chosen = chosen & ~np.isnan(verdict)
    outcome = np.where(np.isnan(label), _OUTCOMES, 2 * (label == 0)) + (verdict == 0)
    return s.by_image(chosen, weight, outcome, _OUTCOMES + 2), int(
        (chosen & ~np.isnan(label)).sum()
    )


def _estimate(totals: Floats) -> Floats:
    hits, misses, false_alarms, rejections, other_passes, _ = np.moveaxis(totals, -1, 0)
    passes, fails = hits + false_alarms, misses + rejections
    # Labels that fall on one kind of verdict alone do not show what a verdict is worth.
    with np.errstate(invalid="ignore"):
        slope = np.clip(np.nan_to_num(hits / passes - misses / fails), 0, 1)
    shortfall = (passes + other_passes) / totals.sum(axis=-1) - passes / (passes + fails)
    estimate: Floats = (hits + misses) / (passes + fails) + slope * shortfall
    return estimate
