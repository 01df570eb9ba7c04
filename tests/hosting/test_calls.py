"""Limits, errors, logs and the drain, which every RPC gets from its host."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import grpc
import pytest

import vlmgauge
from tests.hosting.keys import TOKENS, WRITER
from tests.stack import background
from vlmgauge.core import errors
from vlmgauge.core.settings import Settings
from vlmgauge.v1 import evaluator_pb2 as api
from vlmgauge.v1.evaluator_pb2_grpc import EvaluatorServiceStub
from vlmgauge_services.hosting.logs import configure_logging, working_on

both_protocols = pytest.mark.parametrize("protocol", ["grpc", "http"])


def test_a_full_queue_says_when_to_come_back(host):
    server = host()
    server.servicer.fault = errors.BusyError("Full.")
    response = server.client.get("/v1/runs")
    assert (response.status_code, response.headers["retry-after"]) == (429, "5")
    with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError) as refusal:
        EvaluatorServiceStub(channel).ListRuns(api.ListRunsRequest())
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert ("retry-after", "5") in refusal.value.trailing_metadata()


def test_no_http_body_is_boundless(host):
    server = host()
    for verb, path, body, cause in [
        ("GET", "/page", b"x" * 4001, "larger than the limit"),
        ("POST", "/v1/cache:prune", repeat(b" " * 1000, 5), "larger than the limit"),
        ("POST", "/v1/runs:import", repeat(b" " * 1000, 5), "larger than the limit"),
        ("POST", "/v1/runs:import", b"\n" * 4001, "larger than the limit"),
        ("POST", "/v1/runs:import", b"{}\n" * 101, "empty messages"),
    ]:
        response = server.client.request(verb, path, content=body)
        assert (response.status_code, cause in response.text) == (400, True)
    assert server.servicer.calls == []


def test_a_grpc_stream_that_breaks_is_not_taken_for_whole(host):
    server = host()
    small, large = (api.ImportRunRequest(cells=[{"item": "x" * size}]) for size in (1, 4000))

    def given_up():
        yield small
        background.eventually(lambda: server.servicer.received == 2)
        raise OSError("The client's disk failed.")

    with grpc.insecure_channel(server.grpc) as channel:
        for requests in (iter([small, large, small]), given_up()):
            with pytest.raises(grpc.RpcError):
                EvaluatorServiceStub(channel).ImportRun(requests)
    background.run(server.rpcs.drain.finish())
    assert server.servicer.calls == []


@both_protocols
@pytest.mark.parametrize("kind", [errors.ModelError, RuntimeError])
def test_an_error_holds_no_secret(host, monkeypatch, protocol, kind):
    monkeypatch.setenv("HF_TOKEN", "hf_of_the_operator")
    server = host(
        **TOKENS,
        database_url="postgresql://me:pass%40word1@db.invalid/runs",
        endpoint_keys={"https://judge.invalid": "sk-of-the-judge"},
    )
    server.servicer.fault = kind(f"{WRITER} hf_of_the_operator pass@word1 sk-of-the-judge.")
    with (
        vlmgauge.Client(getattr(server, protocol), token=WRITER) as client,
        pytest.raises(vlmgauge.VlmgaugeError) as failure,
    ):
        client.list_runs()
    assert str(failure.value).endswith("[secret] [secret] [secret] [secret].")


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_a_log_line_names_its_run_and_holds_no_secret(capsys, caplog, monkeypatch, log_format):
    # Afterwards, caplog puts back the level that `configure_logging` changes.
    caplog.set_level(logging.NOTSET, "vlmgauge_services")
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logging("model", Settings(**TOKENS, log_format=log_format))
    logging.captureWarnings(False)
    with working_on("r1"):
        fault = RuntimeError(WRITER)
        logging.getLogger("library").error("Sent %s.", WRITER, exc_info=fault)
    logging.getLogger("library").error("Later.")
    log = capsys.readouterr().err
    assert (log.count("[secret]"), log.count("r1"), WRITER in log) == (2, 1, False)
    if log_format == "json":
        first, later = map(json.loads, log.splitlines())
        assert (first["run_id"], first["service"], first["level"]) == ("r1", "model", "error")
        assert later.keys() == {"timestamp", "level", "service", "logger", "event"}


@both_protocols
@pytest.mark.parametrize("outlasts", [False, True])
def test_a_drain_waits_for_calls_but_not_for_ever_nor_for_watchers(host, protocol, outlasts):
    server = host(drain_seconds=0.1 if outlasts else 200)
    server.servicer.open.clear()
    with vlmgauge.Client(getattr(server, protocol)) as client, ThreadPoolExecutor() as pool:
        watch = client._transport.receive(
            "WatchRun", api.WatchRunRequest(id="a"), api.WatchRunResponse
        )
        next(watch)
        in_flight = pool.submit(client.list_runs)
        background.eventually(lambda: server.servicer.calls)
        draining = pool.submit(background.run, server.rpcs.drain.finish())
        for late in (lambda: next(watch), client.list_runs):
            with pytest.raises(errors.UnavailableError):
                late()
        if outlasts:
            assert "stopping" in str(in_flight.exception())
        else:
            assert not draining.done()
            background.loop().call_soon_threadsafe(server.servicer.open.set)
            assert in_flight.result() == []
        draining.result()
    assert server.servicer.calls == ["ListRuns"]
