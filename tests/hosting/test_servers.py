"""What each of the three servers offers to a client that is not the SDK."""

import base64
import io
import json
import struct
import zipfile
import zlib

import grpc
import httpx
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from httpx_sse import connect_sse
from openapi_spec_validator import validate
from prometheus_client.parser import text_string_to_metric_families

import vlmgauge
from tests.stack.samples import GRID, picture
from vlmgauge.v1 import corruption_pb2, evaluator_pb2, evaluator_pb2_grpc, model_pb2
from vlmgauge_services.corruption import corrupt

CONTRACTS = {"model": model_pb2, "corruption": corruption_pb2, "evaluator": evaluator_pb2}


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.http, timeout=60, trust_env=False) as client:
        yield client


@pytest.mark.parametrize("name", CONTRACTS)
def test_health_reflection_and_openapi(server, http, name):
    (service,) = CONTRACTS[name].DESCRIPTOR.services_by_name.values()
    with grpc.insecure_channel(server.addresses[name]["grpc"]) as channel:
        for checked in ("", service.full_name):
            request = health_pb2.HealthCheckRequest(service=checked)
            status = health_pb2_grpc.HealthStub(channel).Check(request).status
            assert status == health_pb2.HealthCheckResponse.SERVING
        assert service.full_name in ProtoReflectionDescriptorDatabase(channel).get_services()

    base = server.addresses[name]["http"]
    assert http.get(f"{base}/readyz").status_code == 200
    description = http.get(f"{base}/openapi.json").json()
    validate(description)
    operations = [one for path in description["paths"].values() for one in path.values()]
    assert {one["operationId"] for one in operations if one["description"]} == set(
        service.methods_by_name
    )
    assert http.get(f"{base}/docs.json").json() == description


@pytest.mark.parametrize("name", CONTRACTS)
def test_only_loopback_and_no_telemetry(server, name):
    process = server.process(name)
    assert {one.laddr.ip.removeprefix("::ffff:") for one in process.net_connections()} == {
        "127.0.0.1"
    }
    assert process.environ()["BENTOML_DO_NOT_TRACK"] == "true"


def test_a_stream_over_http_ends_explicitly(server, http):
    pixels = np.asarray(picture(0))
    request = {
        "image": {"width": 40, "height": 32, "rgb": base64.b64encode(pixels.tobytes()).decode()},
        "conditions": [{"corruption": "fog", "severity": 2}],
        "seed": 3,
    }
    url = server.addresses["corruption"]["http"] + "/v1/images:corrupt"
    with connect_sse(http, "POST", url, json=request) as source:
        variant, end = source.iter_sse()
    assert (
        base64.b64decode(variant.json()["image"]["rgb"]) == corrupt(pixels, "fog", 2, 3).tobytes()
    )
    assert end.event == "end"


