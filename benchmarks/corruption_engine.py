"""CPU time of the 95 variants of one 640×480 photo, as separate calls on one thread.

It prints each corruption's ratio too. JPEG gains least, since both engines spend their time in the
same codec.
"""

import time
from typing import Any

import cv2
import numpy as np
from PIL import Image
from skimage import data

from vlmgauge.core.conditions import CORRUPTIONS, SEVERITIES
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption import corrupt

# The fast engine's passes are too short to time once. Each has its own seed, and all count.
PASSES = {"reference": 1, "fast": 5}


def measure() -> dict[str, Any]:
    """CPU seconds of each engine, and their ratio: by corruption, and for all 95 variants."""
    coffee = data.coffee()  # type: ignore[no-untyped-call]
    photo = np.asarray(Image.fromarray(coffee).resize((640, 480), Image.Resampling.LANCZOS))
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        seconds = {
            name: {engine: _cpu_seconds(photo, name, engine) for engine in PASSES}
            for name in CORRUPTIONS
        }
    finally:
        cv2.setNumThreads(threads)
    total = {engine: sum(row[engine] for row in seconds.values()) for engine in PASSES}
    return {
        "corruptions": {name: _with_speedup(row) for name, row in seconds.items()},
        "total": _with_speedup(total),
    }


def _cpu_seconds(photo: Pixels, name: str, engine: str) -> float:
    # A small image is enough to compile the kernels, build the tables and load the textures.
    corner = photo[:48, :64]
    for seed in range(4):
        for severity in SEVERITIES:
            corrupt(corner, name, severity, seed, engine=engine)
    corrupt(photo, name, 1, 0, engine=engine)

    start = time.process_time()
    for seed in range(PASSES[engine]):
        for severity in SEVERITIES:
            corrupt(photo, name, severity, seed, engine=engine)
    return (time.process_time() - start) / PASSES[engine]


def _with_speedup(seconds: dict[str, float]) -> dict[str, float]:
    return {**seconds, "speedup": seconds["reference"] / seconds["fast"]}


def main() -> None:
    results = measure()
    print(f"{'CPU ms, 5 severities':<22}{'reference':>10}{'fast':>9}{'speed-up':>10}")
    for name, row in {**results["corruptions"], "all 95 variants": results["total"]}.items():
        reference, fast = 1000 * row["reference"], 1000 * row["fast"]
        print(f"{name:<22}{reference:>10.1f}{fast:>9.1f}{row['speedup']:>9.1f}×")


if __name__ == "__main__":
    main()
