from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import early_stopping as simulation
from tests.metrics.synthetic import FULL_GRID, make_run, reference_ras
from vlmgauge.comparison import GridItem, SequentialGate, compare
from vlmgauge.comparison.gate import Terms
from vlmgauge.core.conditions import CLEAN
from vlmgauge.core.errors import InputError, StateError
from vlmgauge.core.summary import CellCounts
from vlmgauge.core.verdicts import Policy, Rule
from vlmgauge.predictions import Predictions

ITEMS, GRID = 250, FULL_GRID[:10]
GRID_ITEMS = [GridItem(f"q{n}", category=f"c{n % 3}") for n in range(ITEMS)]
BASELINE, CANDIDATE = make_run(ITEMS, GRID), make_run(ITEMS, GRID, jitter=0.1)
LOOSE = Rule(metric="ras", max_drop=0.05)


def drive(gate, *runs):
    """Run a gate to its end, as the evaluator does. Returns the cells that each side gave."""
    given = [[] for _ in runs]
    while batch := set(gate.next_batch()):
        sides = [[c for c in run.cells if (c.item, c.condition) in batch] for run in runs]
        gate.observe(*sides)
        for kept, side in zip(given, sides, strict=True):
            kept.extend(side)
    return given


def replay(*rules, candidate=CANDIDATE, seed=0):
    return compare(BASELINE, candidate, Policy(rules=rules), early_stop=True, seed=seed)


def test_rounds_cover_every_item_and_balance_the_conditions():
    items = [GridItem(f"q{n}") for n in range(849)]
    batch = SequentialGate(items, FULL_GRID, None, 3).next_batch()
    assert batch == SequentialGate(items[::-1], FULL_GRID[::-1], None, 3).next_batch()
    assert batch != SequentialGate(items, FULL_GRID, None, 4).next_batch()
    assert len(set(batch)) == len(batch) == 3 * 849
    assert all(batch[n] == (batch[n + 1][0], CLEAN) for n in range(0, 2 * 849, 2))
    corrupted = [cell for cell in batch if cell[1] != CLEAN]
    for round_ in corrupted[:849], corrupted[849:]:
        assert len({item for item, _ in round_}) == 849
        assert set(Counter(condition for _, condition in round_).values()) == {8, 9}
    assert {condition for _, condition in corrupted[:95]} == set(FULL_GRID)


def test_a_live_gate_equals_its_replay_and_the_replay_of_its_own_cells():
    policy = Policy(rules=(LOOSE,))
    gate = SequentialGate(GRID_ITEMS, GRID, policy, 5)
    assert gate.comparison().exit_code == 4
    sampled = drive(gate, BASELINE, CANDIDATE)
    live = gate.comparison()
    assert (live.verdict, live.estimated, live.incomplete) == ("pass", True, False)
    assert (live.cells.planned, live.cells.used) == (2750, ITEMS + 1000)
    assert "corrupted_ece" not in live.metrics
    assert live == replay(LOOSE, seed=5)
    stopped = [Predictions(c, counts=CellCounts(planned=2750, computed=len(c))) for c in sampled]
    assert live == compare(*stopped, policy, early_stop=True, seed=5)
    assert compare(*stopped, policy).exit_code == 4
    assert compare(*stopped, policy, early_stop=True, seed=6).exit_code == 4
    with pytest.raises(StateError):
        gate.observe([], [])


@pytest.mark.parametrize(
    "rule",
    [
        Rule(metric="corrupted_ece", max_drop=0.5),
        Rule(metric="ras", max_drop=0.5, significance=True),
        Rule(metric="ras", slice="category=c1", max_drop=0.5),
        Rule(metric="ras", slice=f"condition={GRID[0]}", max_drop=0.5),
    ],
)
def test_what_a_sample_cannot_settle_runs_in_full(rule):
    result = replay(LOOSE, rule)
    assert result == compare(BASELINE, CANDIDATE, Policy(rules=(LOOSE, rule)))
    assert (result.verdict, result.estimated, result.cells.used) == ("pass", False, 2750)


@pytest.mark.parametrize("metric", ["clean_accuracy", "corrupted_accuracy", "option_mass"])
def test_one_settled_failure_is_enough(metric):
    result = replay(Rule(metric=metric, floor=1), Rule(metric="corrupted_ece", max_drop=0.5))
    assert [outcome.verdict for outcome in result.rules] == ["fail", "inconclusive"]
    assert (result.verdict, result.cells.used) == ("fail", ITEMS + 1000)


