"""Questions a second on CUDA with batching against without, and their agreement in float32.

The checkpoint is a randomly initialised LLaVA, built here, so nothing is downloaded.
"""

import asyncio
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from tests.model.calls import checkpoint, load, picture, question, score, worded
from tests.model.tiny_checkpoints import build_checkpoint
from vlmgauge.settings import Settings
from vlmgauge_services.model.servicer import ModelServicer

ROTATIONS = 4


def _build(folder: Path, width: int, depth: int) -> None:
    """The tests' LLaVA with a language model large enough to keep a GPU at work."""
    config = transformers.AutoConfig.from_pretrained(build_checkpoint(folder, "llava"))
    heads = width // 64
    config.text_config.update(
        {
            "hidden_size": width,
            "intermediate_size": 4 * width,
            "num_hidden_layers": depth,
            "num_attention_heads": heads,
            "num_key_value_heads": heads,
            "head_dim": 64,
        }
    )
    torch.manual_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)


async def _sweep(settings: Settings, wanted: Any, images: int) -> tuple[float, np.ndarray]:
    servicer = ModelServicer(settings)

    async def ask(seeds: range) -> list[list[float]]:
        options = ["red", "green", "blue", "yellow"]
        calls = []
        for seed in seeds:
            text = "What colour is the shape? " * (1 + seed % 5)
            asked = [question(0, worded(text, np.roll(options, i))) for i in range(ROTATIONS)]
            calls.append(score(servicer, loaded, [picture(seed, 90 + seed)], *asked))
        answers = [answer for call in await asyncio.gather(*calls) for answer in call]
        if errors := {answer.error for answer in answers} - {""}:
            raise RuntimeError(errors)
        return [list(answer.probs) for answer in answers]

    try:
        loaded = (await load(servicer, wanted)).checkpoint
        await ask(range(images, images + images // 4))
        started = time.perf_counter()
        probs = await ask(range(images))
        return len(probs) / (time.perf_counter() - started), np.array(probs)
    finally:
        await servicer.close()


def compare(device: str, width: int, depth: int, images: int) -> dict[str, Any]:
    alone, batched = Settings(device=device, batch_tokens=1), Settings(device=device)
    with tempfile.TemporaryDirectory() as folder:
        _build(Path(folder), width, depth)
        usual, exact = checkpoint(folder), checkpoint(folder, dtype="float32")
        slow, fast = (asyncio.run(_sweep(s, usual, images))[0] for s in (alone, batched))
        first, second = (asyncio.run(_sweep(s, exact, images))[1] for s in (alone, batched))
    return {
        "questions": images * ROTATIONS,
        "unbatched_per_second": slow,
        "batched_per_second": fast,
        "batched_over_unbatched": fast / slow,
        "max_probability_difference": float(np.abs(first - second).max()),
    }


def measure() -> dict[str, Any]:
    if not torch.cuda.is_available():
        return {"skipped": "there is no CUDA device"}
    return {"gpu": torch.cuda.get_device_name(), **compare("cuda", 1024, 16, 128)}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
