"""Cells a second with four model replicas against one. The test model takes a fixed time a cell."""

import json
import tempfile
from pathlib import Path

from benchmarks.workloads import photos, timed_run
from tests.stack.fake_model import write_checkpoint
from tests.stack.replicas import replicated

SECONDS_A_CELL = 0.1
GRID = {"corruptions": "gaussian_noise,contrast,brightness", "answer_prefix": ""}


def _cells_per_second(replicas: int) -> float:
    with tempfile.TemporaryDirectory() as folder, replicated(replicas, folder) as (client, _):
        model = str(write_checkpoint(Path(folder, "model"), delay=SECONDS_A_CELL))
        timed_run(client, model, photos(1, seed=1), **GRID)
        cells, seconds = timed_run(client, model, photos(25), **GRID)
    return cells / seconds


def measure() -> dict[str, float]:
    one, four = _cells_per_second(1), _cells_per_second(4)
    return {"one_per_second": one, "four_per_second": four, "speedup": four / one}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
