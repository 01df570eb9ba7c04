"""The figures of 80,000 stored persuasion cells, with their evidence against without it."""

import json
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np

from vlmgauge.core.cells import Cell, Evidence, Trial
from vlmgauge.core.conditions import CLEAN, CORRUPTIONS, SEVERITIES, Condition
from vlmgauge.core.items import ImageRef
from vlmgauge.core.judges import Claim, Judgement
from vlmgauge.core.settings import Settings
from vlmgauge.metrics import summarize
from vlmgauge.metrics.formulas import yes_no_probs
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.evaluator.store.runs import new_run

ITEMS = 834
RATIONALE = "The bulb hangs from a black cable, in front of blurred trees. " * 10


def measure(items: int = ITEMS) -> dict[str, float]:
    cells = _cells(items)
    image = ImageRef("a" * 64, 640, 480, "b" * 64)
    trial = Trial(image=image, margin=0.5, option_mass=1.0, rationale=RATIONALE)
    claims = (Claim(text="a black cable", supported=True, probability=0.9),) * 10
    evidence = Evidence(
        image=image,
        consistency=Judgement(passed=True, judged_text=RATIONALE),
        groundedness=Judgement(passed=True, claims=claims),
        edited=trial,
        control=trial,
    )
    bare = _figures(cells)
    full = _figures([replace(cell, rationale=RATIONALE, evidence=evidence) for cell in cells])
    return {
        "cells": len(cells),
        **full,
        "time_ratio": full["cpu_seconds"] / bare["cpu_seconds"],
        "memory_ratio": full["peak_memory_mb"] / bare["peak_memory_mb"],
    }


def _cells(items: int) -> list[Cell]:
    grid = [CLEAN, *(Condition(name, level) for name in CORRUPTIONS for level in SEVERITIES)]
    margins = np.random.default_rng(0).normal(size=(items, len(grid))).tolist()
    return [
        Cell(
            f"p{item}",
            item % 2,
            *condition,
            probs=yes_no_probs(margin),
            margin=margin,
            edited_margin=margin / 2,
            consistent=margin > 0,
            grounded=margin < 1,
        )
        for item in range(items)
        for condition, margin in zip(grid, margins[item], strict=True)
    ]


def _figures(cells: list[Cell]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as home:
        store, run = Store(Settings(home=Path(home), database_url=None)), new_run(state="succeeded")
        store.runs.create_ended(run, cells, "benchmark")
        started = time.process_time()
        summarize(store.cells.stream(run.id, light=True))
        seconds = time.process_time() - started
        tracemalloc.start()
        summarize(store.cells.stream(run.id, light=True))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        store.close()
    return {"cpu_seconds": seconds, "peak_memory_mb": peak / 1e6}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
