"""Reads a VLMEvalKit TSV of 1 GB and one of a quarter of that: peak memory, and how time grows.

Every image is a distinct JPEG, so each one is written to disk and decoded.
"""

import base64
import csv
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from vlmgauge.datasets import load_dataset

LARGE_BYTES = 1_000_000_000
MAX_MEMORY_MB = 500
MAX_TIME_PER_BYTE_RATIO = 1.5


def measure() -> dict[str, float | bool]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "large.tsv"
        small, large = (_write_and_read(path, size) for size in (LARGE_BYTES // 4, LARGE_BYTES))
    ratio = (large["cpu_seconds"] / large["bytes"]) / (small["cpu_seconds"] / small["bytes"])
    return {
        **large,
        **{f"quarter_{name}": value for name, value in small.items()},
        "time_per_byte_ratio": round(ratio, 2),
        "passed": large["peak_memory_mb"] < MAX_MEMORY_MB and ratio < MAX_TIME_PER_BYTE_RATIO,
    }


def _write_and_read(path: Path, size: int) -> dict[str, float]:
    rows = _write(path, size)
    # A process of its own, so that the peak is the reader's alone.
    reader = subprocess.run([sys.executable, __file__, path], stdout=subprocess.PIPE, check=True)
    figures: dict[str, float] = json.loads(reader.stdout)
    if figures["items"] != rows:
        raise RuntimeError(f"Wrote {rows} rows, but read {figures['items']} items.")
    return {"bytes": path.stat().st_size, **figures}


def _write(path: Path, size: int) -> int:
    jpeg = io.BytesIO()
    noise = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    Image.fromarray(noise).save(jpeg, "JPEG")
    rows = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t")
        writer.writerow(["index", "question", "A", "B", "C", "D", "answer", "image"])
        while file.tell() < size:
            # Decoders ignore bytes after a JPEG's end, but they make the file distinct.
            image = base64.b64encode(jpeg.getvalue() + rows.to_bytes(4)).decode()
            writer.writerow([rows, 'Which one is\n"noise"?', "w", "x", "y", "z", "B", image])
            rows += 1
    return rows


def _read(path: str) -> dict[str, float]:
    started = time.process_time()
    with load_dataset(path) as dataset:
        return {
            "items": len(dataset.items),
            "cpu_seconds": round(time.process_time() - started, 1),
            "peak_memory_mb": round(_peak_bytes() / 1e6),
        }


def _peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss would start from the peak of the process that started this one.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


if __name__ == "__main__":
    print(json.dumps(_read(sys.argv[1]) if sys.argv[1:] else measure(), indent=2))
