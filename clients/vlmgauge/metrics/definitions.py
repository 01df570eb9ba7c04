"""The metrics that every task has."""

import math
from functools import partial

import numpy as np

from vlmgauge.metrics.formulas import (
    ROUNDING,
    SMALLEST_PROBABILITY,
    Floats,
    Ints,
    is_silent_degradation,
    same_answer,
    where,
)
from vlmgauge.metrics.intervals import Tally, distance_tally
from vlmgauge.metrics.registry import Metric, register
from vlmgauge.metrics.scores import ITEM_DIMENSIONS, PERSISTENT, TEMPORARY, UNCHANGED, Slice

_ECE_BINS = 15


def _behaviour(s: Slice, *, worse: bool, less_sure: bool) -> Floats:
    worsened = s["calibration_shift"] > ROUNDING
    doubted = s["entropy_shift"] > (-ROUNDING if worse else ROUNDING)
    return where(~np.isnan(s["ras"]), (worsened == worse) & (doubted == less_sure))


def _persistence(s: Slice, *, was_right: bool, course: int) -> Floats:
    known = ~np.isnan(s["persistence"]) & (s["was_right"] == was_right)
    return where(known, s["persistence"] == course)


def _silent_degradation(s: Slice) -> Floats:
    still_right = (s["was_right"] == 1) & (s["right"] == 1)
    return where(still_right & ~np.isnan(s["ras"]), np.asarray(is_silent_degradation(s["ras"])))


def _nll(s: Slice, *, clean: bool) -> Floats:
    """Nothing if one cell's is unknown: those are the largest, so the rest would look too good."""
    chosen = s.clean == clean
    is_known = not (s.column("no_nll")[chosen] == 1).any()
    return where(chosen & is_known, s.column("nll"))


def confidence_bins(confidence: Floats) -> Ints:
    """The bin of each confidence in ECE, and so in a reliability diagram."""
    upper_edge = np.ceil((confidence - ROUNDING) * _ECE_BINS)
    return np.clip(upper_edge.astype(np.int32) - 1, 0, _ECE_BINS - 1)


def _ece(s: Slice, *, clean: bool) -> Tally:
    confidence, weight = s.column("confidence"), s["weight"]
    gap = s["score"] - confidence
    chosen = (s.clean == clean) & ~np.isnan(gap)
    gaps = s.by_image(chosen, weight * gap, confidence_bins(np.nan_to_num(confidence)), _ECE_BINS)
    return distance_tally(gaps, s.by_image(chosen, weight)[:, 0], int(chosen.sum()))


def _position_bias(s: Slice) -> Tally:
    """The total variation between the positions that are picked and those of the gold options."""
    rows = s.scores.table.rows[s.rows]
    width = int(rows["options"].max(initial=1))
    chosen = s.clean & (rows["options"] > 0) & (rows["answer"] >= 0)
    picked, gold = (
        s.by_image(chosen, s["weight"], positions, width)
        for positions in (s.column("pick").astype(np.int64), rows["answer"])
    )
    return distance_tally((picked - gold) / 2, gold.sum(axis=1), int(chosen.sum()))


def _blank(s: Slice, column: str) -> Floats:
    return s.scores.when_blank(column)[s.rows]


_amount = partial(Metric, is_rate=False)
_ras = partial(_amount, worse="lower", bounds=(-2.0, 1.0))
_shift = partial(_amount, bounds=(-1.0, 1.0))
_clean = partial(Metric, cells="clean", dimensions=ITEM_DIMENSIONS)
_clean_error = partial(_clean, worse="higher", is_rate=False)
_error = partial(_amount, worse="higher")
# Each blank cell stands on the row of its clean one, and a gate's sample takes all of both.
_of_blank = partial(_clean, only_with="blank", exported="overall")
_BRIER = (0.0, 2.0)
_NLL = (0.0, -math.log(SMALLEST_PROBABILITY))

