"""Cells a second with SmolVLM through the three services, against bare forward passes.

The two take turns, so that a drift in the machine's speed strikes both. Every cell has pixels of
its own, so the served side gains nothing from reusing an encoded image.
"""

import json
import time

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.workloads import photos, serving, timed_run
from tests.model.calls import worded

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
PREFIX = " Answer:"
OPTIONS = {
    "processor_options": {"do_image_splitting": False},
    "answer_prefix": PREFIX,
    "corruptions": "gaussian_noise,fog,motion_blur",
    "severities": [1, 3, 5],
}
TURNS, IMAGES_PER_TURN, PASSES_PER_TURN = 2, 2, 8


class BareModel:
    def __init__(self, image: Image.Image) -> None:
        processor = AutoProcessor.from_pretrained(MODEL, do_image_splitting=False)
        self._network = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
        text = worded("What is in the picture?", ["a cup", "a person", "a cat", "a rocket"])
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
        prompt = processor.apply_chat_template([turn], add_generation_prompt=True) + PREFIX
        self._inputs = processor(text=prompt, images=[image], return_tensors="pt")

    @torch.inference_mode()
    def seconds_for(self, passes: int) -> float:
        started = time.perf_counter()
        for _ in range(passes):
            self._network(**self._inputs, logits_to_keep=1, use_cache=False)
        return time.perf_counter() - started


def measure() -> dict[str, float]:
    bare = BareModel(photos(1)[0])
    bare.seconds_for(1)
    cells, served_seconds, bare_seconds = 0, 0.0, 0.0
    with serving("vlmgauge_services.model.bento") as (_, client):
        timed_run(client, MODEL, photos(1, seed=99), **OPTIONS | {"severities": [1]})
        for turn in range(TURNS):
            count, seconds = timed_run(client, MODEL, photos(IMAGES_PER_TURN, seed=turn), **OPTIONS)
            cells, served_seconds = cells + count, served_seconds + seconds
            bare_seconds += bare.seconds_for(PASSES_PER_TURN)
    served, passes = cells / served_seconds, TURNS * PASSES_PER_TURN / bare_seconds
    return {
        "cells": cells,
        "cells_per_second": served,
        "bare_passes_per_second": passes,
        "served_over_bare": served / passes,
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
