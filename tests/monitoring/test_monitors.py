import time

import pytest

from tests.monitoring.turns import DAILY, settled
from tests.stack.background import eventually
from vlmgauge import InputError, NotFoundError, Policy, Rule


@pytest.mark.parametrize("database_url", [None])
def test_it_repeats_but_never_overlaps_even_over_a_restart(stack, fake_checkpoint, questions):
    stack.hold_model()
    stack.client.set_monitor("often", fake_checkpoint, questions, **DAILY | {"interval_seconds": 1})
    eventually(lambda: stack.backend.waiting)
    stack.restart("evaluator")
    due = stack.client.list_monitors()["often"].next_run_at.timestamp()
    eventually(lambda: time.time() > due + 0.5)
    assert len(stack.client.list_runs()) == 1
    stack.release_model()
    eventually(lambda: len(stack.client.list_runs()) > 1)
    stack.client.delete_monitor("often")
    *_, second, first = stack.client.list_runs()
    assert (first.state, first.finished_at <= second.created_at) == ("succeeded", True)


@pytest.mark.parametrize("database_url", [None])
def test_a_run_that_fails_shows(stack, scraper, questions):
    stack.client.set_monitor("lost", "team/no-such-model", questions, **DAILY)
    assert "There is no checkpoint" in settled(stack).trouble
    assert scraper(stack)("monitor_trouble", monitor="lost") == [1]


@pytest.mark.parametrize("database_url", [None])
def test_the_command_and_what_it_refuses(stack, command, questions):
    stack.restart("evaluator", embedded=True)
    client, server = stack.client, ("--server", stack.addresses["evaluator"])
    endpoint = "http://127.0.0.1:9/v1#model@1"
    what = ("--model", endpoint, "--dataset", questions, *server)
    made = command("monitors", "set", "live", "--every", "6h", *what, "--json", "-").json
    assert (made["interval_seconds"], made["spec"]["no_cache"]) == (21_600, True)
    assert "every 6h" in command("monitors", "list", *server).out
    for wrong in (("--every", "6"), ("--every", "1h", "--promote", "main")):
        assert command("monitors", "set", "live", *wrong, *what).code == 2
    with pytest.raises(InputError, match="cannot name a monitor"):
        client.set_monitor("a b", endpoint, questions, **DAILY)
    snow = Policy(rules=[Rule(metric="ras", slice="corruption=snow", max_drop=0.1)])
    with pytest.raises(InputError, match="snow"):
        client.set_monitor("live", endpoint, questions, policy=snow, **DAILY)
    assert client.list_runs() == []
    assert command("monitors", "delete", "live", *server).code == 0
    with pytest.raises(NotFoundError):
        client.delete_monitor("live")
