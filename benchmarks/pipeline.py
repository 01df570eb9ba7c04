"""Cells a second through the three services with a free model, against imagecorruptions alone."""

import json
import time

import imagecorruptions
import numpy as np

from benchmarks.workloads import FREE_MODEL, photos, serving, timed_run
from vlmgauge.core.conditions import CORRUPTIONS, SEVERITIES


def measure() -> dict[str, float]:
    with serving(FREE_MODEL) as (_, client):
        timed_run(client, "free", photos(1, seed=1), answer_prefix="")
        cells, seconds = timed_run(client, "free", photos(24), answer_prefix="")

    _variants_per_second(np.asarray(photos(1, (64, 48))[0]))
    reference = _variants_per_second(np.asarray(photos(1)[0]))
    return {
        "cells": cells,
        "cells_per_second": cells / seconds,
        "reference_per_second": reference,
        "speedup": cells / seconds / reference,
    }


def _variants_per_second(image: np.ndarray) -> float:
    started = time.perf_counter()
    for name in CORRUPTIONS:
        for severity in SEVERITIES:
            imagecorruptions.corrupt(image, severity, corruption_name=name)
    return len(CORRUPTIONS) * len(SEVERITIES) / (time.perf_counter() - started)


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
