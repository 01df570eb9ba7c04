"""The whole path: a monitor, /metrics, a real Prometheus, a real Alertmanager and a receiver."""

import subprocess
from contextlib import contextmanager

import pytest
import yaml

from tests.deploy.tools import free_ports, program
from tests.monitoring.receivers import receiver
from tests.monitoring.test_prometheus import READ, WRITE, prometheus
from tests.monitoring.turns import DAILY
from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from tests.stack.processes import ProcessStack
from vlmgauge import Client

pytestmark = pytest.mark.system


@contextmanager
def alertmanager(folder, url):
    """Gives its address. It sends each alert to `url` at once."""
    config = {
        "route": {"receiver": "test", "group_by": ["..."], "group_wait": "0s"},
        "receivers": [{"name": "test", "webhook_configs": [{"url": url}]}],
    }
    (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    flags = ["--config.file=alertmanager.yml", "--storage.path=alerts", "--log.level=warn"]
    listening = [f"--web.listen-address={address}", "--cluster.listen-address="]
    command = [program("prometheus-alertmanager"), *flags, *listening]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield address
        finally:
            process.kill()


def test_a_collapse_reaches_the_receiver_and_the_webhook(tmp_path, webhook, questions, monkeypatch):
    monkeypatch.setenv("VLMGAUGE_TOKEN", WRITE)
    settings = {"read_tokens": READ, "write_tokens": WRITE, "webhook_url": webhook.url}
    model = write_checkpoint(tmp_path / "latest")
    with (
        receiver() as pager,
        alertmanager(tmp_path, pager.url) as address,
        ProcessStack(home=tmp_path / "home", **settings) as stack,
        Client(stack.grpc) as client,
        prometheus(stack, tmp_path, address) as ask,
    ):
        eventually(lambda: ask("alertmanagers")["activeAlertmanagers"])
        client.set_monitor("nightly", model, questions, **DAILY)
        eventually(lambda: ask("query", query='vlmgauge_verdict{verdict="pass"} == 1')["result"])
        assert (pager.taken, webhook.taken) == ([], [])

        client.set_monitor("nightly", write_checkpoint(model, mass=0.01), questions, **DAILY)
        (alert,) = eventually(lambda: pager.taken)[0]["alerts"]
        labels = [alert["labels"][name] for name in ("alertname", "monitor", "event")]
        assert labels == ["VlmgaugeMonitorFinding", "nightly", "inconclusive"]
        assert alert["status"] == "firing"
        (body,) = eventually(lambda: webhook.taken)
        last_run = client.list_monitors()["nightly"].last_run
        assert (body["event"], body["run"]) == ("inconclusive", last_run)
