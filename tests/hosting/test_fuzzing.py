"""Schemathesis against the tests' own servers, by the description that each gives of itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import vlmgauge
from tests.hosting.keys import TOKENS, WRITER
from tests.stack.fake_model import write_checkpoint
from tests.stack.processes import ROOT, ProcessStack
from tests.stack.samples import GRID, write_dataset
from vlmgauge_services.hosting import SERVICE_NAMES

pytestmark = pytest.mark.system

EXAMPLES = os.environ.get("VLMGAUGE_TEST_FUZZ_EXAMPLES", "10")


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    """A stack where no made-up name leads anywhere, and the notes of its attempts to call out."""
    folder = tmp_path_factory.mktemp("sealed")
    (folder / "settings.toml").write_text(
        "hub_models = []\ncheckpoint_buckets = []\nendpoints = []"
    )
    environment = {
        "VLMGAUGE_CONFIG": str(folder / "settings.toml"),
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": os.pathsep.join(map(str, (Path(__file__).with_name("sealed"), ROOT))),
        "SEALED_NOTES": str(folder / "attempts"),
    }
    with ProcessStack(
        environment=environment, home=folder / "home", checkpoint_folders=folder, **TOKENS
    ) as stack:
        model = write_checkpoint(folder / "model")
        with vlmgauge.Client(stack.grpc, token=WRITER) as client:
            dataset = client.upload_dataset(write_dataset(folder / "data", count=2))
            run = client.run(model, dataset, **GRID)
        names = {"run": run.id, "dataset": dataset.id, "model": str(model)}
        yield stack, folder / "attempts", names


@pytest.mark.parametrize("name", SERVICE_NAMES)
def test_no_request_draws_a_server_error(sealed, tmp_path, name):
    stack, attempts, names = sealed
    process = stack.process(name)
    variables = {
        "SCHEMATHESIS_HOOKS": "tests.hosting.fuzzing_hooks",
        "FUZZING_NAMES": json.dumps(names),
        "PYTHONPATH": str(ROOT),
        "no_proxy": "127.0.0.1",
    }
    result = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run"),
            stack.addresses[name]["http"] + "/openapi.json",
            f"--header=Authorization: Bearer {WRITER}",
            *("--checks=not_a_server_error", "--phases=fuzzing", "--mode=all", "--seed=0"),
            *(f"--max-examples={EXAMPLES}", "--generation-database=none", "--no-shrink"),
            *("--max-redirects=0", "--request-timeout=60", "--suppress-health-check=all"),
        ],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert process.is_running()
    assert attempts.read_text() == ""
