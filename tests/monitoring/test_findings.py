"""Whatever is not a pass reaches the webhook, the gauges and `trouble`."""

import pytest

from tests.monitoring.turns import DAILY, settled, take_turn
from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import write_dataset
from vlmgauge import Policy, Rule, RunSpec
from vlmgauge.core.monitors import Monitor
from vlmgauge_services.evaluator.runs import scheduler
from vlmgauge_services.evaluator.store import findings

on_sqlite = pytest.mark.parametrize("database_url", [None])


@pytest.fixture
def stack(stack, webhook):
    stack.settings["webhook_url"] = webhook.url
    stack.restart("evaluator")
    return stack


@pytest.fixture
def shown(stack, scraper):
    """Gives the events whose gauge is 1."""
    gauge = scraper(stack)
    return lambda: [it for it in findings.EVENTS if gauge("monitor_finding", event=it) == [1]]


@pytest.fixture
def told(stack, scraper, webhook, shown):
    """Waits for the one finding, checks that it is told in each way, and gives its body."""

    def check(event, words):
        (body,) = eventually(lambda: webhook.taken)
        assert (body["event"], body["monitor"], body["line"]) == (event, "nightly", "nightly")
        assert words in body["text"]
        assert words in stack.client.list_monitors()["nightly"].trouble
        assert (shown(), scraper(stack)("monitor_trouble")) == ([event], [1])
        return body

    return check


def test_a_collapse_of_option_mass(stack, told, shown, webhook, tmp_path, questions, monkeypatch):
    model = write_checkpoint(tmp_path / "latest")
    first = take_turn(stack, model, questions)
    assert shown() == []
    collapsed = take_turn(stack, write_checkpoint(model, mass=0.01), questions)
    body = told("inconclusive", collapsed.comparison.blockers[0])
    assert (body["run"], body["baseline_run"]) == (collapsed.id, first.id)

    # A pass ends the trouble at once, and the gauge once Prometheus has had time to see it.
    take_turn(stack, write_checkpoint(model), questions)
    assert (stack.client.list_monitors()["nightly"].trouble, shown()) == ("", ["inconclusive"])
    monkeypatch.setattr(findings, "RECENT_SECONDS", 0)
    assert (shown(), len(webhook.taken)) == ([], 1)


@on_sqlite
def test_a_run_that_fails(stack, told, questions):
    run = take_turn(stack, "team/no-such-model", questions)
    assert told("run_failed", "There is no checkpoint")["run"] == run.id


@on_sqlite
def test_a_run_that_is_incomplete(stack, told, fake_checkpoint, tmp_path):
    poisoned = write_dataset(tmp_path / "poisoned", changes={2: {"question": "Is it poison?"}})
    take_turn(stack, fake_checkpoint, poisoned)
    told("run_incomplete", "2 of its 12 cells failed")


@on_sqlite
@pytest.mark.parametrize("ending", ["cancelled", "deleted"])
def test_a_run_that_someone_ends(ending, stack, told, fake_checkpoint, questions):
    stack.hold_model()
    stack.client.set_monitor("nightly", fake_checkpoint, questions, **DAILY)
    run_id = eventually(lambda: stack.client.list_monitors()["nightly"].last_run)
    stack.restart("evaluator", embedded=True)
    stack.client.cancel_run(run_id)
    if ending == "deleted":
        stack.client.delete_run(run_id)
    stack.restart("evaluator")
    told(f"run_{ending}", run_id)


@on_sqlite
def test_a_run_that_cannot_start(stack, told):
    spec = RunSpec(model="team/model", dataset="ds-gone", line="nightly")
    stack.store.monitors.set(Monitor(name="nightly", spec=spec, interval_seconds=86_400))
    assert told("not_started", "There is no dataset")["run"] == ""


@on_sqlite
def test_a_run_that_cannot_be_compared(stack, told, scraper, fake_checkpoint, questions):
    # As when a plug-in that the policy names has been taken off the server.
    policy = Policy(rules=[Rule(metric="sharpness", floor=0.5)])
    dataset = stack.client.upload_dataset(questions).id
    spec = RunSpec(
        model=str(fake_checkpoint), dataset=dataset, corruptions=["none"], line="nightly"
    )
    stack.store.monitors.set(
        Monitor(name="nightly", spec=spec, interval_seconds=600, policy=policy)
    )
    told("not_compared", "sharpness")
    gauge = scraper(stack)
    assert (gauge("has_baseline"), gauge("verdict", verdict="inconclusive")) == ([0], [1])


