"""The evaluator's peak memory over items of four 12-megapixel photos, with a fake model."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.workloads import examples, peak_memory_mb, photos, serving
from tests.stack.fake_model import write_checkpoint

SIZE = (4000, 3000)
PHOTOS = 4


def measure() -> dict[str, float]:
    return {"one_run_peak_mb": _peak_mb(1), "four_runs_peak_mb": _peak_mb(4)}


def _peak_mb(count: int) -> float:
    """From the start of the process, so with the uploads. No two runs have a photo in common."""
    with (
        tempfile.TemporaryDirectory() as folder,
        serving("tests.stack.fake_bento") as (stack, client),
    ):
        model, datasets = write_checkpoint(Path(folder)), []
        for seed in range(count):
            each = examples(photos(PHOTOS, SIZE, seed))
            item = replace(each[0], image=[one.image for one in each])
            datasets.append(client.upload_dataset([item]))
        evaluator = stack.process("evaluator")
        runs = [
            client.create_run(model, dataset, corruptions="gaussian_noise") for dataset in datasets
        ]
        for run in runs:
            if (cells := client.wait(run.id).summary.cells).computed != 6:
                raise RuntimeError(f"Not the clean cell and five severities: {cells}")
        return peak_memory_mb(evaluator.pid)


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
