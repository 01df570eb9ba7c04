"""A whole sweep of 81,504 cells against a tenth of it, with a free model.

The images are small, so that a cost which grows with the run is not hidden behind the corruptions'.
"""

import json

from benchmarks.workloads import FREE_MODEL, peak_memory_mb, photos, serving, timed_run

ITEMS = 849
SIZE = (64, 48)


def measure() -> dict[str, float]:
    tenth, whole = _sweep(round(ITEMS / 10)), _sweep(ITEMS)
    return {
        **whole,
        **{f"tenth_{name}": value for name, value in tenth.items()},
        "time_ratio": whole["ms_per_cell"] / tenth["ms_per_cell"],
        "memory_ratio": whole["peak_memory_mb"] / tenth["peak_memory_mb"],
    }


def _sweep(items: int) -> dict[str, float]:
    with serving(FREE_MODEL) as (stack, client):
        timed_run(client, "free", photos(1, SIZE, seed=1), answer_prefix="")
        cells, seconds = timed_run(client, "free", photos(items, SIZE), answer_prefix="")
        peak = peak_memory_mb(stack.process("evaluator").pid)
    return {"cells": cells, "ms_per_cell": 1000 * seconds / cells, "peak_memory_mb": peak}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
