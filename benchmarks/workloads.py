"""What the benchmarks of the whole stack share: distinct photos, and a timed run."""

import io
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from skimage import data

from tests.stack.processes import ProcessStack
from vlmgauge import Client, Example

FREE_MODEL = "benchmarks.free_model"


def photos(count: int, size: tuple[int, int] = (640, 480), seed: int = 0) -> list[Image.Image]:
    """Crops of real photos, no two alike, so that no cache can answer for another."""
    sources = [Image.fromarray(load()) for load in (data.coffee, data.astronaut, data.chelsea)]
    crops = []
    for number, margins in enumerate(np.random.default_rng(seed).uniform(0, 60, (count, 4))):
        source = sources[number % len(sources)]
        left, top, right, bottom = margins
        box = (left, top, source.width - right, source.height - bottom)
        crops.append(source.resize(size, Image.Resampling.LANCZOS, box))
    return crops


def examples(images: Sequence[Image.Image]) -> list[Example]:
    def jpeg(image: Image.Image) -> bytes:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=90)
        return file.getvalue()

    return [
        Example(
            id=f"q{number}",
            image=jpeg(image),
            question="What is in the picture?",
            options=["a cup", "a person", "a cat", "a rocket"],
            answer="ABC"[number % 3],
            category=f"group {number % 20}",
        )
        for number, image in enumerate(images)
    ]


@contextmanager
def serving(model_module: str) -> Iterator[tuple[ProcessStack, Client]]:
    with (
        tempfile.TemporaryDirectory() as home,
        ProcessStack(model_module, home=home, log_level="WARNING") as stack,
        Client(stack.grpc) as client,
    ):
        yield stack, client


def peak_memory_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def timed_run(
    client: Client, model: str, images: Sequence[Image.Image], **options: Any
) -> tuple[int, float]:
    """Cells, and the seconds from a run's creation to its final figures, with a watcher on it."""
    dataset = client.upload_dataset(examples(images))
    started = time.perf_counter()
    cells = client.run(model, dataset, **options).summary.cells
    seconds = time.perf_counter() - started
    if cells.computed != cells.planned:
        raise RuntimeError(f"Not every cell was computed: {cells}")
    return cells.computed, seconds