@pytest.mark.parametrize(
    ("clean", "corrupted", "used"),
    [
        (0.1, 0.1, ITEMS + 1000),
        (1e-9, 0.99, ITEMS + 1000),
        (0.99, 0.44, ITEMS + 1000),
        (0.99, 0.4999, 2750),
    ],
)
def test_low_option_mass_blocks_an_early_pass(clean, corrupted, used):
    cells = [replace(c, option_mass=corrupted if c.corruption else clean) for c in CANDIDATE.cells]
    result = replay(LOOSE, candidate=Predictions(cells))
    assert (result.verdict, result.cells.used) == ("inconclusive", used)
    full = compare(BASELINE, Predictions(cells), Policy(rules=(LOOSE,)))
    assert result.blockers == full.blockers


@pytest.mark.parametrize(
    ("weightless", "where", "verdict", "stops"),
    [
        ({"c0"}, "", "pass", True),
        ({"c0"}, "category=c0", "inconclusive", False),
        ({"c0", "c1", "c2"}, "", "inconclusive", False),
    ],
)
def test_items_of_weight_0(weightless, where, verdict, stops):
    runs = [
        Predictions([replace(c, weight=float(c.category not in weightless)) for c in run.cells])
        for run in (BASELINE, CANDIDATE)
    ]
    policy = Policy(rules=(Rule(metric="ras", slice=where, max_drop=0.05),))
    result = compare(*runs, policy, early_stop=True)
    assert (result.verdict, result.estimated) == (verdict, stops)
    assert compare(*runs, policy).verdict == verdict


def test_a_failed_cell_never_passes_whether_it_is_sampled_or_not():
    gate = SequentialGate(GRID_ITEMS, GRID, Policy(rules=(LOOSE,)))
    batch = set(gate.next_batch())
    for sampled in (False, True):
        cells = list(CANDIDATE.cells)
        place = [(c.item, c.condition) in batch for c in cells].index(sampled)
        cells[place] = replace(cells[place], probs=(), error="boom")
        assert replay(LOOSE, candidate=Predictions(cells)).exit_code == 4
    drive(gate, BASELINE, Predictions(cells))
    assert (gate.comparison().verdict, gate.comparison().exit_code) == ("inconclusive", 4)


def test_rotations_go_together_and_clean_grids_take_one_batch():
    def rotated(run):
        return Predictions(
            [*run.cells, *(replace(c, rotation=1) for c in run.cells if c.item < "q2")]
        )

    policy = Policy(rules=(LOOSE,))
    result = compare(rotated(BASELINE), rotated(CANDIDATE), policy, early_stop=True)
    assert result.cells.used == 5 * (ITEMS + sum(item.id < "q2" for item in GRID_ITEMS))
    assert result.metrics["ras"].value == pytest.approx(replay(LOOSE).metrics["ras"].value)
    clean = make_run(5, [])
    assert compare(clean, clean, early_stop=True) == compare(clean, clean)


def test_cells_that_were_not_asked_for_are_refused():
    with pytest.raises(InputError, match="did not ask"):
        SequentialGate(GRID_ITEMS, GRID).observe(BASELINE.cells, CANDIDATE.cells)


def test_the_simulation_stops_where_the_product_does():
    def terms(run):
        cells = {(cell.item, cell.condition): cell for cell in run.cells}
        ras = np.array(
            [
                [
                    reference_ras(clean.probs, cells[item, condition].probs, clean.answer)
                    for condition in sorted(GRID)
                ]
                for item in sorted(item.id for item in GRID_ITEMS)
                if (clean := cells[item, CLEAN])
            ]
        )
        return Terms(ras, np.ones_like(ras))

    sides = terms(BASELINE), terms(CANDIDATE)
    stops = set()
    for seed, slack in enumerate([-0.03, -0.014, -0.008, 0.001, 0.008, 0.014, 0.03]):
        rule = Rule(metric="ras", floor=float(sides[1].total.mean()) - slack)
        verdict, rounds = simulation.run_gate(
            np.ones(ITEMS), [simulation.Guarded(rule, *sides)], seed
        )
        result = replay(rule, seed=seed)
        assert (result.verdict, result.cells.used) == (verdict, ITEMS * (1 + rounds))
        stops.add(rounds)
    assert len(stops) >= 3


@pytest.mark.parametrize(
    "name",
    [
        "No change",
        "Worse",
        "Just passes",
        "Just fails: 0.5% of cells drop by 2",
        "20 items, just fails",
    ],
)
def test_wrong_verdicts_are_rare_and_clear_cases_cheap(name):
    (scenario,) = (scenario for scenario in simulation.SCENARIOS if scenario.name == name)
    result = simulation.run_scenario(scenario, trials=30 if scenario.is_clear else 150, seed=0)
    assert result.wrong.mean() <= 0.05
    assert not scenario.is_clear or np.median(result.share_of_cells) <= 0.05
