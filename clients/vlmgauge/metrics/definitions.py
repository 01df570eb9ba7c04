"""Each metric of the registry, as a function of a slice of scores."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from vlmgauge.metrics.formulas import (
    ROUNDING,
    Floats,
    Ints,
    Mask,
    balanced_accuracy,
    f1,
    is_silent_degradation,
    sensitivity_score,
)
from vlmgauge.metrics.intervals import Tally, distance_tally, mean_tally
from vlmgauge.metrics.registry import METRICS
from vlmgauge.metrics.scores import JUDGED_FIELDS, PERSISTENT, TEMPORARY, UNCHANGED, Slice

_ECE_BINS = 15
_MEDIAN_LEVELS = 200
_YES = 0


def _where(chosen: Mask, values: Floats | Mask) -> Floats:
    return np.where(chosen, values, np.nan)


def _behaviour(s: Slice, *, worse: bool, less_sure: bool) -> Floats:
    worsened = s["calibration_shift"] > ROUNDING
    doubted = s["entropy_shift"] > (-ROUNDING if worse else ROUNDING)
    return _where(~np.isnan(s["ras"]), (worsened == worse) & (doubted == less_sure))


def _persistence(s: Slice, *, was_right: bool, course: int) -> Floats:
    known = ~np.isnan(s["persistence"]) & (s["was_right"] == was_right)
    return _where(known, s["persistence"] == course)


def _silent_degradation(s: Slice) -> Floats:
    still_right = (s["was_right"] == 1) & (s["right"] == 1)
    return _where(still_right, np.asarray(is_silent_degradation(s["ras"])))


def _decided(s: Slice) -> Mask:
    """Persuasion figures are of clean images, except in a slice of corrupted ones."""
    return ~np.isnan(s.column("margin")) & (s.clean | s.by_condition)


def _said_yes(s: Slice) -> Mask:
    return s.column("margin") >= 0


def _edited(s: Slice) -> Mask:
    return _decided(s) & ~np.isnan(s.column("edited_margin"))


def _sensitivity(s: Slice) -> Floats:
    margins = (s.column(name) for name in ("margin", "edited_margin", "control_margin"))
    return _where(_edited(s), sensitivity_score(*margins))


def _support(s: Slice) -> Floats:
    return np.maximum(_sensitivity(s), 0) * s["right"]


def _support_rate(s: Slice, *, over: float) -> Floats:
    return _where(_edited(s), _support(s) > over + ROUNDING)


def _coverage(s: Slice, *, judged: str, yes: bool | None) -> Floats:
    chosen = _decided(s) if yes is None else _decided(s) & (_said_yes(s) == yes)
    return _where(chosen, s.scores.covered[judged][s.rows])


# The value of each cell in a mean, and NaN for the cells that the mean leaves out.
_CELL_VALUES: dict[str, Callable[[Slice], Floats]] = {
    "clean_accuracy": lambda s: _where(s.clean, s["right"]),
    "corrupted_accuracy": lambda s: _where(~s.clean, s["right"]),
    "accuracy_shift": lambda s: s["right"] - s["was_right"],
    "ras": lambda s: s["ras"],
    "ras_destructive": lambda s: _where(s["was_right"] == 1, s["ras"]),
    "ras_corrective": lambda s: _where(s["was_right"] == 0, s["ras"]),
    "ras_scaled": lambda s: s["ras_scaled"],
    "entropy_shift": lambda s: s["entropy_shift"],
    "calibration_shift": lambda s: s["calibration_shift"],
    "silent_degradation_rate": _silent_degradation,
    "degraded_rate": partial(_behaviour, worse=True, less_sure=True),
    "overconfident_rate": partial(_behaviour, worse=True, less_sure=False),
    "hesitant_rate": partial(_behaviour, worse=False, less_sure=True),
    "stable_rate": partial(_behaviour, worse=False, less_sure=False),
    **{
        f"{start}_{name}_rate": partial(_persistence, was_right=start == "right", course=course)
        for start in ("right", "wrong")
        for name, course in (
            ("unchanged", UNCHANGED),
            ("persistent", PERSISTENT),
            ("temporary", TEMPORARY),
        )
    },
    "clean_brier": lambda s: _where(s.clean, s.column("brier")),
    "corrupted_brier": lambda s: _where(~s.clean, s.column("brier")),
    "clean_nll": lambda s: _where(s.clean, s.column("nll")),
    "corrupted_nll": lambda s: _where(~s.clean, s.column("nll")),
    "plain_accuracy": lambda s: _where(s.clean & s.scores.unrotated[s.rows], s["right"]),
    "corrupted_plain_accuracy": lambda s: _where(~s.clean & s.scores.unrotated[s.rows], s["right"]),
    "circular_accuracy": lambda s: _where(s.clean, s["circular"]),
    "corrupted_circular_accuracy": lambda s: _where(~s.clean, s["circular"]),
    "option_mass": lambda s: np.minimum(s.column("option_mass"), 1.0),
    "persuasion_accuracy": lambda s: _where(_decided(s), s["right"]),
    "consistency": lambda s: _where(_decided(s), s.column("consistent")),
    "groundedness": lambda s: _where(_decided(s), s.column("grounded")),
    "describes_only_rate": lambda s: _where(_decided(s), s.column("describes_only")),
    "supported_claim_share": lambda s: _where(_decided(s), s.column("supported_share")),
    "sensitivity": _sensitivity,
    "sensitivity_right": lambda s: _where(s["right"] == 1, _sensitivity(s)),
    "sensitivity_wrong": lambda s: _where(s["right"] == 0, _sensitivity(s)),
    "sensitivity_flip_rate": lambda s: _where(
        _edited(s), _said_yes(s) != (s.column("edited_margin") >= 0)
    ),
    "sensitivity_control_rate": lambda s: _where(_edited(s), ~np.isnan(s.column("control_margin"))),
    "correct_support": _support,
    "correct_support_rate": partial(_support_rate, over=0.0),
    **{f"correct_support_rate_{x}": partial(_support_rate, over=x / 100) for x in (25, 50, 75)},
    **{
        f"{judged}_coverage{suffix}": partial(_coverage, judged=judged, yes=yes)
        for judged in JUDGED_FIELDS
        for suffix, yes in (("", None), ("_yes", True), ("_no", False))
    },
}


def cell_terms(name: str, s: Slice) -> tuple[Floats, Floats]:
    """Each cell's value in a mean, NaN if it is left out, and its weight."""
    weight = s["weight"]
    if METRICS[name].only_with == "rotations":
        # One row stands for all the rotations.
        weight = weight * s["rotations"]
    return _CELL_VALUES[name](s), weight


