"""How much each cell did to the figures that went wrong. A report shows the worst first."""

from typing import NamedTuple

import numpy as np

from vlmgauge.comparison.rules import limits
from vlmgauge.core.verdicts import Rule, RuleOutcome
from vlmgauge.metrics import METRICS
from vlmgauge.metrics.formulas import Floats, Mask, where
from vlmgauge.metrics.registry import metric_named
from vlmgauge.metrics.scores import Scores, Slice
from vlmgauge.report.subject import Subject, turns_on_change


def general_harm(subject: Subject) -> Floats:
    before, after = subject.sides[0].scores, subject.main.scores
    confidence = after.table.column("confidence")
    harm: Floats
    if subject.paired and subject.is_unlabelled:
        moved = np.nan_to_num(confidence - before.table.column("confidence"))
        harm = np.abs(moved) + (before.table.column("pick") != after.table.column("pick"))
    elif subject.paired:
        lost = np.nan_to_num(_gold_probability(before) - _gold_probability(after))
        harm = lost + 2 * (before.score - after.score)
    elif subject.corrupted and subject.is_unlabelled:
        harm = after.flipped + np.abs(np.nan_to_num(after.confidence_shift))
    elif subject.corrupted:
        harm = -np.where(np.isnan(after.ras), after.accuracy_shift, after.ras)
    elif subject.is_unlabelled:
        harm = 1 - confidence
    else:
        harm = np.where(after.right == 0, np.nan_to_num(confidence, nan=1), np.nan)
    return harm


def _gold_probability(scores: Scores) -> Floats:
    return np.where(scores.has_probs, np.exp(-scores.table.column("nll")), np.nan)


def failed_checks(scores: Scores) -> Floats:
    """How many of the checks on its answer and its rationale each cell fails."""
    table = scores.table
    # A slice by condition takes in the corrupted cells too.
    sensitivity = np.full(len(table), np.nan)
    for part in (scores.everything(), *scores.slices(["severity"])):
        sensitivity[part.rows] = METRICS["sensitivity"].terms(part)[0]
    checks = (scores.right == 0, table.column("consistent") == 0, table.column("grounded") == 0)
    failed: Floats = np.sum([*checks, sensitivity <= 0], axis=0, dtype=np.float64)
    return failed


class Blame(NamedTuple):
    """What each cell did to a rule."""

    harm: Floats
    """Above 0 for a cell that counts against the rule, and NaN for one that it does not cover."""
    earlier: Floats | None
    """For a floor or a ceiling, the baseline's harm. None where the rule limits the change."""
    by_answers: bool
    """The rule's figure has no value in a cell, so right and wrong answers stand in for it."""


def blame(subject: Subject, outcome: RuleOutcome) -> Blame | None:
    """None for a limit on the change, if the baseline's cells are not at hand."""
    rule = outcome.rule
    metric, part = metric_named(rule.metric), subject.main.scores.select(rule.slice)
    by_answers = metric.values is None

    def values(scores: Scores) -> Floats:
        own, column = part.of(scores), np.full(len(scores.table), np.nan)
        if by_answers:
            column[part.rows] = where(_covered(own, metric.cells), own["right"])
        else:
            column[part.rows] = metric.terms(own)[0]
        return column

    before, after = values(subject.sides[0].scores), values(subject.main.scores)
    if turns_on_change(outcome):
        sign = 1 if by_answers or metric.worse == "lower" else -1
        return Blame(sign * (before - after), None, by_answers) if subject.paired else None
    if by_answers:
        return Blame(1 - after, 1 - before, by_answers)
    return Blame(_excess(rule, outcome, after), _excess(rule, outcome, before), by_answers)


def _covered(part: Slice, cells: str) -> Mask:
    if cells == "all" or part.by_condition:
        return np.ones_like(part.clean)
    return part.clean if cells == "clean" else ~part.clean


def _excess(rule: Rule, outcome: RuleOutcome, values: Floats) -> Floats:
    """How far each value is beyond the floor or the ceiling, whichever the figure is nearer."""
    figure = outcome.candidate.value or 0
    bounds = [limit for limit in limits(rule) if not limit.on_difference]
    if not bounds:
        return np.full(len(values), np.nan)
    limit = min(bounds, key=lambda one: one.slack(figure))
    return limit.sign * (limit.threshold - values)
