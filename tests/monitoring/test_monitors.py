import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from vlmgauge import InputError, NotFoundError, Policy, Rule
from vlmgauge_services.evaluator.runs import scheduler

DAILY = {"interval_seconds": 86_400, "corruptions": "brightness", "severities": [1]}


@pytest.fixture(autouse=True)
def _quick_ticks(monkeypatch):
    monkeypatch.setattr(scheduler, "_TICK_SECONDS", 0.05)
    monkeypatch.setattr(scheduler, "_WEBHOOK_RETRY_SECONDS", 0.1)


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            server.taken += [body] * (server.status == 200)
            self.send_response(server.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.taken, server.status = [], 200
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def settled(stack, after=""):
    """The monitor, once a run other than `after` has been dealt with."""

    def look():
        (stored,) = stack.store.monitors.page()
        return stored.settled and stored.monitor.last_run not in ("", after) and stored.monitor

    return eventually(look)


def test_a_moving_checkpoint_regresses_and_is_announced(stack, webhook, tmp_path, questions):
    url = f"http://127.0.0.1:{webhook.server_port}/secret-path"
    stack.restart("evaluator", webhook_url=url)
    moving = write_checkpoint(tmp_path / "latest", skill=4)
    stack.client.set_monitor("nightly", moving, questions, **DAILY)
    first = stack.client.get_run(settled(stack).last_run)
    assert (first.spec.line, first.comparison.verdict, webhook.taken) == ("nightly", "pass", [])

    write_checkpoint(moving, skill=0)
    webhook.status = 503
    stack.client.set_monitor("nightly", moving, questions, **DAILY)
    trouble = eventually(lambda: stack.client.list_monitors()["nightly"].trouble)
    assert "answered 503" in trouble
    assert "secret-path" not in trouble

    stack.stop("evaluator")
    webhook.status = 200
    stack.start("evaluator", webhook_url=url)
    monitor = settled(stack, after=first.id)
    (body,) = webhook.taken
    assert (body["run"], body["baseline_run"], monitor.trouble) == (monitor.last_run, first.id, "")
    assert "corrupted_accuracy" in [outcome["rule"]["metric"] for outcome in body["rules"]]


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