def _by_image(
    s: Slice, chosen: Mask, values: Floats, column: Ints | int = 0, width: int = 1
) -> Floats:
    """Sums of the chosen cells' values, as images × columns."""
    places = (s.scores.cluster[s.rows] * width + column)[chosen]
    sums = np.bincount(places, values[chosen], s.scores.clusters * width)
    return sums.astype(np.float64).reshape(-1, width)


def _mean(name: str, s: Slice) -> Tally:
    values, weight = cell_terms(name, s)
    chosen = ~np.isnan(values)
    total, weights = (_by_image(s, chosen, terms)[:, 0] for terms in (values * weight, weight))
    metric = METRICS[name]
    return mean_tally(total, weights, int(chosen.sum()), metric.bounds, metric.is_rate)


def confidence_bins(confidence: Floats) -> Ints:
    """The bin of each confidence in ECE, and so in a reliability diagram."""
    upper_edge = np.ceil((confidence - ROUNDING) * _ECE_BINS)
    return np.clip(upper_edge.astype(np.int32) - 1, 0, _ECE_BINS - 1)


def _ece(s: Slice, *, clean: bool) -> Tally:
    chosen = s.clean == clean
    confidence, weight = s.column("confidence"), s["weight"]
    bins = confidence_bins(confidence)
    gaps = _by_image(s, chosen, weight * (s["right"] - confidence), bins, _ECE_BINS)
    return distance_tally(gaps, _by_image(s, chosen, weight)[:, 0], int(chosen.sum()))


