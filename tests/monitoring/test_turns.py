"""What a monitor's turn leaves in the store."""

import time

from tests.monitoring.turns import DAILY, settled
from vlmgauge_services.evaluator.monitoring.findings import describe


def test_one_replaced_while_its_run_starts_stays_due(stack, fake_checkpoint, questions):
    stack.restart("evaluator", embedded=True)
    monitors = stack.store.monitors
    stack.client.set_monitor("nightly", fake_checkpoint, questions, **DAILY)
    (old,) = monitors.page()
    stack.client.set_monitor("nightly", "team/next", questions, **DAILY)
    monitors.start_turn(old, "run-1")
    (new,) = monitors.page()
    assert (new.monitor.last_run, new.due_at < time.time()) == ("run-1", True)
    monitors.start_turn(new, "run-2")
    assert monitors.page()[0].due_at > time.time() + 86_000


def test_two_evaluators_tell_a_finding_once(stack, fake_checkpoint, questions):
    stack.restart("evaluator", embedded=True)
    monitors = stack.store.monitors
    monitor = stack.client.set_monitor("nightly", fake_checkpoint, questions, **DAILY)
    (due,) = monitors.page()
    for _ in range(2):
        monitors.note_overdue(due, describe(monitor, "overdue", "is late."))
    for _ in range(2):
        monitors.lose_turn(due, describe(monitor, "not_started", "could not start."))
    monitors.start_turn(monitors.page()[0], "run-1")
    (running,) = monitors.page()
    for _ in range(2):
        monitors.settle(running, describe(monitor, "run_failed", "failed."), None)
    claimed = [finding.event for finding in iter(lambda: monitors.findings.claim(600), None)]
    assert claimed == ["overdue", "not_started", "run_failed"]
    assert monitors.page()[0].monitor.trouble == "The monitor nightly failed."


def test_a_run_that_is_its_own_baseline_says_so(stack, fake_checkpoint, questions):
    warned, last = [], ""
    for severity in (1, 1, 2):
        options = DAILY | {"severities": [severity]}
        stack.client.set_monitor("nightly", fake_checkpoint, questions, **options)
        last = settled(stack, after=last).last_run
        warned.append("compared with itself" in str(stack.client.get_run(last).comparison.warnings))
    assert warned == [True, False, True]
