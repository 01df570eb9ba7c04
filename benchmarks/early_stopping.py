"""How often early stopping gives another verdict than the full grid, and how much it saves.

    python benchmarks/early_stopping.py [--trials 1000]

A trial runs the gate's own sampling design and stopping rule on a simulated grid. The cells are
passed as arrays, since building 163,000 objects for each trial would take hours. A test holds
this path to the same answers as `compare(early_stop=True)`.

The candidate's logits stray from the baseline's by a standard deviation of 0.3 in each cell, by 1.0
if it is "distant", and not at all in the scenarios with rare changes. "Just" means within 1e-6 of
the limit, which is the hardest case.
"""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from vlmgauge.comparison.gate import Design, Terms, settled_verdict
from vlmgauge.comparison.rules import combine, limits
from vlmgauge.core.verdicts import Rule
from vlmgauge.metrics.formulas import Floats, Ints, calibration_error, ras

CONDITIONS = 95
TOLERANCE = 0.01
HAIR = 1e-6
SAMPLES_PER_GRID = 10
MOST_WRONG = 0.05
MOST_CELLS = 0.05


@dataclass(frozen=True)
class Scenario:
    name: str
    difference: float
    """The full grid's RAS, candidate minus baseline. The boundary is at -TOLERANCE."""
    jitter: float = 0.3
    """How far the candidate's logits stray from the baseline's, in each cell."""
    items: int = 849
    rare_share: float = 0.0
    rare_change: float = 0.0
    rare_place: Literal["anywhere", "items", "condition", "heavy items"] = "anywhere"
    uneven_weights: bool = False
    more_rules: bool = False
    """Add two rules, each as far from its own boundary as RAS is."""

    @property
    def is_clear(self) -> bool:
        return self.items == 849 and abs(self.difference + TOLERANCE) >= TOLERANCE - HAIR


JUST_PASSES, JUST_FAILS = -TOLERANCE + HAIR, -TOLERANCE - HAIR
SCENARIOS = (
    Scenario("Better", 0.01),
    Scenario("No change", 0.0),
    Scenario("Worse", -0.02),
    Scenario("Much worse", -0.04),
    Scenario("No change, uneven weights", 0.0, uneven_weights=True),
    Scenario("No change, distant checkpoint", 0.0, jitter=1.0),
    Scenario("Worse, distant checkpoint", -0.02, jitter=1.0),
    Scenario("Near the boundary, passes", -0.008),
    Scenario("Near the boundary, fails", -0.012),
    Scenario("Just passes", JUST_PASSES),
    Scenario("Just fails", JUST_FAILS),
    Scenario("Just passes, distant checkpoint", JUST_PASSES, jitter=1.0),
    Scenario("Just fails, distant checkpoint", JUST_FAILS, jitter=1.0),
    Scenario("Just passes three rules at once", JUST_PASSES, more_rules=True),
    Scenario("Just fails: 0.5% of cells drop by 2", JUST_FAILS, 0.0, 849, 0.005, -2.0),
    Scenario("Just fails: 0.2% of cells drop by 2", JUST_FAILS, 0.0, 849, 0.002, -2.0),
    Scenario("Just fails: 0.35% of cells drop by 2.8", JUST_FAILS, 0.0, 849, 0.0035, -2.8),
    Scenario("Just fails: 1% of cells drop by 1", JUST_FAILS, 0.0, 849, 0.01, -1.0),
    Scenario("Just fails: 4 items drop by 2", JUST_FAILS, 0.0, 849, 0.005, -2.0, "items"),
    Scenario("Just fails: one condition drops by 1", JUST_FAILS, 0.0, 849, 0.01, -1.0, "condition"),
    Scenario(
        "Just fails: rare drops on heavy items",
        *(JUST_FAILS, 0.0, 849, 0.002, -2.0, "heavy items"),
        uneven_weights=True,
    ),
    Scenario("Just passes: 0.5% of cells gain 1", JUST_PASSES, 0.0, 849, 0.005, 1.0),
    Scenario("20 items, no change", 0.0, items=20),
    Scenario("20 items, just passes", JUST_PASSES, items=20),
    Scenario("20 items, just fails", JUST_FAILS, items=20),
    Scenario("20 items, just fails: 0.5% drop by 2", JUST_FAILS, 0.0, 20, 0.005, -2.0),
)


class Guarded(NamedTuple):
    """A rule, and each side's terms for the whole grid, as items × conditions."""

    rule: Rule
    baseline: Terms
    candidate: Terms

    @property
    def difference(self) -> float:
        return mean(self.candidate) - mean(self.baseline)


def mean(terms: Terms) -> float:
    return float(terms.total.sum() / terms.weight.sum())


class Result(NamedTuple):
    wrong: Floats
    share_of_cells: Floats


def score(logits: Floats) -> tuple[Floats, Floats]:
    """Each cell's correctness, and each corrupted cell's RAS. Gold is first, and so is clean."""
    probs = np.exp(logits - logits.max(axis=0))
    probs /= probs.sum(axis=0)
    right = (probs.argmax(axis=0) == 0).astype(float)
    uncertainty = -(probs * np.log(probs)).sum(axis=0) / np.log(len(probs))
    error = calibration_error(right, probs.max(axis=0))
    return right, ras(uncertainty[:, 1:] - uncertainty[:, :1], error[:, 1:] - error[:, :1])


