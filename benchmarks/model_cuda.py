"""Questions a second on CUDA with batching against without, and how far their answers agree.

The checkpoint has the architecture and size of Qwen2.5-VL-3B. It is randomly initialised and built
here, so nothing is downloaded.
"""

import asyncio
import gc
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from tests.model.calls import checkpoint, load, picture, question, score, worded
from tests.model.tiny_checkpoints import build_checkpoint
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.servicer import ModelServicer

IMAGES = 32
OPTIONS = ["red", "green", "blue", "yellow"]
TEXT = {
    "vocab_size": 151_936,
    "hidden_size": 2048,
    "intermediate_size": 11_008,
    "num_hidden_layers": 36,
    "layer_types": ["full_attention"] * 36,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
}
VISION = {
    "depth": 32,
    "hidden_size": 1280,
    "intermediate_size": 3420,
    "num_heads": 16,
    "out_hidden_size": 2048,
    "fullatt_block_indexes": [7, 15, 23, 31],
    "window_size": 112,
}


def _build(folder: Path) -> int:
    """Grows the tests' tiny checkpoint, and gives its number of parameters."""
    config = transformers.AutoConfig.from_pretrained(build_checkpoint(folder, "qwen2_5_vl"))
    config.text_config.update(TEXT)
    config.vision_config.update(VISION)
    processor = transformers.AutoProcessor.from_pretrained(folder, max_pixels=1280 * 28 * 28)
    processor.save_pretrained(folder)
    (folder / "model.safetensors").unlink()
    torch.manual_seed(0)
    with torch.device("cuda"):
        network = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    network.save_pretrained(folder)
    return int(network.num_parameters())


async def _sweep(settings: Settings, wanted: Any, images: int) -> tuple[list[float], np.ndarray]:
    """The pace with one question an image and with four, and all the probabilities."""
    servicer = ModelServicer(settings)

    async def ask(first: int, rotations: int) -> tuple[float, list[list[float]]]:
        calls = []
        for seed in range(first, first + images):
            text = "What colour is the shape? " * (1 + seed % 5)
            asked = [question(0, worded(text, np.roll(OPTIONS, i))) for i in range(rotations)]
            calls.append(score(servicer, loaded, [picture(seed, 640, 480)], *asked))
        started = time.perf_counter()
        answers = [answer for call in await asyncio.gather(*calls) for answer in call]
        if errors := {answer.error for answer in answers} - {""}:
            raise RuntimeError(errors)
        pace = len(answers) / (time.perf_counter() - started)
        print(
            f"{wanted.dtype}, {settings.batch_tokens=}, {rotations=}: {pace:.1f}/s", file=sys.stderr
        )
        return pace, [list(answer.probs) for answer in answers]

    try:
        loaded = (await load(servicer, wanted)).checkpoint
        await ask(2 * images, 1)
        (one, first), (four, second) = await ask(0, 1), await ask(images, 4)
        return [one, four], np.array(first + second)
    finally:
        await servicer.close()


def _compare(folder: str, dtype: str, images: int) -> dict[str, Any]:
    sweeps = []
    for settings in (Settings(device="cuda", batch_tokens=1), Settings(device="cuda")):
        gc.collect()
        torch.cuda.empty_cache()
        wanted = checkpoint(folder, dtype=dtype, backend="transformers")
        sweeps.append(asyncio.run(_sweep(settings, wanted, images)))
    (slow, alone), (fast, batched) = sweeps
    return {
        "questions": len(alone),
        "unbatched_per_second": slow,
        "batched_per_second": fast,
        "batched_over_unbatched": np.divide(fast, slow).tolist(),
        "max_probability_difference": float(np.abs(alone - batched).max()),
        "spread_between_questions": float(alone.std(axis=0).mean()),
    }


def measure() -> dict[str, Any]:
    if not torch.cuda.is_available():
        return {"skipped": "there is no CUDA device"}
    with tempfile.TemporaryDirectory() as folder:
        return {
            "gpu": torch.cuda.get_device_name(),
            "parameters": _build(Path(folder)),
            "bfloat16": _compare(folder, "bfloat16", IMAGES),
            "float32": _compare(folder, "float32", IMAGES // 4),
        }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
