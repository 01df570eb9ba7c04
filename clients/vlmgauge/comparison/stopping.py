"""Which cells to sample, and when a sample settles what the full grid would say.

The only randomness is the choice of cells, so nothing is assumed of how they hang together.
Each item's conditions are a simple random sample, which makes the items strata.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from vlmgauge.comparison.rules import combine, limits
from vlmgauge.core.verdicts import Rule, Verdict
from vlmgauge.metrics.formulas import Floats, Ints
from vlmgauge.metrics.intervals import check_seed
from vlmgauge.metrics.registry import METRICS

MIN_CELLS = 1000
# Of the 5%, most goes to the first looks, where it saves most. The 2% that is not spent is room
# for the error of the normal approximation.
_FIRST_LOOKS_RISK = (0.01, 0.01)
_LATER_LOOKS_RISK = 0.01
# A sample can miss rare large drops, and then also understates its own variance. Adding the
# variance of this many keeps the bound near the exact Poisson one.
_UNSEEN_DROPS = 5


class Terms(NamedTuple):
    """A mean's Σ wx and Σ w on one side, as items × rounds, each summed over the rotations."""

    total: Floats
    weight: Floats


def can_estimate(rule: Rule) -> bool:
    metric = METRICS[rule.metric]
    return metric.is_mean and not rule.significance and all(map(math.isfinite, metric.bounds))


def settled_verdict(verdicts: Iterable[Verdict | None]) -> Verdict | None:
    """The policy's verdict, or None while a rule that is still open could change it."""
    found = list(verdicts)
    if None in found and "fail" not in found:
        return None
    return combine(verdict for verdict in found if verdict is not None)


class Design:
    """The order in which a grid is sampled, and the risk that each look may take."""

    def __init__(self, weights: Sequence[float] | Floats, conditions: int, seed: int) -> None:
        check_seed(seed)
        random = np.random.default_rng(seed)
        items = len(weights)
        self._conditions = conditions
        self._heaviest = max(weights, default=0.0)
        self.item_order: Ints = random.permutation(items)
        self.condition_of: Ints = np.empty((items, conditions), np.int32)
        """Items × rounds. Each block of items gets its own Latin square, to balance each round."""
        for start in range(0, items if conditions else 0, conditions or 1):
            block = self.item_order[start : start + conditions]
            rows, columns, symbols = (random.permutation(conditions) for _ in range(3))
            self.condition_of[block] = symbols[(rows[: len(block), None] + columns) % conditions]
        steps = (n << power for power in range(conditions.bit_length()) for n in (2, 3))
        self.looks = [r for r in steps if r < conditions and r * items >= MIN_CELLS]
        """The numbers of rounds after which the gate may stop."""

    def judge(self, rule: Rule, baseline: Terms, candidate: Terms, rivals: int) -> Verdict | None:
        """The rule's verdict on the full grid, or None if this sample does not settle it.

        A wrong pass needs the broken rule to be misjudged, but any rule can give a wrong fail.
        So only failing shares its risk among the `rivals`, the limits that are being estimated.
        """
        rounds = candidate.total.shape[1]
        risk = self._risk(self.looks.index(rounds))
        large_drop = max(map(abs, METRICS[rule.metric].bounds))
        verdicts: list[Verdict | None] = []
        for limit in limits(rule):
            sides = (candidate, baseline) if limit.on_difference else (candidate,)
            if min(np.count_nonzero(side.weight) for side in sides) < MIN_CELLS:
                verdicts.append(None)
                continue
            value, influence = _mean(candidate)
            if limit.on_difference:
                baseline_value, baseline_influence = _mean(baseline)
                value, influence = value - baseline_value, influence - baseline_influence
            variance = rounds * influence.var(axis=1, ddof=1).sum()
            unseen = large_drop * self._heaviest / min(side.weight.sum() for side in sides)
            variance += _UNSEEN_DROPS * max(unseen, np.abs(influence).max()) ** 2
            error = math.sqrt((1 - rounds / self._conditions) * variance)
            chance_of_fail = NormalDist().cdf(-limit.slack(value) / error)
            passes, fails = chance_of_fail < risk, 1 - chance_of_fail < risk / rivals
            verdicts.append("pass" if passes else "fail" if fails else None)
        return settled_verdict(verdicts)

    def _risk(self, look: int) -> float:
        if look < len(_FIRST_LOOKS_RISK):
            return _FIRST_LOOKS_RISK[look]
        return _LATER_LOOKS_RISK / (len(self.looks) - len(_FIRST_LOOKS_RISK))


def _mean(terms: Terms) -> tuple[float, Floats]:
    """The mean, and how far each sampled cell pulls it."""
    weight = terms.weight.sum()
    value = float(terms.total.sum() / weight)
    return value, (terms.total - value * terms.weight) / weight
