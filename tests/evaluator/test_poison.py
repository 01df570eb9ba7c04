"""Items that really kill a process, whichever of the three it is."""

import json
import os
import subprocess
import sys

import pytest

import vlmgauge
from tests.stack.fake_model import write_checkpoint
from tests.stack.processes import PYTHONPATH, ProcessStack
from tests.stack.samples import picture, write_dataset

pytestmark = pytest.mark.system

KILLERS = """
import os, signal
import vlmgauge

@vlmgauge.task("risky")
class Risky(vlmgauge.Task):
    async def examine(self, item, spec, model):
        if item.question == "kill the evaluator":
            os.kill(os.getpid(), signal.SIGKILL)
        return await super().examine(item, spec, model)

@vlmgauge.corruption("brittle", version=1)
def brittle(image, severity, rng):
    if image.shape[1] == 33:
        os.kill(os.getpid(), signal.SIGKILL)
    return image // 2
"""
GRID = {"task": "risky", "corruptions": "brittle", "severities": [1, 5]}


@pytest.fixture
def killers(tmp_path):
    (file := tmp_path / "killers.py").write_text(KILLERS)
    return file


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("poison", "lost", "cause"),
    [
        ({"question": "crash the process"}, 3, "The model service crashed"),
        ({"image": "odd.png"}, 2, "The corruption service crashed"),
    ],
)
def test_the_item_fails_alone_and_another_run_ends_whole(tmp_path, killers, poison, lost, cause):
    bad = write_dataset(tmp_path / "bad", 4, {3: poison})
    picture(7, (33, 32)).save(bad.with_name("odd.png"))
    model = write_checkpoint(tmp_path / "model", delay=0.05)
    with (
        ProcessStack(home=tmp_path / "home", plugins=killers) as stack,
        vlmgauge.Client(stack.grpc) as client,
    ):
        other = client.create_run(model, write_dataset(tmp_path / "good", 20), seed=1, **GRID)
        *_, run = client.watch(client.create_run(model, bad, **GRID).id)
        failed = [cell for cell in client.predictions(run.id).cells if cell.error]
        assert client.wait(other.id).summary.cells.done == 60
    assert (run.state, run.summary.cells.done) == ("incomplete", 12)
    assert [(cell.item, cause in cell.error) for cell in failed] == [("q3", True)] * lost


@pytest.mark.timeout(600)
def test_a_command_outlives_an_item_that_kills_its_own_evaluator(tmp_path, killers):
    dataset = write_dataset(tmp_path / "bad", 4, {3: {"question": "kill the evaluator"}})
    model, cells = write_checkpoint(tmp_path / "model"), tmp_path / "cells.jsonl"
    with ProcessStack(home=tmp_path / "peers") as peers:
        environment = os.environ | {
            "PYTHONPATH": PYTHONPATH,
            "VLMGAUGE_HOME": str(tmp_path / "home"),
            "VLMGAUGE_MODEL_ADDRESS": peers.addresses["model"]["grpc"],
            "VLMGAUGE_CORRUPTION_ADDRESS": peers.addresses["corruption"]["grpc"],
        }
        words = ["run", "--model", model, "--dataset", dataset, "--plugin", killers]
        words += ["--task", "risky", "--corruptions", "none", "--json", "-", "--predictions", cells]
        command = [sys.executable, "-m", "vlmgauge", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 4, done.stderr
    result = json.loads(done.stdout)
    assert (result["state"], result["cells"]["failed"]) == ("incomplete", 1), done.stderr
    assert "died 3 times in a row while the run was working on item 'q3'" in cells.read_text()
