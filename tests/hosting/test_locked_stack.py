"""The three services as real processes, with tokens and TLS."""

import json
import re
import shutil
import ssl
import subprocess
from importlib import import_module

import grpc
import httpx
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from starlette.routing import Mount

import vlmgauge
from tests.hosting.keys import READER, STRANGER, TOKENS, WRITER, bearer
from tests.stack.fake_model import write_checkpoint
from tests.stack.processes import ProcessStack
from tests.stack.samples import GRID, write_dataset
from vlmgauge.core.errors import AuthenticationError
from vlmgauge.sdk.connection import EmbeddedStack
from vlmgauge_services.hosting import SERVICE_NAMES, service_modules
from vlmgauge_services.hosting.access import Role, role_for

pytestmark = pytest.mark.system
each_service = pytest.mark.parametrize("name", SERVICE_NAMES)


@pytest.fixture(scope="module")
def locked(pki, tmp_path_factory):
    with ProcessStack(
        home=tmp_path_factory.mktemp("locked"),
        checkpoint_folders=tmp_path_factory.getbasetemp(),
        **TOKENS,
        **pki.settings,
    ) as running:
        yield running


@pytest.fixture
def https(pki):
    trust = ssl.create_default_context(cafile=pki.ca)
    with httpx.Client(verify=trust, trust_env=False, timeout=60) as client:
        yield client


def offered_rpcs(address, trust):
    """Whatever the server lists by reflection, its own and gRPC's alike."""
    reader = grpc.composite_channel_credentials(trust, grpc.access_token_call_credentials(READER))
    with grpc.secure_channel(address, reader) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = DescriptorPool(database)
        services = [pool.FindServiceByName(name) for name in database.get_services()]
        return [(one.full_name, method.name) for one in services for method in one.methods]


def offered_routes(routes, prefix=""):
    for route in routes:
        path = prefix + re.sub(r"\{[^}]*\}", "x", route.path)
        if not isinstance(route, Mount):
            yield from ((verb, path, route.name) for verb in route.methods)
        elif route.routes:
            yield from offered_routes(route.routes, path)
        else:
            yield "GET", f"{path}/index.css", route.name


@each_service
def test_no_rpc_but_health_is_open(locked, pki, name):
    address = locked.addresses[name]["grpc"]
    trust = grpc.ssl_channel_credentials(pki.ca.read_bytes())
    rpcs = offered_rpcs(address, trust)
    assert len({service for service, _ in rpcs}) == 3

    with grpc.secure_channel(address, trust) as channel:

        def refused(token, code):
            found = set()
            for service, method in rpcs:
                start = channel.stream_stream(f"/{service}/{method}")
                call = start(iter([b""]), metadata=tuple(bearer(token).items()), timeout=60)
                try:
                    next(call, None)
                except grpc.RpcError as error:
                    if error.code() == code:
                        found.add((service, method))
                call.cancel()
            return found

        guarded = {rpc for rpc in rpcs if rpc[0] != "grpc.health.v1.Health"}
        for token in (None, STRANGER):
            assert refused(token, grpc.StatusCode.UNAUTHENTICATED) == guarded
        assert refused(READER, grpc.StatusCode.PERMISSION_DENIED) == {
            (service, method)
            for service, method in rpcs
            if service.startswith("vlmgauge.") and role_for(method) == Role.WRITE
        }


@each_service
def test_no_route_but_health_is_open(locked, https, name):
    app = import_module(service_modules([name])[name]).service.to_asgi()
    routes = [*offered_routes(app.routes), ("OPTIONS", "/", ""), ("GET", "/livez/x", "")]
    paths = {path for _, path, _ in routes}
    assert {"/", "/metrics", "/openapi.json", "/schema.json", "/static_content/index.css"} <= paths

    def status(verb, path, token):
        url = locked.addresses[name]["http"] + path
        return https.request(verb, url, headers=bearer(token)).status_code

    for token in (None, STRANGER):
        found = {path for verb, path, _ in routes if status(verb, path, token) != 401}
        assert found == {"/livez", "/healthz", "/readyz"}
    for verb, path, method in routes:
        if verb not in ("GET", "HEAD"):
            assert (status(verb, path, READER) == 403) == (role_for(method) == Role.WRITE), path
    assert [status("GET", path, READER) for path in ("/", "/metrics")] == [200, 200]


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_a_run_crosses_tls_and_survives_a_peers_restart(
    locked, pki, fake_checkpoint, questions, protocol
):
    if protocol == "http":
        locked.process("model").kill()
    with vlmgauge.Client(getattr(locked, protocol), token=WRITER, tls_ca=pki.ca) as client:
        assert client.run(fake_checkpoint, questions, **GRID).summary.cells.computed == 30
    with (
        vlmgauge.Client(locked.http, token=WRITER) as client,
        pytest.raises(vlmgauge.UnavailableError, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        client.list_runs()


@each_service
@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_metrics(locked, https, name):
    url = locked.addresses[name]["http"] + "/metrics"
    https.get(url)
    text = https.get(url, headers=bearer(READER)).text
    assert 'code="UNAUTHENTICATED"' in text
    lint = subprocess.run(
        ["promtool", "check", "metrics"], input=text.encode(), capture_output=True
    )
    assert lint.returncode == 0, lint.stderr


def test_a_peers_log_names_the_run_and_no_token(tmp_path, capfd):
    # The fake model cannot sleep for that long, and so fails with a traceback in its log.
    checkpoint = write_checkpoint(tmp_path / "broken", delay="a while")
    with (
        ProcessStack(home=tmp_path / "home", checkpoint_folders=tmp_path, **TOKENS) as stack,
        vlmgauge.Client(stack.grpc, token=WRITER) as client,
    ):
        run = client.create_run(checkpoint, write_dataset(tmp_path / "data"), **GRID)
        *_, ended = client.watch(run.id)
    log = capfd.readouterr().err
    lines = [json.loads(line) for line in log.splitlines()]
    assert {line["service"] for line in lines if line.get("run_id") == run.id} == {
        "evaluator",
        "model",
    }
    assert WRITER not in log + ended.model_dump_json()


def test_embedded_services_take_their_own_token_alone(monkeypatch, pki):
    for name, value in (TOKENS | pki.settings).items():
        monkeypatch.setenv(f"VLMGAUGE_{name.upper()}", str(value))
    stack = EmbeddedStack(["evaluator"])
    try:
        for token in (None, READER, WRITER):
            with (
                vlmgauge.Client(stack.address, token=token) as client,
                pytest.raises(AuthenticationError),
            ):
                client.list_baselines()
        with vlmgauge.Client(stack.address, token=stack.credentials.token) as client:
            assert client.list_baselines() == {}
    finally:
        stack.close()
