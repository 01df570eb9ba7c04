"""A real Prometheus scrapes real processes, with the Compose file's configuration."""

import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import httpx
import pytest

from tests.deploy.tools import DEPLOY, free_ports, output, program
from tests.monitoring.gates import stopped_gate
from tests.persuasion.fakes import example
from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from tests.stack.processes import ProcessStack
from tests.stack.samples import write_dataset
from vlmgauge import Client

pytestmark = pytest.mark.system

FILES = DEPLOY / "helm/vlmgauge/files"
READ, WRITE = "a-token-for-reading", "a-token-for-writing"
VARIABLES = {"$line": ".*", "$dataset": ".*", "$grid": ".*", "$__rate_interval": "10s"}
GRID = {"corruptions": "brightness,contrast,pixelate", "line": "main"}


@contextmanager
def prometheus(stack, folder, alertmanager=None):
    """Gives a function that calls its API."""
    config = (DEPLOY / "compose/prometheus.yml").read_text().replace("30s", "1s")
    for name, port in (("evaluator", 7401), ("model", 7411), ("corruption", 7421)):
        address = stack.addresses[name]["http"].removeprefix("http://")
        config = config.replace(f"vlmgauge:{port}", address)
    if alertmanager:
        alerting = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]}
        config += f"alerting: {json.dumps(alerting)}\n"
    (folder / "prometheus.yml").write_text(config.replace("/run/secrets", str(folder)))
    (folder / "read-token").write_text(READ)
    shutil.copy(FILES / "alerts.yml", folder)
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--log.level=warn"]
    command = [program("prometheus"), *flags, f"--web.listen-address={address}"]

    def ask(path, **parameters):
        response = httpx.get(f"http://{address}/api/v1/{path}", params=parameters, timeout=60)
        return response.raise_for_status().json()["data"]

    def scrapes_all():
        with suppress(httpx.HTTPError):
            return len(ask("query", query="up == 1")["result"]) == 3

    with subprocess.Popen(command, cwd=folder) as process:
        try:
            eventually(scrapes_all)
            yield ask
        finally:
            process.kill()


def dashboards():
    return [json.loads(path.read_text()) for path in sorted(FILES.glob("dashboards/*.json"))]


def filled(query):
    return re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query)


def test_every_panel_has_data_and_the_drift_alert_fires(tmp_path, command, monkeypatch):
    from tests.model.tiny_checkpoints import build_checkpoint

    monkeypatch.setenv("VLMGAUGE_TOKEN", WRITE)
    good, poor = (write_checkpoint(tmp_path / f"{skill}", skill=skill) for skill in (8, -1))
    questions = write_dataset(tmp_path / "data", count=90)
    settings = {"home": tmp_path / "home", "read_tokens": READ, "write_tokens": WRITE}
    with (
        ProcessStack("tests.monitoring.mixed_bento", **settings) as stack,
        Client(stack.grpc) as client,
        prometheus(stack, tmp_path) as ask,
    ):
        started = time.time()

        def drifting():
            firing = 'ALERTS{alertname="VlmgaugeRasDrift",alertstate="firing"}'
            return [one["metric"]["line"] for one in ask("query", query=firing)["result"]]

        first = client.run(good, questions, **GRID)
        eventually(lambda: ask("query", query="vlmgauge:followed")["result"])
        assert drifting() == []
        second = client.run(poor, questions, **GRID)
        assert eventually(drifting) == ["main"]
        (drift,) = ask("query", query="vlmgauge_ras_drift")["result"]
        before, after = (run.summary.metrics["ras"].value for run in (first, second))
        assert float(drift["value"][1]) == after - before

        # An early-stopped gate, a monitor, a persuasion run and real batches, for their panels.
        stopped_gate(client, first, poor, questions, **GRID)
        client.set_monitor("daily", good, questions, interval_seconds=86_400, corruptions="none")
        client.set_monitor("lost", tmp_path, questions, interval_seconds=86_400, corruptions="none")
        # The consistency judge is the real default, since only a measured one has an agreement.
        judges = {"model": str(good), "groundedness": "direct"}
        persuasion = {"task": "persuasion", "judges": judges, "editor": {"kind": "dataset"}}
        balls = [replace(example(number), edited_element=None) for number in range(6)]
        client.run(good, balls, **persuasion)
        tiny = build_checkpoint(tmp_path / "tiny")
        embedded = ("--model", tiny, "--dataset", questions, "--corruptions", "none", "--limit", 4)
        assert command("run", *embedded, "--line", "ci", "--publish", stack.http).code == 0
        client.run(tiny, questions, corruptions="none", limit=4)
        eventually(lambda: ask("query", query='vlmgauge_clean_accuracy{line="ci"}')["result"])

        def has_data(target):
            query = filled(target["expr"])
            if target["instant"]:
                values = [one["value"] for one in ask("query", query=query)["result"]]
            else:
                found = ask("query_range", query=query, start=started, end=time.time(), step=1)
                values = [value for one in found["result"] for value in one["values"]]
            return any(value != "NaN" for _, value in values)

        panels = [panel for board in dashboards() for panel in board["panels"]]
        empty = [t for p in panels if p.get("title") != "GPUs" for t in p.get("targets", [])]
        assert len(empty) > 40
        with suppress(AssertionError):
            eventually(lambda: all(map(has_data, empty)), 15)
        assert [target["expr"] for target in empty if not has_data(target)] == []
        for variable in (one for board in dashboards() for one in board["templating"]["list"][1:]):
            selector, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", variable["query"]
            ).groups()
            assert ask(f"label/{label}/values", **{"match[]": filled(selector)})

        for address in stack.addresses.values():
            token = {"authorization": f"Bearer {READ}"}
            page = httpx.get(f"{address['http']}/metrics", headers=token).raise_for_status().text
            assert output("promtool", "check", "metrics", text=page) == ""
            assert not re.search(r"run-[0-9a-f]{12}|[0-9a-f]{40}", page)