def test_prometheus_follows_a_line_and_keeps_grids_apart(server, http, fake_checkpoint, questions):
    line = 'a "quoted"\nline'
    with vlmgauge.Client(server.grpc) as client:
        client.run(fake_checkpoint, questions, line=line, **GRID)
        (fake_checkpoint / "weights.json").write_text(
            json.dumps(json.loads((fake_checkpoint / "weights.json").read_text()) | {"skill": 0})
        )
        latest = client.run(fake_checkpoint, questions, line=line, **GRID)
        elsewhere = client.run(fake_checkpoint, questions, line=line, limit=3, **GRID)

    families = text_string_to_metric_families(http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    for name in ("ras", "clean_accuracy", "corrupted_accuracy"):
        shown = [
            s.value for s in samples if s.name == f"vlmgauge_{name}" and s.labels["line"] == line
        ]
        assert shown == [run.summary.metrics[name].value for run in (elsewhere, latest)]
    created = {"method": "CreateRun", "protocol": "grpc"}
    for name in ("vlmgauge_requests_total", "vlmgauge_request_duration_seconds_count"):
        assert (
            sum(s.value for s in samples if s.name == name and created.items() <= s.labels.items())
            >= 3
        )


@pytest.mark.parametrize(
    ("verb", "path", "body", "status", "cause"),
    [
        ("POST", "/v1/runs", b"{", 400, "not JSON"),
        ("POST", "/v1/runs", b"[]", 400, "JSON object"),
        ("POST", "/v1/runs", b'{"spec": {"modle": "m"}}', 400, "modle"),
        ("POST", "/v1/runs", b"{}", 400, "model"),
        ("POST", "/v1/runs", b'{"spec": {"model": "m", "dataset": "d", "seed": -1}}', 400, "seed"),
        ("POST", "/v1/runs", b'{"spec": {"model": "m", "dataset": "d"}}', 404, "no dataset 'd'"),
        ("POST", "/v1/runs", b" " * 9_000_000, 400, "larger than the limit"),
        ("GET", "/v1/runs?page_size=many", b"", 400, "page_size"),
        ("GET", "/v1/runs?page_token=x", b"", 400, "page token"),
        ("GET", "/v1/runs?pagesize=1", b"", 400, "pagesize"),
        ("GET", "/v1/runs/none/events", b"", 404, "none"),
        ("POST", "/v1/datasets", b"", 400, "no items"),
        (
            "POST",
            "/v1/datasets",
            b'{"items": [{"id": "q", "images": [{"blob": "../x"}]}]}',
            400,
            "not uploaded",
        ),
        ("POST", "/v1/images", b'{"files": ["AAAA"]}', 400, "image"),
        ("POST", "/v1/runs:import", b"", 400, "no cells"),
        ("POST", "/v1/cache:prune", b'{"unused_days": "NaN"}', 400, "unused_days"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_why(http, verb, path, body, status, cause):
    response = http.request(verb, path, content=body)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]


def upload_over_http(server, name, data):
    response = httpx.post(
        f"{server.http}/v1/datasets:upload",
        params={"name": name},
        content=data,
        timeout=120,
        trust_env=False,
    )
    if response.is_error:
        assert response.status_code == 400
        raise vlmgauge.DatasetError(response.json()["error"]["message"])
    return response.json()["digest"]


def upload_over_grpc(server, name, data):
    pieces = [data[start : start + 9000] for start in range(0, len(data), 9000)]
    requests = (evaluator_pb2.UploadDatasetRequest(name=name, data=piece) for piece in pieces)
    with grpc.insecure_channel(server.grpc) as channel:
        try:
            return evaluator_pb2_grpc.EvaluatorServiceStub(channel).UploadDataset(requests).digest
        except grpc.RpcError as error:
            refusal = error
    assert refusal.code() == grpc.StatusCode.INVALID_ARGUMENT
    raise vlmgauge.DatasetError(refusal.details())


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for name, data in files.items():
            writer.writestr(name, data)
    return archive.getvalue()


def gigapixel_png():
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", 40_000, 25_000, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", b"") + chunk(b"IEND", b"")


def one_row(image):
    return json.dumps(
        {"id": "q", "image": image, "question": "?", "options": ["x", "y"], "answer": "A"}
    )


@pytest.mark.parametrize("upload", [upload_over_http, upload_over_grpc])
class TestUploads:
    def test_a_zip_or_one_file_gives_the_items_that_the_sdk_reads(self, upload, server, questions):
        with vlmgauge.Client(server.grpc) as client:
            expected = client.upload_dataset(questions).digest
        files = {path.name: path.read_bytes() for path in questions.parent.iterdir()}
        assert upload(server, "../../set.zip", zipped(files)) == expected

        lines = ["index\tquestion\tA\tB\tC\tD\tanswer\tcategory\timage"]
        for row in map(json.loads, questions.read_text().splitlines()):
            image = base64.b64encode(files[row["image"]]).decode()
            cells = (row["id"], row["question"], *row["options"], row["answer"], row["category"])
            lines.append("\t".join((*cells, image)))
        assert upload(server, "", "\n".join(lines).encode()) == expected

    def test_the_server_opens_no_path_that_a_file_names(self, upload, server, questions):
        real = str(questions.parent / "0.png")
        for named in (real, "../" * 12 + real[1:], f"file://{real}"):
            with pytest.raises(vlmgauge.DatasetError, match="'q'"):
                upload(server, "set.jsonl", one_row(named).encode())

    @pytest.mark.parametrize(
        ("build", "cause"),
        [
            (lambda: zipped({"set.jsonl": one_row("a.png"), "a.png": gigapixel_png()}), "pixels"),
            (lambda: zipped({"set.jsonl": one_row("a.png"), "a.png": bytes(2_000_001)}), "bytes"),
            (lambda: zipped({"set.jsonl": bytes(50_000_001)}), "MAX_UNPACKED_BYTES"),
            (lambda: zipped({"set.jsonl": one_row("a.png"), "../a.png": b""}), "outside"),
            (lambda: bytes(3_000_001), "MAX_UPLOAD_BYTES"),
            (lambda: b"question,A,B,answer,image\n" + b"x\n" * 1_000_001, "MAX_ITEMS"),
        ],
        ids=["gigapixel", "large image", "zip bomb", "zip slip", "large upload", "many rows"],
    )
    def test_input_past_a_limit_is_refused_and_the_server_stays_up(
        self, upload, server, http, build, cause
    ):
        before = server.process("evaluator").pid
        with pytest.raises(vlmgauge.DatasetError, match=cause):
            upload(server, "set", build())
        assert http.get("/v1/runs").status_code == 200
        assert server.process("evaluator").pid == before
