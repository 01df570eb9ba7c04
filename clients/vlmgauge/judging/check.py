"""Measures judges against ratings, once the rated rationales have been judged.

- `coverage` is the share of labelled rationales that the judge could judge.
- `balanced_accuracy`, `cohen_kappa`, `f1_yes` and `f1_no` are against the raters' majority. Ties
  are left out and counted, and `raters` has Cohen's κ with each rater.
- `fleiss_kappa` is among the raters with the judge as one more, and `fleiss_kappa_raters` without.
- `preference_agreement` is how often the preferred rationale has the higher score. A tie counts as
  half. `preference_ties` and `preference_coverage` are the shares of pairs with equal scores, and
  with both scored.

The exit code is 4 if a judge timed out or failed. Repeating the command judges only those again.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from vlmgauge.core.judges import (
    ROLES,
    JudgedRationale,
    Judgement,
    Preference,
    Ratings,
    Rationale,
    Role,
)
from vlmgauge.core.records import Record
from vlmgauge.core.summary import Estimate
from vlmgauge.judging.agreement import Outcome, confusion_figures, fleiss_kappa, share

_CALIBRATED_JUDGES = ("statements", "atomic", "similarity")


class Calibration(Record):
    """A groundedness threshold, chosen on half of the images and measured on the rest."""

    threshold: float
    chosen_on: int
    held_out: dict[str, Estimate]
    held_out_before: dict[str, Estimate]
    """On the same rationales, with the threshold that was asked for."""


class JudgeCheck(Record):
    judges: dict[str, str] = Field(default_factory=dict)
    metrics: dict[str, dict[str, Estimate]] = Field(default_factory=dict)
    """By role, then figure: `metrics["groundedness"]["balanced_accuracy"]`."""
    raters: dict[str, dict[str, Estimate]] = Field(default_factory=dict)
    """By role, then rater: Cohen's κ with that rater."""
    calibration: Calibration | None = None
    judged: tuple[JudgedRationale, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def complete(self) -> bool:
        """False if a judge failed in a way that another try may mend."""
        judgements = (getattr(one, role) for one in self.judged for role in ROLES)
        return not any(judgement and judgement.transient for judgement in judgements)


class _Case(NamedTuple):
    image: str
    votes: Mapping[str, bool]
    judgement: Judgement

    @property
    def majority(self) -> bool | None:
        lead = 2 * sum(self.votes.values()) - len(self.votes)
        return lead > 0 if lead else None

    @property
    def is_scored(self) -> bool:
        return self.majority is not None and self.judgement.passed is not None

    def outcome(self, threshold: float | None = None) -> Outcome:
        score, passed = self.judgement.score or 0.0, bool(self.judgement.passed)
        verdict = passed if threshold is None else score >= threshold
        return Outcome(self.image, bool(self.majority), verdict)


def measure_judges(
    ratings: Ratings,
    judged: Mapping[Rationale, JudgedRationale],
    judges: Mapping[str, str],
    seed: int = 0,
) -> JudgeCheck:
    metrics: dict[str, dict[str, Estimate]] = {}
    raters: dict[str, dict[str, Estimate]] = {}
    warnings: list[str] = []
    calibration = None
    for role in ROLES:
        figures: dict[str, Estimate] = {}
        if cases := list(_cases(ratings, judged, role)):
            figures |= _against_labels(cases, seed)
            raters[role] = _against_each_rater(cases, seed)
            if ties := sum(case.majority is None for case in cases):
                warnings.append(f"{role}: the raters tie on {ties}, which have no majority label.")
            if cases[0].judgement.judge in _CALIBRATED_JUDGES:
                calibration = _calibrate([case for case in cases if case.is_scored], seed)
                if calibration is None:
                    warnings.append(
                        "No threshold was calibrated: each half of the images needs grounded and "
                        "ungrounded rationales."
                    )
        if pairs := list(_scored_pairs(ratings.preferences, judged, role)):
            figures |= _against_preferences(pairs, seed)
        if figures:
            metrics[role] = figures
        warnings += _gaps(role, [getattr(one, role) for one in judged.values()])
    sensitivities = [
        (_image_of(one.preferred), one.preferred_sensitivity, one.other_sensitivity)
        for one in ratings.preferences
    ]
    if any(first is not None or second is not None for _, first, second in sensitivities):
        metrics["sensitivity"] = _against_preferences(sensitivities, seed)
    return JudgeCheck(
        judges=dict(judges),
        metrics=metrics,
        raters=raters,
        calibration=calibration,
        judged=tuple(judged.values()),
        warnings=tuple(warnings),
    )


def _image_of(rationale: Rationale) -> str:
    return rationale.image or rationale.text


def _cases(
    ratings: Ratings, judged: Mapping[Rationale, JudgedRationale], role: Role
) -> Iterator[_Case]:
    for labelled in ratings.labels:
        votes = labelled.consistent if role == "consistency" else labelled.grounded
        if votes and (judgement := getattr(judged[labelled.rationale], role)):
            yield _Case(_image_of(labelled.rationale), votes, judgement)


def _against_labels(cases: Sequence[_Case], seed: int) -> dict[str, Estimate]:
    covered = [case for case in cases if case.judgement.passed is not None]
    with_judge = [(c.image, [*c.votes.values(), bool(c.judgement.passed)]) for c in covered]
    return {
        "coverage": share([(c.image, c.judgement.passed is not None) for c in cases], seed),
        **confusion_figures([case.outcome() for case in cases if case.is_scored], seed),
        "fleiss_kappa": fleiss_kappa(with_judge, seed),
        "fleiss_kappa_raters": fleiss_kappa(
            [(c.image, [*c.votes.values()]) for c in covered], seed
        ),
    }


def _against_each_rater(cases: Sequence[_Case], seed: int) -> dict[str, Estimate]:
    outcomes: dict[str, list[Outcome]] = {}
    for case in cases:
        if (verdict := case.judgement.passed) is not None:
            for rater, vote in case.votes.items():
                outcomes.setdefault(rater, []).append(Outcome(case.image, vote, verdict))
    return {
        rater: confusion_figures(outcomes[rater], seed)["cohen_kappa"] for rater in sorted(outcomes)
    }


def _calibrate(cases: Sequence[_Case], seed: int) -> Calibration | None:
    # Whole images go to one side, so that no held-out rationale has a twin among the others.
    images = sorted({case.image for case in cases})
    order = np.random.default_rng(seed).permutation(len(images))
    chosen = {images[index] for index in order[: len(images) // 2]}
    own = [case for case in cases if case.image in chosen]
    rest = [case for case in cases if case.image not in chosen]
    if any(len({case.majority for case in side}) < 2 for side in (own, rest)):
        return None
    scores = np.array([case.judgement.score for case in own])
    labels = np.array([case.majority for case in own])
    # Rounded down, so that 2/3 typed back as 0.666 still passes two claims of three.
    candidates = {math.floor(score * 1000) / 1000 for score in scores}

    def merit(threshold: float) -> tuple[float, float]:
        passed = scores >= threshold
        return round(passed[labels].mean() - passed[~labels].mean(), 12), threshold

    best = max(candidates, key=merit)
    return Calibration(
        threshold=best,
        chosen_on=len(own),
        held_out=confusion_figures([case.outcome(best) for case in rest], seed),
        held_out_before=confusion_figures([case.outcome() for case in rest], seed),
    )


def _scored_pairs(
    preferences: Sequence[Preference], judged: Mapping[Rationale, JudgedRationale], role: Role
) -> Iterator[tuple[str, float | None, float | None]]:
    for one in preferences:
        first, second = (getattr(judged[side], role) for side in (one.preferred, one.other))
        if first and second:
            yield _image_of(one.preferred), first.score, second.score


def _against_preferences(
    pairs: Sequence[tuple[str, float | None, float | None]], seed: int
) -> dict[str, Estimate]:
    """A tie counts as half, so a judge that cannot tell rationales apart gets 0.5."""
    leads = [(image, a - b) for image, a, b in pairs if a is not None and b is not None]
    return {
        "preference_coverage": share([(image, None not in both) for image, *both in pairs], seed),
        "preference_agreement": share(
            [(i, (lead > 0) + (lead == 0) / 2) for i, lead in leads], seed
        ),
        "preference_ties": share([(image, lead == 0) for image, lead in leads], seed),
    }


def _gaps(role: Role, judgements: Sequence[Judgement | None]) -> list[str]:
    reasons = [one.reason for one in judgements if one and one.passed is None]
    example = {reason.partition(":")[0]: reason for reason in reversed(reasons)}
    causes = Counter(reason.partition(":")[0] for reason in reasons)
    return [f"{role}: {n} not covered. {example[cause]}" for cause, n in causes.most_common()]
