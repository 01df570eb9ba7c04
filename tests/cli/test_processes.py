"""The commands as processes that start the services themselves."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

import vlmgauge
from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint

FREE_PORTS = {
    f"VLMGAUGE_{name}_{kind}_PORT": "0"
    for name in ("MODEL", "CORRUPTION", "EVALUATOR")
    for kind in ("GRPC", "HTTP")
}


@pytest.fixture
def launch(tmp_path):
    @contextmanager
    def launched(*arguments, **variables):
        environment = (
            os.environ | FREE_PORTS | {"VLMGAUGE_HOME": str(tmp_path / "home")} | variables
        )
        with subprocess.Popen(
            [sys.executable, "-m", "vlmgauge", *map(str, arguments)],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            # A shell that runs the tests in the background has them ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    return launched


@pytest.fixture
def fake_peers(server):
    return {
        f"VLMGAUGE_{name.upper()}_ADDRESS": server.addresses[name]["grpc"]
        for name in ("model", "corruption")
    }


def finish(process, code=0):
    out, err = process.communicate(timeout=200)
    assert (process.returncode, "Traceback" in err) == (code, False), err
    return out, err


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.system
def test_a_real_checkpoint_overwritten_in_place_is_scored_anew(launch, questions, tmp_path):
    from tests.model.tiny_checkpoints import build_checkpoint

    folder = build_checkpoint(tmp_path / "tiny", seed=0)
    with launch("serve") as serving:
        address = serving.stdout.readline().split()[2]
        with vlmgauge.Client(address) as client:
            runs = [client.run(folder, questions, corruptions="fog", severities=[5])]
            runs += [client.run(folder, questions, corruptions="fog", severities=[5])]
            build_checkpoint(folder, seed=1)
            runs += [client.run(folder, questions, corruptions="fog", severities=[5])]
        children = psutil.Process(serving.pid).children(recursive=True)
        serving.send_signal(signal.SIGINT)
        finish(serving)

    assert [run.summary.cells.computed for run in runs] == [12, 0, 12]
    assert runs[0].summary.metrics == runs[1].summary.metrics != runs[2].summary.metrics
    assert len(children) == 3
    assert all(map(is_gone, children))


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.system
def test_a_stopped_command_leaves_no_process_and_repeating_it_resumes(
    launch, fake_peers, questions, tmp_path, stop, code
):
    checkpoint = write_checkpoint(tmp_path / "slow", delay=0.06)
    arguments = ("run", "--model", checkpoint, "--dataset", questions, "--no-cache", "--json", "-")
    arguments += ("--corruptions", "contrast,pixelate,gaussian_noise")
    with launch(*arguments, **fake_peers) as process:
        next(line for line in process.stderr if "RAS" in line)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(stop)
        finish(process, code)
    assert len(children) == 2
    if stop == signal.SIGINT:
        assert all(map(is_gone, children))
    eventually(lambda: all(map(is_gone, children)))

    with launch(*arguments, **fake_peers) as process:
        cells = json.loads(finish(process)[0])["cells"]
    assert cells["cached"] + cells["computed"] == 96 > cells["computed"]


@pytest.mark.system
def test_two_commands_share_a_new_home(launch, fake_peers, questions, tmp_path, database_url):
    checkpoint = write_checkpoint(tmp_path / "model", delay=0.005)
    arguments = ("run", "--model", checkpoint, "--dataset", questions, "--json", "-")
    arguments += ("--corruptions", "contrast,pixelate")
    variables = fake_peers | {"VLMGAUGE_DATABASE_URL": database_url or ""}
    with launch(*arguments, **variables) as one, launch(*arguments, **variables) as other:
        first, second = (json.loads(finish(process)[0]) for process in (one, other))
    assert first["run"] != second["run"]
    assert first["metrics"] == second["metrics"]


@pytest.mark.parametrize("flag", ["--grpc-port", "--http-port"])
@pytest.mark.system
def test_a_port_in_use_is_named(launch, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with launch("serve", "corruption", flag, port) as process:
            _, err = finish(process, 2)
    assert f"127.0.0.1:{port}: Address already in use" in err


@pytest.mark.system
def test_a_dead_peer_is_named(launch, fake_peers, fake_checkpoint, questions):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        dead = {"VLMGAUGE_MODEL_ADDRESS": address, "VLMGAUGE_PEER_PATIENCE_SECONDS": "0.2"}
        arguments = ("run", "--model", fake_checkpoint, "--dataset", questions)
        with launch(*arguments, **fake_peers | dead) as process:
            _, err = finish(process, 4)
    assert f"Cannot reach the model service at {address}" in err
