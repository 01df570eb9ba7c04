"""`bentoml build`, and `bentoml serve` of that Bento from another folder."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event

import httpx
import psutil
import pytest
import yaml

import vlmgauge
from tests.hosting.keys import WRITER, bearer
from tests.stack.background import eventually
from tests.stack.processes import ROOT
from vlmgauge_services.hosting import SERVICE_NAMES
from vlmgauge_services.hosting.ports import listen

pytestmark = pytest.mark.system

BENTOML = [Path(sys.executable).with_name("bentoml")]
# The real command, but one that could not bind even if the refusal under test were missing.
BENTOML_THAT_CANNOT_BIND = [
    sys.executable,
    "-c",
    "import circus.sockets, socket; circus.sockets.CircusSocket = socket.create_server = None;"
    "from bentoml_cli.cli import cli; cli()",
]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """That of a user who has built the Bento."""
    variables = {name: value for name, value in os.environ.items() if "BENTOML" not in name} | {
        "BENTOML_HOME": str(tmp_path_factory.mktemp("bentoml")),
        "BENTOML_DO_NOT_TRACK": "true",
        "HF_HUB_OFFLINE": "1",
        # It asks for uv, which `make setup` puts there.
        "PATH": os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools/bin")]),
        "VLMGAUGE_HOME": str(tmp_path_factory.mktemp("home")),
    }
    # BentoML would walk through every file of the virtual environment.
    checkout = tmp_path_factory.mktemp("checkout") / "vlmgauge"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*"))
    subprocess.run([*BENTOML, "build", "--version=test"], cwd=checkout, env=variables, check=True)
    shutil.rmtree(checkout)
    return variables


@contextmanager
def serving(environment, folder, front):
    with ExitStack() as held:
        http_port, grpc_port = (
            held.enter_context(listen("127.0.0.1", 0)).getsockname()[1] for _ in range(2)
        )
    ports = {f"{name}_{kind}_port": 0 for name in SERVICE_NAMES for kind in ("grpc", "http")}
    settings = ports | {f"{front}_grpc_port": grpc_port, "checkpoint_folders": folder}
    settings |= {"write_tokens": WRITER, "drain_seconds": 120}
    process = psutil.Popen(
        [*BENTOML, "serve", "vlmgauge:test", "--host=127.0.0.1", f"--port={http_port}"],
        cwd=folder,
        env=environment | {f"VLMGAUGE_{k.upper()}": str(v) for k, v in settings.items()},
    )
    http = httpx.Client(base_url=f"http://127.0.0.1:{http_port}", trust_env=False, timeout=200)

    def is_ready():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return http.get("/readyz").is_success

    children = []
    try:
        eventually(is_ready)
        children = process.children(recursive=True)
        yield process, http, f"127.0.0.1:{grpc_port}"
    finally:
        http.close()
        with suppress(psutil.NoSuchProcess):
            process.terminate()
        _, left = psutil.wait_procs([process, *children], timeout=60)
        for survivor in left:
            survivor.kill()
    assert left == []


def test_the_bento_asks_for_a_gpu_and_holds_no_more_than_the_product(environment):
    bento = Path(environment["BENTOML_HOME"], "bentos/vlmgauge/test")
    (service,) = yaml.safe_load((bento / "bento.yaml").read_text())["services"]
    assert service["config"]["resources"] == {"gpu": 1}
    assert {path.name for path in (bento / "src").iterdir() if path.is_dir()} == {
        "clients",
        "services",
        "deploy",
    }


def test_the_whole_stack_completes_a_run_and_drains(environment, tmp_path, questions):
    from tests.model.tiny_checkpoints import build_checkpoint

    checkpoint = build_checkpoint(tmp_path / "tiny", seed=0)
    with serving(environment, tmp_path, "evaluator") as (process, http, address):
        with vlmgauge.Client(address, token=WRITER) as client:
            run = client.run(checkpoint, questions, corruptions="fog", severities=[5])
        assert (run.state, run.summary.cells.computed) == ("succeeded", 12)
        assert http.get(f"/v1/runs/{run.id}").status_code == 401
        assert "vlmgauge_ras{" in http.get("/metrics", headers=bearer(WRITER)).text
        browser = bearer(WRITER) | {"accept": "text/html"}
        front = http.get("/", headers=browser).text
        assert ('href="/runs"' in front, "BentoML" in front) == (True, False)
        assert "There is no page at /absent." in http.get("/absent", headers=browser).text
        form = {"model": str(checkpoint), "question": "Which?", "options": ["cat", "dog"]}
        photo = {"image": questions.with_name("0.png").read_bytes()}
        scored = http.post("/v1/images:score", data=form, files=photo, headers=bearer(WRITER))
        assert sum(scored.json()["probs"]) == pytest.approx(1)
        family = [process, *process.children(recursive=True)]
        listening = {one.laddr.ip for member in family for one in member.net_connections()}
        assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}

        begun, stopping = Event(), Event()

        def slow_body():
            # More than the sockets hold, so the server has the call in hand once this is sent.
            yield b" " * 30_000_000
            begun.set()
            stopping.wait(100)
            yield b'{"unused_days": 9}'

        with ThreadPoolExecutor() as pool:
            call = pool.submit(
                http.post, "/v1/cache:prune", content=slow_body(), headers=bearer(WRITER)
            )
            assert begun.wait(100)
            process.terminate()
            eventually(lambda: http.get("/readyz").status_code == 503)
            assert http.get("/livez").status_code == 200
            assert http.get("/v1/runs", headers=bearer(WRITER)).status_code == 503
            stopping.set()
        assert call.result().status_code == 200
        process.wait(60)


def test_it_serves_one_service(environment, tmp_path):
    one = environment | {"VLMGAUGE_BENTO_SERVICE": "corruption"}
    with serving(one, tmp_path, "corruption") as (process, http, _):
        assert http.get("/v1/engine", headers=bearer(WRITER)).json()["name"] == "fast"
        assert http.get("/v1/runs", headers=bearer(WRITER)).status_code == 404
        assert "The corruption service" in http.get("/", headers=bearer(WRITER)).text
        assert not any("hosting.worker" in str(it.cmdline()) for it in process.children(True))


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({}, "0.0.0.0 without a token"),
        (
            {"VLMGAUGE_HOST": "127.0.0.1", "VLMGAUGE_WRITE_TOKENS": WRITER},
            "would listen on 0.0.0.0",
        ),
    ],
    ids=["no token", "another host"],
)
def test_bentomls_default_address_is_refused(environment, tmp_path, variables, cause):
    result = subprocess.run(
        [*BENTOML_THAT_CANNOT_BIND, "serve", "vlmgauge:test"],
        cwd=tmp_path,
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode != 0
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
