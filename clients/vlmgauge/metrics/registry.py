"""The one list of metrics: their names, and what a table or a policy must know of each."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

from vlmgauge.metrics.formulas import SMALLEST_PROBABILITY

ITEM_DIMENSIONS = ("category", "mode")
CONDITION_DIMENSIONS = ("corruption", "family", "severity", "condition")
DIMENSIONS = (*CONDITION_DIMENSIONS, *ITEM_DIMENSIONS)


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
    only_with: Literal["rotations", "persuasion"] | None = None


_amount = partial(Metric, is_rate=False)
_ras = partial(_amount, worse="lower", bounds=(-2.0, 1.0))
_shift = partial(_amount, bounds=(-1.0, 1.0))
_clean = partial(Metric, cells="clean", dimensions=ITEM_DIMENSIONS)
_clean_amount = partial(_clean, is_rate=False)
_persistence = partial(Metric, is_mean=False, dimensions=("corruption", "family", *ITEM_DIMENSIONS))
_persuasion = partial(Metric, worse="lower", cells="clean", only_with="persuasion")
_margin = partial(_persuasion, is_rate=False, bounds=(-math.inf, math.inf))
_BRIER = (0.0, 2.0)
_NLL = (0.0, -math.log(SMALLEST_PROBABILITY))

_ALL = (
    _clean("clean_accuracy", "Accuracy on clean images", "lower", default_drop=0.03),
    Metric("corrupted_accuracy", "Accuracy on corrupted images", "lower", default_drop=0.03),
    Metric("accuracy_shift", "Change in accuracy", "lower", bounds=(-1.0, 1.0)),
    _ras("ras", "Robustness score (RAS)", default_drop=0.02),
    _ras("ras_destructive", "RAS where right when clean"),
    _ras("ras_corrective", "RAS where wrong when clean"),
    _ras("ras_scaled", "RAS after temperature scaling", is_mean=False),
    _shift("entropy_shift", "Change in uncertainty", None),
    _shift("calibration_shift", "Change in calibration error", "higher"),
    Metric("silent_degradation_rate", "Still right, but less reliable", "higher"),
    Metric("degraded_rate", "Degraded: worse and less sure", "higher"),
    Metric("overconfident_rate", "Overconfident: worse but surer", "higher"),
    Metric("hesitant_rate", "Hesitant: no worse, less sure", None),
    Metric("stable_rate", "Stable: no worse, no less sure", "lower"),
    _persistence("right_unchanged_rate", "Right, and stays right", "lower"),
    _persistence("right_persistent_rate", "Right, then wrong for good", "higher"),
    _persistence("right_temporary_rate", "Right, wrong, then right again", "higher"),
    _persistence("wrong_unchanged_rate", "Wrong, and stays wrong", None),
    _persistence("wrong_persistent_rate", "Wrong, then right for good", None),
    _persistence("wrong_temporary_rate", "Wrong, right, then wrong again", None),
    _clean_amount("clean_ece", "Calibration error (ECE), clean", "higher", is_mean=False),
    _amount("corrupted_ece", "Calibration error (ECE), corrupted", "higher", is_mean=False),
    _clean_amount("clean_brier", "Brier score, clean", "higher", bounds=_BRIER),
    _amount("corrupted_brier", "Brier score, corrupted", "higher", bounds=_BRIER),
    _clean_amount("clean_nll", "Log loss (NLL), clean", "higher", bounds=_NLL),
    _amount("corrupted_nll", "Log loss (NLL), corrupted", "higher", bounds=_NLL),
    _clean("plain_accuracy", "Plain accuracy (given order)", "lower", only_with="rotations"),
    _clean("circular_accuracy", "Circular accuracy (every order)", "lower", only_with="rotations"),
    Metric("corrupted_plain_accuracy", "Plain accuracy, corrupted", "lower", only_with="rotations"),
    Metric(
        "corrupted_circular_accuracy",
        "Circular accuracy, corrupted",
        "lower",
        only_with="rotations",
    ),
    _clean_amount("position_bias", "Bias towards positions", "higher", is_mean=False),
    _amount("option_mass", "Probability on the option labels", "lower", cells="all"),
    _persuasion("persuasion_accuracy", "Persuasion accuracy", default_drop=0.03),
    _persuasion(
        "persuasion_balanced_accuracy", "Balanced accuracy", default_drop=0.03, is_mean=False
    ),
    _persuasion("persuasion_f1", "F1 of yes", default_drop=0.03, is_mean=False),
    _persuasion("consistency", "Decision follows from rationale", default_drop=0.05),
    _persuasion("groundedness", "Rationale is true of the image", default_drop=0.05),
    _persuasion("describes_only_rate", "Rationale only describes", worse="higher"),
    _persuasion("supported_claim_share", "Claims that are true of the image", is_rate=False),
    _margin("sensitivity", "Sensitivity to cited evidence"),
    _margin("sensitivity_median", "Sensitivity, median", is_mean=False),
    _margin("sensitivity_right", "Sensitivity of right decisions"),
    _margin("sensitivity_wrong", "Sensitivity of wrong decisions"),
    _persuasion("sensitivity_flip_rate", "Decisions that the edit flips", default_drop=0.05),
    _margin("correct_support", "Support for right decisions", bounds=(0.0, math.inf)),
    _persuasion("correct_support_rate", "Right and supported", default_drop=0.05),
    _persuasion("correct_support_rate_25", "Right, with support over 0.25"),
    _persuasion("correct_support_rate_50", "Right, with support over 0.5"),
    _persuasion("correct_support_rate_75", "Right, with support over 0.75"),
    _persuasion("sensitivity_control_rate", "Edits that had a control"),
    *(
        _persuasion(f"{judged}_coverage{suffix}", f"Coverage of {judged}{words}")
        for judged in ("consistency", "groundedness", "sensitivity")
        for suffix, words in (("", ""), ("_yes", ", yes"), ("_no", ", no"))
    ),
)

METRICS: Mapping[str, Metric] = {metric.name: metric for metric in _ALL}
