"""The gate that stops early: it asks for cells in batches until the verdict is settled.

The only randomness is the choice of cells, so nothing is assumed of how they hang together.
Each item's conditions are a simple random sample, which makes the items strata. A condition that an
item lacks is drawn like any other, and gives a cell of no weight.

1. Every clean and blank cell is evaluated, so rules on those are exact.
2. Each round gives every item one more condition, in all its rotations. Latin squares balance the
   conditions within a round.
3. The gate looks after 2, 3, 4, 6, 8, 12… rounds. A rule can be settled once 1,000 sampled pairs of
   item and condition count towards it.
4. A look tests each rule's distance from its limit against the sampling error. The first two looks
   take a risk of 1% each, and the rest share 1%. The risk of a wrong fail is split among the rules.
5. The variance has a floor, as if five of the largest drops had been missed on the heaviest item.

One settled failure stops the gate. A pass needs every rule settled, and the option mass too. A
failed cell stops it at once, as incomplete. Unless `--within-noise` is `fail`, a drop stops it only
if the sample puts it beyond noise at 0.1%.

`compare --early-stop` replays these steps, with the same result for the same seed. Runs with failed
cells or holes in the grid are compared in full instead, and so are those of a stopped gate whose
items have different variants.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from vlmgauge.comparison.paired import SIDES, Paired, needs_corrupted_cells
from vlmgauge.comparison.pairing import Pairing
from vlmgauge.comparison.policy import check_policy
from vlmgauge.comparison.rules import combine, limits
from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import BLANK, CLEAN, Condition
from vlmgauge.core.errors import InputError, StateError
from vlmgauge.core.verdicts import CellsUsed, Comparison, Policy, Rule, Verdict
from vlmgauge.metrics.cautions import LOW_MASS, low_masses
from vlmgauge.metrics.checks import describe
from vlmgauge.metrics.formulas import Floats, Ints
from vlmgauge.metrics.intervals import check_seed
from vlmgauge.metrics.registry import METRICS
from vlmgauge.metrics.scores import Scores, Slice

MIN_CELLS = 1000
# Of the 5%, most goes to the first looks, where it saves most. The 2% that is not spent is room
# for the error of the normal approximation.
_FIRST_LOOKS_RISK = (0.01, 0.01)
_LATER_LOOKS_RISK = 0.01
# A sample can miss rare large drops, and then also understates its own variance. Adding the
# variance of this many keeps the bound near the exact Poisson one.
_UNSEEN_DROPS = 5
# Where only a drop beyond noise may fail, a sample must show one so clearly that the full grid
# will show it too.
_CLEAR_DROP = 0.001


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


_ENOUGH_MASS = Rule(metric="option_mass", floor=LOW_MASS)


class GridItem(NamedTuple):
    id: str
    rotations: int = 1
    """The item's cells under one condition: one for each option order and prompting mode."""
    weight: float = 1.0
    category: str | None = None
    cluster: str | None = None
    lacks: frozenset[Condition] = frozenset()
    """The conditions under which it has no cell: the variants that only other items have."""