register(
    _clean("clean_accuracy", "Accuracy on clean images", "lower", default_drop=0.03,
           values=lambda s: where(s.clean, s["score"]), exported="overall"),
    Metric("corrupted_accuracy", "Accuracy on corrupted images", "lower", default_drop=0.03,
           values=lambda s: where(~s.clean, s["score"]), exported="sliced"),
    Metric("accuracy_shift", "Change in accuracy", "lower", bounds=(-1.0, 1.0),
           values=lambda s: s["accuracy_shift"], exported="overall",
           meaning="The mean change in correctness from clean to corrupted."),
    _ras("ras", "Robustness score (RAS)", default_drop=0.02,
         values=lambda s: s["ras"], exported="sliced"),
    _ras("ras_destructive", "RAS where right when clean",
         values=lambda s: where(s["was_right"] == 1, s["ras"]), exported="overall"),
    _ras("ras_corrective", "RAS where wrong when clean",
         values=lambda s: where(s["was_right"] == 0, s["ras"]), exported="overall"),
    _ras("ras_scaled", "RAS after temperature scaling", is_mean=False,
         values=lambda s: s["ras_scaled"],
         meaning="Each condition, clean included, gets its own temperature. The images form five "
                 "folds, and a fold's temperature, from 0.001 to 1,000, minimises NLL on the "
                 "other four."),
    _shift("entropy_shift", "Change in uncertainty", None, values=lambda s: s["entropy_shift"],
           meaning="Mean ΔS."),
    _shift("calibration_shift", "Change in calibration error", "higher",
           values=lambda s: s["calibration_shift"],
           meaning="Mean ΔC."),
    Metric("silent_degradation_rate", "Still right, but less reliable", "higher",
           values=_silent_degradation, exported="overall",
           meaning="Of the cells that are right both clean and corrupted, those with RAS under "
                   "−0.05."),
    Metric("degraded_rate", "Degraded: worse and less sure", "higher",
           values=partial(_behaviour, worse=True, less_sure=True),
           meaning="ΔC > 0 and ΔS ≥ 0."),
    Metric("overconfident_rate", "Overconfident: worse but surer", "higher",
           values=partial(_behaviour, worse=True, less_sure=False),
           meaning="ΔC > 0 and ΔS < 0."),
    Metric("hesitant_rate", "Hesitant: no worse, less sure", None,
           values=partial(_behaviour, worse=False, less_sure=True),
           meaning="ΔC ≤ 0 and ΔS > 0."),
    Metric("stable_rate", "Stable: no worse, no less sure", "lower",
           values=partial(_behaviour, worse=False, less_sure=False),
           meaning="ΔC ≤ 0 and ΔS ≤ 0."),
    *(
        Metric(name, label, worse, is_mean=False,  # type: ignore[arg-type]
               dimensions=("corruption", "family", *ITEM_DIMENSIONS),
               values=partial(_persistence, was_right=was_right, course=course),
               meaning="Through the severities of one corruption, among the items that were "
                       f"{'right' if was_right else 'wrong'} when clean and lack none of them.")
        for name, label, worse, was_right, course in (
            ("right_unchanged_rate", "Right, and stays right", "lower", True, UNCHANGED),
            ("right_persistent_rate", "Right, then wrong for good", "higher", True, PERSISTENT),
            ("right_temporary_rate", "Right, wrong, then right again", "higher", True, TEMPORARY),
            ("wrong_unchanged_rate", "Wrong, and stays wrong", None, False, UNCHANGED),
            ("wrong_persistent_rate", "Wrong, then right for good", None, False, PERSISTENT),
            ("wrong_temporary_rate", "Wrong, right, then wrong again", None, False, TEMPORARY),
        )
    ),
    _clean_error("clean_ece", "Calibration error (ECE), clean", is_mean=False,
                 tally=partial(_ece, clean=True), exported="overall",
                 meaning="Expected calibration error, in 15 equal bins of confidence."),
    _error("corrupted_ece", "Calibration error (ECE), corrupted", is_mean=False,
           tally=partial(_ece, clean=False), exported="overall"),
    _clean_error("clean_brier", "Brier score, clean", bounds=_BRIER,
                 values=lambda s: where(s.clean, s.column("brier")),
                 meaning="The squared error, summed over the options: 0 to 2."),
    _error("corrupted_brier", "Brier score, corrupted", bounds=_BRIER,
           values=lambda s: where(~s.clean, s.column("brier"))),
    _clean_error("clean_nll", "Log loss (NLL), clean", bounds=_NLL,
                 values=partial(_nll, clean=True),
                 meaning="−ln p of the gold option, with p at least 1e-12."),
    _error("corrupted_nll", "Log loss (NLL), corrupted", bounds=_NLL,
           values=partial(_nll, clean=False)),
    _clean("plain_accuracy", "Plain accuracy (given order)", "lower", only_with="rotations",
           values=lambda s: where(s.clean & s.scores.unrotated[s.rows], s["right"])),
    _clean("circular_accuracy", "Circular accuracy (every order)", "lower", only_with="rotations",
           values=lambda s: where(s.clean, s["circular"]),
           meaning="A question counts once, and is left out if a rotation failed."),
    Metric("corrupted_plain_accuracy", "Plain accuracy, corrupted", "lower", only_with="rotations",
           values=lambda s: where(~s.clean & s.scores.unrotated[s.rows], s["right"])),
    Metric("corrupted_circular_accuracy", "Circular accuracy, corrupted", "lower",
           only_with="rotations", values=lambda s: where(~s.clean, s["circular"])),
    _clean_error("position_bias", "Bias towards positions", is_mean=False, tally=_position_bias,
                 meaning="The total variation distance between the positions picked and the gold "
                         "ones. Always picking one of four rotated options gives 0.75."),
    _amount("option_mass", "Probability on the option labels", "lower", cells="all",
            values=lambda s: np.minimum(s.column("option_mass"), 1.0), exported="overall",
            meaning="Before they are renormalised."),
    Metric("answer_flip_rate", "Answers that corruption changes", "higher",
           values=lambda s: s["flipped"], exported="sliced",
           meaning="Two replies are one answer if the `exact` scorer takes them so. An "
                   "unanswered cell differs from any answer, and a pair of them is left out."),
    _error("divergence", "Divergence from clean (bits)",
           values=lambda s: s["divergence"], exported="sliced",
           meaning="Jensen–Shannon, between the clean and the corrupted probabilities."),
    _clean("clean_confidence", "Confidence on clean images", None, is_rate=False,
           values=lambda s: where(s.clean, s.column("confidence")), exported="overall",
           meaning="The mean probability of the answer given."),
    _shift("confidence_shift", "Change in confidence", None,
           values=lambda s: s["confidence_shift"], exported="overall"),
    _of_blank("blank_accuracy", "Accuracy on a blank image", None,
              values=lambda s: _blank(s, "score")),
    _of_blank("visual_gain", "Accuracy that the image adds", "lower", bounds=(-1.0, 1.0),
              values=lambda s: s["score"] - _blank(s, "score"),
              meaning="Clean accuracy minus `blank_accuracy`."),
    _of_blank("right_when_blank_rate", "Right answers that need no image", None,
              values=lambda s: where(s["right"] == 1, _blank(s, "right")),
              meaning="Of the cells that are right when clean, those that are right when blank "
                      "too."),
    _of_blank("blank_flip_rate", "Answers that a blank image changes", None,
              values=lambda s: 1 - same_answer(s.column("pick"), _blank(s, "pick"))),
    Metric("unanswered_rate", "Still thinking at the limit", "higher", cells="all",
           values=lambda s: s["unanswered"] * 1.0, exported="overall"),
    Metric("answer_agreement", "Answers that match the baseline's", "lower", cells="all",
           only_with="baseline", values=lambda s: s["answer_agreement"]),
    _error("baseline_divergence", "Divergence from the baseline (bits)", cells="all",
           only_with="baseline", values=lambda s: s["baseline_divergence"],
           meaning="Jensen–Shannon, over all cells."),
)  # fmt: skip
