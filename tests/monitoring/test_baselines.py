"""Which run the drift of a series is measured from."""

import sqlite3
from contextlib import closing

import pytest

from tests.monitoring.turns import take_turn
from tests.release import homes
from tests.stack.fake_model import write_checkpoint
from vlmgauge import Policy, Rule
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex

pytestmark = pytest.mark.parametrize("database_url", [None])

GRID = {"corruptions": "brightness", "severities": [1]}


@pytest.fixture
def good(tmp_path):
    return write_checkpoint(tmp_path / "good", skill=8)


@pytest.fixture
def poor(tmp_path):
    return write_checkpoint(tmp_path / "poor", skill=-8)


def test_a_failed_gate_is_no_baseline_unless_pinned(stack, scraper, good, poor, questions):
    client, gauge = stack.client, scraper(stack)
    shipped = client.run(good, questions, line="shipped", **GRID)
    gate = client.wait(client.create_gate(shipped.id, poor, questions, line="main", **GRID).id)
    assert (gate.state, gate.comparison.verdict) == ("succeeded", "fail")

    def main():
        names = ("has_baseline", "clean_accuracy_baseline", "clean_accuracy_drift")
        return [gauge(name, line="main") for name in names]

    assert main() == [[0], [], []]
    client.run(good, questions, line="main", **GRID)
    assert main() == [[1], [1], [0]]
    client.pin(gate.id)
    assert main() == [[1], [0], [1]]


def test_a_monitor_has_no_baseline_until_a_run_passes(stack, good, poor, tmp_path, questions):
    rules = [Rule(metric="clean_accuracy", floor=0.5, max_drop=0.1)]
    collapsed = write_checkpoint(tmp_path / "collapsed", skill=8, mass=0.01)
    runs = [
        take_turn(stack, model, questions, policy=Policy(rules=rules))
        for model in (poor, collapsed, good, poor)
    ]
    assert [run.comparison.verdict for run in runs] == ["fail", "inconclusive", "pass", "fail"]
    assert [run.baseline_run for run in runs] == [runs[n].id for n in (0, 1, 2, 2)]


def test_a_run_that_its_monitor_has_yet_to_judge_is_no_baseline(stack, poor, questions):
    stack.restart("evaluator", embedded=True)
    stack.client.set_monitor("nightly", poor, questions, interval_seconds=600, **GRID)
    run = stack.client.run(poor, questions, line="nightly", **GRID)
    stack.store.monitors.start_turn(stack.store.monitors.page()[0], run.id)
    series = SeriesIndex(stack.store).of(run)
    assert (series.latest.id, series.baseline) == (run.id, None)


def test_the_same_items_under_a_new_name_stay_in_their_series(
    stack, scraper, good, poor, questions
):
    first = take_turn(stack, good, questions)
    second = take_turn(stack, poor, questions.rename(questions.with_name("october.jsonl")))
    assert first.provenance.dataset_name != second.provenance.dataset_name
    assert (second.comparison.verdict, second.baseline_run) == ("fail", first.id)
    gauge, name = scraper(stack), first.provenance.dataset_name
    assert gauge("clean_accuracy_drift") == gauge("clean_accuracy_drift", dataset=name) == [-1]
    # The label outlasts the run that gave it.
    stack.client.pin(second.id)
    stack.client.delete_run(first.id)
    assert gauge("clean_accuracy_drift", dataset=name) == [0]


def test_a_released_pin_holds_until_another_is_set(tmp_path, database_url):
    release = homes.RELEASES[0]
    home = homes.restore(release, tmp_path / "home")
    gate, choice = (
        homes.read_json(release / f"exported/runs/{name}.json") for name in ("gate", "choice")
    )
    assert choice["finished_at"] < gate["finished_at"]
    with closing(sqlite3.connect(home / "store.db")) as database, database:
        # Under the key that the release gave it, and on a run that would not be the default.
        assert database.execute("UPDATE pins SET run_id = ?", [gate["id"]]).rowcount == 1
    with homes.fake_stack(release, home, embedded=True) as stack:
        index, run = SeriesIndex(stack.store), stack.client.get_run(choice["id"])
        assert index.of(run).baseline.id == gate["id"]
        stack.client.pin(run.id)
        assert index.of(run).baseline.id == run.id
        assert list(stack.store.baselines.pins().values()) == [run.id]