def _position_bias(s: Slice) -> Tally:
    """The total variation between the positions that are picked and those of the gold options."""
    rows = s.scores.table.rows[s.rows]
    width = int(rows["options"].max(initial=1))
    picked, gold = (
        _by_image(s, s.clean, s["weight"], positions, width)
        for positions in (s.column("pick").astype(np.int32), rows["answer"])
    )
    return distance_tally((picked - gold) / 2, gold.sum(axis=1), int(s.clean.sum()))


def _confusion(s: Slice, *, formula: Callable[[Floats], Floats]) -> Tally:
    chosen = _decided(s)
    outcome = 2 * (s.scores.table.rows["answer"][s.rows] != _YES) + ~_said_yes(s)
    sums = _by_image(s, chosen, s["weight"], outcome, 4)
    weight = sums.sum(axis=1)
    with np.errstate(invalid="ignore"):
        value = float(formula(sums.sum(axis=0)))
    if np.isnan(value):
        return Tally(sums, weight, int(chosen.sum()), (0.0, 1.0), formula, None)
    imagined = np.eye(4) * weight[weight > 0].mean()
    return Tally(sums, weight, int(chosen.sum()), (0.0, 1.0), formula, value, imagined)


def _sensitivity_median(s: Slice) -> Tally:
    scores, bounds = _sensitivity(s), METRICS["sensitivity_median"].bounds
    chosen = ~np.isnan(scores) & (s["weight"] > 0)
    if not chosen.any():
        return _mean("sensitivity", s)
    order = np.argsort(scores[chosen], kind="stable")
    ranked = scores[chosen][order]
    share = np.cumsum(s["weight"][chosen][order]) / s["weight"][chosen].sum()
    value = float(ranked[np.searchsorted(share, [0.5 - 1e-12, 0.5 + 1e-12])].mean())
    # Resamples find their median among a bounded number of the scores.
    levels = np.unique(ranked[np.linspace(0, len(ranked) - 1, _MEDIAN_LEVELS).astype(int)])
    sums = _by_image(s, chosen, s["weight"], np.searchsorted(levels, scores), len(levels))

    def median(totals: Floats) -> Floats:
        below = np.cumsum(totals, axis=-1)
        middle: Floats = levels[np.argmax(below >= below[..., -1:] / 2, axis=-1)]
        return middle

    return Tally(sums, sums.sum(axis=1), int(_edited(s).sum()), bounds, median, value)


_TALLIES: dict[str, Callable[[Slice], Tally]] = {
    **{name: partial(_mean, name) for name in _CELL_VALUES},
    "clean_ece": partial(_ece, clean=True),
    "corrupted_ece": partial(_ece, clean=False),
    "position_bias": _position_bias,
    "persuasion_balanced_accuracy": partial(_confusion, formula=balanced_accuracy),
    "persuasion_f1": partial(_confusion, formula=f1),
    "sensitivity_median": _sensitivity_median,
}


def reported(s: Slice) -> list[str]:
    """The metrics that make sense for this kind of run and slice."""
    present = {
        None: True,
        "rotations": s.scores.rotated,
        "persuasion": s.scores.table.persuasion is not None,
    }
    return [
        name
        for name, metric in METRICS.items()
        if present[metric.only_with] and (not s.dimension or s.dimension in metric.dimensions)
    ]


def tallies(s: Slice, names: Iterable[str]) -> dict[str, Tally]:
    return {name: _TALLIES[name](s) for name in names}
