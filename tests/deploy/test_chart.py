import json
import re
import tomllib

import pytest
import yaml

from tests.deploy.api_server import api_server
from tests.deploy.tools import DEPLOY, output, run
from vlmgauge.core.settings import Settings, load_settings

CHART = DEPLOY / "helm" / "vlmgauge"


def render(release="team", **values):
    text = json.dumps({"image": {"repository": "vlmgauge"}} | values)
    return output("helm", "template", release, CHART, "--namespace=gauge", "--values=-", text=text)


def objects(**values):
    found = filter(None, yaml.safe_load_all(render(**values)))
    return {(one["kind"], one["metadata"]["name"].removeprefix("team-")): one for one in found}


def container(chart, name):
    return chart["Deployment", name]["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.system
def test_a_real_api_server_accepts_the_chart(tmp_path):
    with api_server(tmp_path) as kubectl:
        assert kubectl("create", "namespace", "gauge").returncode == 0
        kubectl("label", "namespace", "gauge", "pod-security.kubernetes.io/warn=restricted")

        def apply(text):
            strict = ("--server-side", "--validate=strict", "--warnings-as-errors")
            return kubectl("apply", *strict, "--filename=-", text=text)

        other = {
            "tlsSecretName": "tls",
            "model": {"gpus": 0, "env": [{"name": "A", "value": "b"}]},
            "evaluator": {"storage": {"className": "fast"}},
        }
        for text in (render(), render("x" * 53, **other)):
            result = apply(text)
            assert result.returncode == 0, result.stderr
        assert kubectl("get", "deployments", "-n", "gauge", "-o", "name").stdout.count("\n") == 10
        assert "not declared" in apply(render().replace("timeoutSeconds", "timeout")).stderr


@pytest.mark.parametrize("service", ["evaluator", "model", "corruption"])
def test_a_pod_gets_settings_that_load(service, tmp_path, monkeypatch):
    given = {
        "max_upload_bytes": 80_000_000_000,
        "hub_models": ["team/*", 'odd "name"'],
        "vllm_options": {"max_model_len": 8192, "limits": {"image": 2}},
    }
    chart = objects(settings=given)
    variables = {}
    for one in container(chart, service)["env"]:
        text = one.get("value") or f"secret {one['valueFrom']['secretKeyRef']['key']}"
        variables[one["name"]] = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], text)
    (tmp_path / "settings.toml").write_text(chart["ConfigMap", "settings"]["data"]["settings.toml"])
    for name, value in (variables | {"VLMGAUGE_CONFIG": str(tmp_path / "settings.toml")}).items():
        monkeypatch.setenv(name, value)

    settings = load_settings()
    known = {f"VLMGAUGE_{name.upper()}" for name in (*Settings.model_fields, "config")}
    assert {name for name in variables if name.startswith("VLMGAUGE_")} <= known
    assert json.dumps(settings.model_dump(include=set(given)), sort_keys=True) == json.dumps(
        given, sort_keys=True
    )
    writers = {token.get_secret_value() for token in settings.write_tokens}
    callers = {"secret write-tokens"} if service == "evaluator" else set()
    assert writers == {"secret internal-token"} | callers
    ports = [getattr(settings, f"{service}_{kind}_port") for kind in ("grpc", "http")]
    assert [port["containerPort"] for port in container(chart, service)["ports"]] == ports


def test_the_evaluator_finds_every_replica():
    chart = objects()
    variables = {one["name"]: one.get("value") for one in container(chart, "evaluator")["env"]}
    for name in ("model", "corruption"):
        service = chart["Service", name]["spec"]
        assert service["clusterIP"] == "None"
        address = f"dns:///team-{name}.gauge.svc:{service['ports'][0]['port']}"
        assert variables[f"VLMGAUGE_{name.upper()}_ADDRESS"] == address
    assert container(chart, "model")["resources"]["limits"] == {"nvidia.com/gpu": 1}


def test_prometheus_and_grafana_get_their_files(tmp_path):
    chart = objects(tlsSecretName="tls")
    (tmp_path / "read-token").touch()
    for name, text in chart["ConfigMap", "prometheus"]["data"].items():
        (tmp_path / name).write_text(text.replace("/etc/vlmgauge-token", str(tmp_path)))
    report = output("promtool", "check", "config", tmp_path / "prometheus.yml")
    assert re.search(r"[1-9]\d* rules found", report)
    dashboards = chart["ConfigMap", "dashboards"]["data"]
    assert [bool(json.loads(text)["panels"]) for text in dashboards.values()] == [True, True]


def test_the_operator_gets_the_same_rules():
    chart = objects(monitoring={"mode": "operator", "operatorLabels": {"release": "kube"}})
    rules = chart["PrometheusRule", "alerts"]
    assert rules["spec"] == yaml.safe_load((CHART / "files" / "alerts.yml").read_text())
    assert chart["ServiceMonitor", "model"]["metadata"]["labels"]["release"] == "kube"
    assert ("Deployment", "prometheus") not in chart


def test_a_missing_image_is_named():
    assert "image.repository" in run("helm", "template", CHART).stderr


def test_uploads_and_copies_cannot_fill_their_volumes():
    chart = objects()
    limit = tomllib.loads(chart["ConfigMap", "settings"]["data"]["settings.toml"])
    volumes = chart["Deployment", "model"]["spec"]["template"]["spec"]["volumes"]
    cache = next(one["emptyDir"]["sizeLimit"] for one in volumes if one["name"] == "data")
    claim = chart["PersistentVolumeClaim", "evaluator"]["spec"]["resources"]["requests"]["storage"]
    # Copies are trimmed only once a new one is whole.
    most = limit["checkpoint_storage_bytes"] + limit["max_checkpoint_bytes"]
    assert most < min(int(size.removesuffix("Gi")) for size in (cache, claim)) * 2**30
