"""What a monitor's turn leaves in the store."""

import time

from tests.monitoring.test_monitors import DAILY, settled
from vlmgauge_services.evaluator.runs import scheduler


def test_one_replaced_while_its_run_starts_stays_due(stack, fake_checkpoint, questions):
    stack.restart("evaluator", embedded=True)
    monitors, tomorrow = stack.store.monitors, time.time() + 86_400
    stack.client.set_monitor("nightly", fake_checkpoint, questions, **DAILY)
    (old,) = monitors.page()
    stack.client.set_monitor("nightly", "team/next", questions, **DAILY)
    monitors.update(old, next_run_at=tomorrow, last_run="run-1")
    (new,) = monitors.page()
    assert (new.monitor.last_run, new.due_at < time.time()) == ("run-1", True)
    monitors.update(new, next_run_at=tomorrow)
    assert monitors.page()[0].due_at == tomorrow


def test_a_run_that_is_its_own_baseline_says_so(stack, fake_checkpoint, questions, monkeypatch):
    monkeypatch.setattr(scheduler, "_TICK_SECONDS", 0.05)
    warned, last = [], ""
    for severity in (1, 1, 2):
        options = DAILY | {"severities": [severity]}
        stack.client.set_monitor("nightly", fake_checkpoint, questions, **options)
        last = settled(stack, after=last).last_run
        warned.append("compared with itself" in str(stack.client.get_run(last).comparison.warnings))
    assert warned == [True, False, True]