@on_sqlite
def test_a_full_evaluator(stack, told, webhook, fake_checkpoint, questions, monkeypatch):
    stack.restart("evaluator", max_active_runs=1)
    stack.hold_model()
    stack.client.create_run(fake_checkpoint, questions, corruptions="none")
    stack.client.set_monitor("nightly", fake_checkpoint, questions, **DAILY)
    # It is overdue from the moment at which its run has first been refused.
    start = scheduler.Scheduler._start

    async def start_and_end_grace(self, stored):
        await start(self, stored)
        monkeypatch.setattr(scheduler, "_MOST_GRACE_SECONDS", 0)

    monkeypatch.setattr(scheduler.Scheduler, "_start", start_and_end_grace)
    told("overdue", "VLMGAUGE_MAX_ACTIVE_RUNS")
    stack.release_model()
    assert (settled(stack).trouble, len(webhook.taken)) == ("", 1)


def test_a_run_that_is_stuck(stack, told, fake_checkpoint, questions, monkeypatch):
    stack.hold_model()
    stack.client.set_monitor("nightly", fake_checkpoint, questions, **DAILY)
    run_id = eventually(lambda: stack.client.list_monitors()["nightly"].last_run)
    stack.client.set_monitor("nightly", fake_checkpoint, questions, **DAILY)
    monkeypatch.setattr(scheduler, "_MOST_GRACE_SECONDS", 0)
    told("overdue", f"{run_id}, has not ended")


@on_sqlite
def test_a_server_that_was_down(stack, webhook, shown, fake_checkpoint, questions, monkeypatch):
    stack.restart("evaluator", embedded=True)
    stack.client.set_monitor("nightly", fake_checkpoint, questions, **DAILY)
    monkeypatch.setattr(scheduler, "_MOST_GRACE_SECONDS", 0)
    stack.restart("evaluator")
    (body,) = eventually(lambda: webhook.taken)
    assert "No evaluator was there" in body["text"]
    assert (settled(stack).trouble, shown()) == ("", ["overdue"])


def test_none_is_lost_while_the_webhook_is_down(stack, webhook, scraper, tmp_path, questions):
    webhook.status = lambda body: 503
    model = write_checkpoint(tmp_path / "latest", skill=4)
    first = take_turn(stack, model, questions)
    fallen = take_turn(stack, write_checkpoint(model, skill=0), questions)
    collapsed = take_turn(stack, write_checkpoint(model, skill=4, mass=0.01), questions)
    take_turn(stack, write_checkpoint(model, skill=4), questions)
    eventually(lambda: scraper(stack)("undelivered_findings") == [2])
    trouble = stack.client.list_monitors()["nightly"].trouble
    assert trouble == "Findings not yet delivered: 2, because the webhook answered 503."

    stack.client.delete_monitor("nightly")
    stack.restart("evaluator")
    # One that is still refused holds up no other.
    webhook.status = lambda body: 400 if body["event"] == "regression" else 200
    eventually(lambda: webhook.taken)
    webhook.status = lambda body: 200
    eventually(lambda: scraper(stack)("undelivered_findings") == [0])
    later, regression = webhook.taken
    assert later["run"] == collapsed.id
    broken = [outcome for outcome in fallen.comparison.rules if outcome.verdict == "fail"]
    subjects = ", ".join(outcome.rule.subject for outcome in broken)
    as_released = {
        "event": "regression",
        "text": f"vlmgauge: the monitor nightly found a regression in {subjects} ({fallen.id}).",
        "monitor": "nightly",
        "line": "nightly",
        "dataset": first.provenance.dataset_name,
        "run": fallen.id,
        "baseline_run": first.id,
        "rules": [outcome.model_dump(mode="json") for outcome in broken],
        "judge_notes": [],
    }
    assert "corrupted_accuracy" in subjects
    assert {name: regression[name] for name in as_released} == as_released
