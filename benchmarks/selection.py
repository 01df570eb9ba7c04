"""Selecting 849 of 4,000 items from ready predictions and embeddings.

Three selectors answer under all 96 conditions. The time covers κ, the pool, the selection and the
seven further selections of the card.
"""

import json
import time

import numpy as np

from vlmgauge import CORRUPTIONS, Cell, Predictions
from vlmgauge.core.conditions import SEVERITIES
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.curation.selecting.benchmark import select_benchmark
from vlmgauge.curation.selecting.pool import Source, draw_pool
from vlmgauge.curation.selecting.records import SelectSpec
from vlmgauge.curation.selecting.selectors import read_selectors

POOL, SIZE, SELECTORS, CATEGORIES = 4000, 849, 3, 20
WIDTHS = (768, 384)
CONDITIONS = [(None, 0), *((name, severity) for name in CORRUPTIONS for severity in SEVERITIES)]


def measure() -> dict[str, float]:
    random = np.random.default_rng(0)
    items = [_item(number) for number in range(POOL)]
    shakiness = random.uniform(size=POOL)
    runs = [_predictions(items, shakiness, random) for _ in range(SELECTORS)]
    images, texts = (random.normal(size=(POOL, width)).astype(np.float32) for width in WIDTHS)
    sources, spec = [Source("candidates", items)], SelectSpec(size=SIZE)

    started, started_cpu = time.perf_counter(), time.process_time()
    selectors = [
        selector
        for number, run in enumerate(runs)
        for selector in read_selectors(str(number), run, sources, skip_incomplete=False)
    ]
    pool = draw_pool(sources, selectors, spec)
    benchmark = select_benchmark(sources, selectors, pool, images, texts, spec)
    return {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time() - started_cpu,
        "cells": sum(len(run.cells) for run in runs),
        "selected": len(benchmark.picks),
    }


def _item(number: int) -> Item:
    image = ImageRef(f"{number:064}", 1, 1, f"{number:064}")
    return Item(
        str(number), "Which?", tuple("wxyz"), 0, (image,), category=str(number % CATEGORIES)
    )


def _predictions(
    items: list[Item], shakiness: np.ndarray, random: np.random.Generator
) -> Predictions:
    probs = [tuple(row) for row in (0.1 + 0.6 * np.eye(4)).tolist()]
    shape = (len(items), len(CONDITIONS))
    chosen = random.integers(4, size=shape) * (random.uniform(size=shape) < shakiness[:, None])
    return Predictions(
        [
            Cell(item.id, 0, *condition, probs[option], option_mass=1.0)
            for item, row in zip(items, chosen.tolist(), strict=True)
            for condition, option in zip(CONDITIONS, row, strict=True)
        ]
    )


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