class SequentialGate:
    """Call `next_batch`, evaluate it on both sides, and `observe` it, until the batch is empty.

    The batches depend only on the grid, the seed and the cells observed, so a gate is resumed by
    replaying it. A failed or missing cell ends it at once, since no pass is possible after that.
    """

    def __init__(
        self,
        items: Sequence[GridItem],
        conditions: Sequence[Condition],
        policy: Policy | None = None,
        seed: int = 0,
        *,
        judges: Collection[str] = (),
    ) -> None:
        self._items = sorted(items, key=lambda item: item.id)
        self._conditions = sorted(set(conditions) - {CLEAN, BLANK})
        self._unsampled = [CLEAN, *{BLANK} & set(conditions)]
        self._item_number = {item.id: number for number, item in enumerate(self._items)}
        if not items or len(self._item_number) < len(items):
            raise InputError("A gate needs at least one item, and each item only once.")
        if policy is not None:
            categories = {item.category for item in items}
            check_policy(policy, conditions=conditions, categories=categories)
        self._policy, self._seed = policy, seed
        self._design = Design([item.weight for item in self._items], len(self._conditions), seed)
        self._cells_after = self._count_cells()
        # Where items have few variants, a look may bring no cell, or leave none for later.
        last = len(self._conditions)
        looks = {self._cells_after[rounds]: rounds for rounds in (*self._design.looks, last)}
        self._ends = list(looks.values())
        self._pairing = Pairing(SIDES, judges)
        self._rounds = self._asked = 0
        self._settled: list[Verdict | None] | None = None

    def _count_cells(self) -> list[int]:
        """How many cells each side has after 0, 1, 2… rounds."""
        views = np.array([item.rotations for item in self._items])
        has = np.ones(self._design.condition_of.shape, bool)
        for number, item in enumerate(self._items):
            if item.lacks:
                has[number] = [condition not in item.lacks for condition in self._conditions]
        by_round = views @ np.take_along_axis(has, self._design.condition_of, axis=1)
        counts: list[int] = np.cumsum([views.sum() * len(self._unsampled), *by_round]).tolist()
        return counts

    def next_batch(self) -> list[tuple[str, Condition]]:
        """Item ids and conditions to evaluate on both sides, in every rotation.

        Every prefix is a fair sample. The batch stays the same until it is observed.
        """
        if not self._ends:
            return []
        order = self._design.item_order.tolist()
        items = [self._items[number] for number in order]
        drawn = self._design.condition_of[order, self._rounds : self._ends[0]].T.tolist()
        rounds = [[[self._conditions[number]] for number in round_] for round_ in drawn]
        if not self._asked:
            # An item's clean and blank cells go just before its first corrupted one.
            first = rounds[0] if rounds else [[]] * len(items)
            rounds[:1] = [[[*self._unsampled, *corrupted] for corrupted in first]]
        return [
            (item.id, condition)
            for round_ in rounds
            for item, conditions in zip(items, round_, strict=True)
            for condition in conditions
            if condition not in item.lacks
        ]

    def observe(self, baseline_cells: Iterable[Cell], candidate_cells: Iterable[Cell]) -> None:
        """Take the cells of the current batch, failed ones included, in any order."""
        batch = set(self.next_batch())
        if not batch:
            raise StateError("The gate has finished, and takes no more cells.")
        sides = list(baseline_cells), list(candidate_cells)
        for cell in (*sides[0], *sides[1]):
            if (cell.item, cell.condition) not in batch:
                raise InputError(f"The gate did not ask for {describe(cell)}.")
        self._pairing.add(*sides)
        self._rounds = self._ends.pop(0)
        self._asked = self._cells_after[self._rounds]
        if self._pairing.seen > self._asked:
            raise InputError("The gate was given more rotations than its items have.")
        if self._gaps() or (self._ends and self._look()):
            self._ends = []

    def comparison(self) -> Comparison:
        """The result so far. It is incomplete, and no pass, until the last batch is observed."""
        paired = self._paired()
        planned = self._cells_after[-1]
        gaps = self._gaps() + ["The gate has not finished."] * bool(self._ends)
        settled = self._settled
        if settled is None and self._asked < planned:
            settled = [None] * len(paired.rules)
        return paired.comparison(CellsUsed(planned=planned, used=self._pairing.used), gaps, settled)

    def _gaps(self) -> list[str]:
        return list(self._pairing.gaps(self._asked))

    def _paired(self) -> Paired:
        share = self._rounds / len(self._conditions) if self._rounds else 1.0
        return Paired(self._pairing, self._policy, self._seed, share)

    def _look(self) -> bool:
        paired = self._paired()
        parts = [(rule, paired.baseline.select(rule.slice)) for rule in paired.rules]
        rivals = sum(
            len(list(limits(rule)))
            for rule, part in parts
            if can_estimate(rule) and needs_corrupted_cells(rule.metric, part)
        )
        verdicts = [self._judge(paired, rule, part, rivals) for rule, part in parts]
        verdict = settled_verdict(verdicts)
        if verdict is None or (verdict == "pass" and not self._mass_is_settled(paired)):
            return False
        self._settled = verdicts
        return True

    def _judge(self, paired: Paired, rule: Rule, part: Slice, rivals: int) -> Verdict | None:
        if not needs_corrupted_cells(rule.metric, part):
            return paired.outcome(rule).verdict
        if not can_estimate(rule):
            return None
        before, after = self._terms(rule, part), self._terms(rule, part.of(paired.candidate))
        verdict = self._design.judge(rule, before, after, rivals)
        may_be_excused = rule.max_drop is not None and paired.within_noise != "fail"
        if verdict == "fail" and may_be_excused:
            is_broken = paired.outcome(rule).within_noise is False
            return "fail" if is_broken and paired.noise(rule).p_value < _CLEAR_DROP else None
        if METRICS[rule.metric].cells == "all" and not part.by_condition:
            # Its mean is over clean cells too, so both kinds must be on one side of the limit.
            clean = part.where(part.clean)
            return verdict if paired.outcome(rule, clean).verdict == verdict else None
        return verdict

    def _mass_is_settled(self, paired: Paired) -> bool:
        """Low option mass blocks a pass, so the full grid's must be known to be high, or low."""
        return all(
            np.isnan(scores.table.column("option_mass")).all() or self._clear_mass(scores)
            for scores in (paired.baseline, paired.candidate)
        )

    def _clear_mass(self, scores: Scores) -> bool:
        if any(kind.startswith("clean") for kind in low_masses(scores)):
            return True  # Every clean cell is known, so no further cell can lift the block.
        terms = self._terms(_ENOUGH_MASS, scores.everything())
        return self._design.judge(_ENOUGH_MASS, terms, terms, len(SIDES)) is not None

    def _terms(self, rule: Rule, part: Slice) -> Terms:
        values, weight = METRICS[rule.metric].terms(part)
        chosen = ~np.isnan(values) & ~part.clean
        scores, table = part.scores, part.scores.table
        numbers = {condition: number for number, condition in enumerate(self._conditions)}
        item = np.array([self._item_number[view.item] for view in table.views])[scores.view]
        condition = np.array([numbers.get(c, 0) for c in table.conditions])[scores.condition]
        round_ = np.argsort(self._design.condition_of, axis=1)[item, condition]
        places = (item * self._rounds + round_)[part.rows][chosen]
        shape = (len(self._items), self._rounds)
        return Terms(
            *(
                np.bincount(places, terms[chosen], shape[0] * shape[1]).reshape(shape).astype(float)
                for terms in (values * weight, weight)
            )
        )
