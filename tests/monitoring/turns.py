from tests.stack.background import eventually

DAILY = {"interval_seconds": 86_400, "corruptions": "brightness", "severities": [1]}


def settled(stack, after=""):
    """The monitor, once a run other than `after` has been dealt with."""

    def is_settled():
        (stored,) = stack.store.monitors.page()
        return stored.settled and stored.monitor.last_run not in ("", after)

    eventually(is_settled)
    return stack.store.monitors.page()[0].monitor


def take_turn(stack, model, dataset, **options):
    """Set the monitor `nightly`, and give the run that follows, once it has been judged."""
    before = stack.client.set_monitor("nightly", model, dataset, **DAILY | options).last_run
    return stack.client.get_run(settled(stack, after=before).last_run)