def rare_cells(scenario: Scenario, weights: Floats, random: np.random.Generator) -> Floats:
    rare = np.zeros((scenario.items, CONDITIONS))
    count = round(scenario.rare_share * rare.size)
    if scenario.rare_place == "items":
        rare[: count // CONDITIONS] = 1
    elif scenario.rare_place == "condition":
        rare[:, 0] = 1
    elif scenario.rare_place == "heavy items":
        heavy = np.argsort(-weights)[: scenario.items // 10]
        rare[random.choice(heavy, count), random.integers(CONDITIONS, size=count)] = 1
    else:
        rare.flat[random.choice(rare.size, count, replace=False)] = 1
    return rare


def simulate_grid(scenario: Scenario, random: np.random.Generator) -> tuple[Floats, list[Guarded]]:
    shape = (4, scenario.items, 1 + CONDITIONS)
    severity = np.concatenate([[0], np.tile(np.arange(1, 6), CONDITIONS // 5)])
    logits = 1.5 * random.normal(size=(*shape[:2], 1)) + 0.25 * severity * random.normal(size=shape)
    logits[0] += 2.0 - 0.2 * severity
    other = logits + scenario.jitter * random.normal(size=shape)
    if scenario.more_rules:
        other[0, :, 1:] -= 0.3
    (right, before), (other_right, after) = score(logits), score(other)

    weights = np.ones(scenario.items)
    if scenario.uneven_weights:
        weights = random.uniform(0.05, 0.75, scenario.items)
    weight = np.repeat(weights[:, None], CONDITIONS, axis=1)
    after = after + scenario.rare_change * rare_cells(scenario, weights, random)
    # A shift of every cell puts the full grid exactly where the scenario wants it.
    after += scenario.difference - np.average(after - before, weights=weight)

    def terms(values: Floats, chosen: Floats | float = 1.0) -> Terms:
        return Terms(values * weight * chosen, weight * chosen)

    guarded = [Guarded(Rule(metric="ras", max_drop=TOLERANCE), terms(before), terms(after))]
    if scenario.more_rules:
        for metric, *sides in (
            ("corrupted_accuracy", terms(right[:, 1:]), terms(other_right[:, 1:])),
            ("ras_destructive", terms(before, right[:, :1]), terms(after, other_right[:, :1])),
        ):
            drop = -Guarded(Rule(metric=metric), *sides).difference
            slack = scenario.difference + TOLERANCE
            guarded.append(Guarded(Rule(metric=metric, max_drop=drop + slack), *sides))
    return weights, guarded


def full_verdict(guarded: Sequence[Guarded]) -> str:
    return combine(
        "pass" if limit.slack(value) >= 0 else "fail"
        for each in guarded
        for limit in limits(each.rule)
        for value in [each.difference if limit.on_difference else mean(each.candidate)]
    )


def sample(terms: Terms, cells: Ints) -> Terms:
    return Terms(terms.total.take(cells), terms.weight.take(cells))


def run_gate(weights: Floats, guarded: Sequence[Guarded], seed: int) -> tuple[str, int]:
    """The gate's verdict, and the rounds that it took."""
    conditions = guarded[0].baseline.total.shape[1]
    design = Design(weights, conditions, seed)
    for rounds in design.looks:
        drawn = design.condition_of[:, :rounds] + conditions * np.arange(len(weights))[:, None]
        verdict = settled_verdict(
            design.judge(rule, sample(baseline, drawn), sample(candidate, drawn), len(guarded))
            for rule, baseline, candidate in guarded
        )
        if verdict is not None:
            return verdict, rounds
    return full_verdict(guarded), conditions


def run_scenario(scenario: Scenario, trials: int, seed: int) -> Result:
    random = np.random.default_rng(seed)
    result = Result(np.zeros(trials), np.zeros(trials))
    for trial in range(trials):
        if trial % SAMPLES_PER_GRID == 0:
            weights, guarded = simulate_grid(scenario, random)
            truth = full_verdict(guarded)
        verdict, rounds = run_gate(weights, guarded, int(random.integers(2**32)))
        result.wrong[trial] = verdict != truth
        result.share_of_cells[trial] = (1 + rounds) / (1 + CONDITIONS)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000, help="for each scenario")
    trials = parser.parse_args().trials
    print("| Scenario | RAS difference | Wrong verdicts | Median cells | Mean cells |")
    print("| --- | --- | --- | --- | --- |")
    wrong, clear, missed = [], [], []
    for seed, scenario in enumerate(SCENARIOS):
        result = run_scenario(scenario, trials, seed)
        wrong.append(result.wrong)
        clear += [result.share_of_cells] * scenario.is_clear
        if result.wrong.mean() > MOST_WRONG:
            missed.append(f"wrong verdicts in {scenario.name!r}")
        print(
            f"| {scenario.name} | {scenario.difference:+.3f} | {result.wrong.mean():.1%} "
            f"| {np.median(result.share_of_cells):.1%} | {result.share_of_cells.mean():.1%} |",
            flush=True,
        )
    print(f"\nWrong in all {np.size(wrong):,} trials: {np.mean(wrong):.2%}.")
    print(f"Median cells, 0.01 or more from the boundary: {np.median(clear):.1%}.")
    print(f"CPU time: {time.process_time():.0f} s.")
    if np.median(clear) > MOST_CELLS:
        missed.append("the share of cells in clear cases")
    if missed:
        sys.exit(f"Over the limit: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
