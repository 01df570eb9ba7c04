import json
from pathlib import Path

import pytest

from tests.deploy.tools import DEPLOY, output, run

FOLDER = DEPLOY / "compose"
SECRETS = {"VLMGAUGE_WRITE_TOKENS": "w", "VLMGAUGE_READ_TOKEN": "r", "GRAFANA_PASSWORD": "g"}


@pytest.mark.parametrize("names", [["compose.yaml"], ["compose.yaml", "compose.gpu.yaml"]])
def test_it_validates_and_mounts_files_that_exist(names):
    files = [f"--file={FOLDER / name}" for name in names]
    config = json.loads(output("docker-compose", *files, "config", "--format=json", **SECRETS))
    assert config["services"].keys() == {"vlmgauge", "prometheus", "grafana"}
    for service in config["services"].values():
        mounted = [one["source"] for one in service["volumes"] if one["type"] == "bind"]
        assert [source for source in mounted if not Path(source).exists()] == []
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    file = f"--file={FOLDER / 'compose.yaml'}"
    result = run("docker-compose", file, "config", **SECRETS | {missing: ""})
    assert result.returncode
    assert missing in result.stderr


def test_prometheus_accepts_its_configuration():
    report = output("promtool", "check", "config", "--syntax-only", FOLDER / "prometheus.yml")
    assert "SUCCESS" in report
