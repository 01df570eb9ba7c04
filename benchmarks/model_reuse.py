"""The time of a second question about an image against the first, through the model servicer.

Each question is a call of its own, with other words. A second servicer, which keeps no image,
then answers the second questions from scratch, to show that reuse does not move a probability.
"""

import asyncio
import json
import time
from statistics import median
from typing import Any

import numpy as np
from skimage import data

from tests.model.calls import checkpoint, load, question, score, worded
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.servicer import ModelServicer

MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
FIRST = question(0, worded("What is in the picture?", ["a cat", "a person", "a cup", "a rocket"]))
SECOND = question(0, worded("Where was this taken?", ["indoors", "a beach", "a field", "a city"]))


async def _ask(cache: bool, questions: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The seconds that each question took for each photo, and the last one's probabilities."""
    servicer = ModelServicer(Settings() if cache else Settings(image_cache_bytes=0))
    try:
        info = await load(servicer, checkpoint(MODEL, {"do_image_splitting": "false"}))
        seconds, probs = [], []
        for photo in (data.astronaut(), data.chelsea(), data.coffee(), data.rocket()):
            for asked in questions:
                started = time.perf_counter()
                (answer,) = await score(
                    servicer, info.checkpoint, [photo], asked, prefix=" Answer:"
                )
                seconds.append(time.perf_counter() - started)
                if answer.error:
                    raise RuntimeError(answer.error)
            probs.append(list(answer.probs))
        return np.reshape(seconds, (-1, len(questions))), np.array(probs)
    finally:
        await servicer.close()


def measure() -> dict[str, Any]:
    seconds, reused = asyncio.run(_ask(True, [FIRST, SECOND]))
    _, from_scratch = asyncio.run(_ask(False, [SECOND]))
    first, second = seconds.T.tolist()
    return {
        "model": MODEL,
        "images": len(first),
        "first_seconds": median(first),
        "second_seconds": median(second),
        "second_over_first": median(b / a for a, b in zip(first, second, strict=True)),
        "max_probability_difference": float(np.abs(reused - from_scratch).max()),
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
