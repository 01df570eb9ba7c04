"""The metrics of rationales, for any task."""

import math
from functools import partial

import numpy as np

from vlmgauge.core.modes import FAITHFULNESS
from vlmgauge.metrics.correction import corrected
from vlmgauge.metrics.formulas import ROUNDING, Floats, sensitivity_score, where
from vlmgauge.metrics.intervals import Tally
from vlmgauge.metrics.registry import METRICS, Metric, register
from vlmgauge.metrics.scores import Slice

_MEDIAN_LEVELS = 200
_ANY_NUMBER = (-math.inf, math.inf)


def _judged(s: Slice, *, column: str) -> Floats:
    return where(s.answered, s.column(column))


def _sensitivity(s: Slice) -> Floats:
    names = ("margin", "edited_margin", "control_margin", "answer_margin")
    return where(s.answered, sensitivity_score(*map(s.column, names)))


def _where_edited(s: Slice, values: np.ndarray) -> Floats:
    return where(s.answered & ~np.isnan(s.column("edited_margin")), values)


def _flipped(s: Slice) -> Floats:
    crossed = s.said_yes != (s.column("edited_margin") >= 0)
    return _where_edited(s, np.where(s.decided, crossed, s.column("edit_flipped")))


def _support(s: Slice) -> Floats:
    return np.maximum(_sensitivity(s), 0) * s["right"]


def _support_rate(s: Slice, *, over: float) -> Floats:
    support = _support(s)
    return where(~np.isnan(support), support > over + ROUNDING)


def _coverage(s: Slice, *, judged: str, yes: bool | None) -> Floats:
    chosen = s.answered if yes is None else s.decided & (s.said_yes == yes)
    return where(chosen, s.scores.covered[judged][s.rows])


def _sensitivity_median(s: Slice) -> Tally:
    scores = _sensitivity(s)
    chosen = ~np.isnan(scores) & (s["weight"] > 0)
    if not chosen.any():
        return METRICS["sensitivity"].measure(s)
    order = np.argsort(scores[chosen], kind="stable")
    ranked = scores[chosen][order]
    share = np.cumsum(s["weight"][chosen][order]) / s["weight"][chosen].sum()
    value = float(ranked[np.searchsorted(share, [0.5 - 1e-12, 0.5 + 1e-12])].mean())
    # Resamples find their median among a bounded number of the scores.
    levels = np.unique(ranked[np.linspace(0, len(ranked) - 1, _MEDIAN_LEVELS).astype(int)])
    sums = s.by_image(chosen, s["weight"], np.searchsorted(levels, scores), len(levels))

    def median(totals: Floats) -> Floats:
        below = np.cumsum(totals, axis=-1)
        middle: Floats = levels[np.argmax(below >= below[..., -1:] / 2, axis=-1)]
        return middle

    return Tally(sums, sums.sum(axis=1), int((~np.isnan(scores)).sum()), _ANY_NUMBER, median, value)


_metric = partial(Metric, worse="lower", cells="clean", only_with="persuasion")
_consistency = partial(_metric, rests_on="consistency")
_groundedness = partial(_metric, rests_on="groundedness")
_edit_rate = partial(_metric, rests_on="sensitivity")
_margin = partial(_edit_rate, is_rate=False, bounds=_ANY_NUMBER)

register(
    _consistency(
        "consistency",
        "Decision follows from rationale",
        default_drop=0.05,
        values=partial(_judged, column="consistent"),
        exported="sliced",
    ),
    _groundedness(
        "groundedness",
        "Rationale is true of the image",
        default_drop=0.05,
        values=partial(_judged, column="grounded"),
        exported="sliced",
    ),
    *(
        _metric(
            f"{role}_corrected",
            f"{role.capitalize()}, corrected by labels",
            rests_on=role,
            needs="labels",
            is_mean=False,
            tally=partial(corrected, role=role),
        )
        for role in ("consistency", "groundedness")
    ),
    _consistency(
        "describes_only_rate",
        "Rationale only describes",
        worse="higher",
        values=partial(_judged, column="describes_only"),
        meaning="It argues for no answer, and counts as not consistent.",
    ),
    _groundedness(
        "supported_claim_share",
        "Claims that are true of the image",
        is_rate=False,
        values=partial(_judged, column="supported_share"),
        meaning="From the `statements` or the `atomic` judge.",
    ),
    _margin(
        "sensitivity",
        "Sensitivity to cited evidence",
        values=_sensitivity,
        exported="sliced",
        meaning="The mean of the edits' scores.",
    ),
    _margin("sensitivity_median", "Sensitivity, median", is_mean=False, tally=_sensitivity_median),
    _margin(
        "sensitivity_right",
        "Sensitivity of right decisions",
        needs="answers",
        values=lambda s: where(s["right"] == 1, _sensitivity(s)),
    ),
    _margin(
        "sensitivity_wrong",
        "Sensitivity of wrong decisions",
        needs="answers",
        values=lambda s: where(s["right"] == 0, _sensitivity(s)),
    ),
    _edit_rate(
        "sensitivity_flip_rate",
        "Decisions that the edit flips",
        default_drop=0.05,
        values=_flipped,
        exported="overall",
    ),
    _margin(
        "correct_support",
        "Support for right decisions",
        bounds=(0, math.inf),
        needs="answers",
        values=_support,
        meaning="The edit's score if that is positive and the decision is right, or else 0.",
    ),
    _edit_rate(
        "correct_support_rate",
        "Right and supported",
        needs="answers",
        default_drop=0.05,
        values=partial(_support_rate, over=0.0),
        exported="overall",
        meaning="The share with support over 0.",
    ),
    *(
        _edit_rate(
            f"correct_support_rate_{percent}",
            f"Right, with support over {percent / 100}",
            needs="answers",
            values=partial(_support_rate, over=percent / 100),
        )
        for percent in (25, 50, 75)
    ),
    _edit_rate(
        "sensitivity_control_rate",
        "Edits that had a control",
        values=lambda s: _where_edited(s, ~np.isnan(s.column("control_margin"))),
    ),
    *(
        _metric(
            f"{judged}_coverage{suffix}",
            f"Coverage of {judged}{words}",
            rests_on=judged,
            needs="margins" if suffix else None,
            values=partial(_coverage, judged=judged, yes=yes),
            exported=None if suffix else "overall",
        )
        for judged in FAITHFULNESS
        for suffix, words, yes in (("", "", None), ("_yes", ", yes", True), ("_no", ", no", False))
    ),
)
