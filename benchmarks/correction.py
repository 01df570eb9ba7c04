"""How often a corrected interval holds the truth, and its width against the labels alone."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vlmgauge.core.cells import Cell
from vlmgauge.metrics.formulas import where
from vlmgauge.metrics.intervals import Resampler
from vlmgauge.metrics.registry import METRICS, tallies
from vlmgauge.metrics.scores import Scores
from vlmgauge.metrics.table import Table, tabulate

TRUTH = 0.6
RATIONALES = 1500
RUNS = 2000


class Case(NamedTuple):
    passes_true: float
    """The judge's chance of passing a rationale that is grounded."""
    passes_false: float
    labels: int = 150
    per_image: int = 1
    weighted: bool = False


# A judge that passes 0.6 · 0.95 + 0.4 · 0.7 = 0.85 of the rationales is 25 points too kind.
_KIND = (0.95, 0.7)
CASES = {
    "kind": Case(*_KIND),
    "useless": Case(0.85, 0.85),
    "good": Case(0.95, 0.075),
    "ten_an_image": Case(*_KIND, per_image=10),
    "weighted": Case(*_KIND, weighted=True),
    "few_labels": Case(*_KIND, labels=25),
}


def measure() -> dict[str, dict[str, float]]:
    return {name: simulate(case, RUNS) for name, case in CASES.items()}


def simulate(case: Case, runs: int) -> dict[str, float]:
    table = _table(case)
    figures = np.array([_run(case, table, seed) for seed in range(runs)])
    judge, corrected, alone = np.moveaxis(figures, 1, 0)
    width, width_alone = ((side[:, 2] - side[:, 1]).mean() for side in (corrected, alone))
    return {
        "judge_error": float(judge[:, 0].mean() - TRUTH),
        "corrected_error": float(corrected[:, 0].mean() - TRUTH),
        "coverage": float(((corrected[:, 1] <= TRUTH) & (corrected[:, 2] >= TRUTH)).mean()),
        "width": float(width),
        "width_ratio": float(width / width_alone),
    }


def _table(case: Case) -> Table:
    weights = np.linspace(0.1, 1, RATIONALES) if case.weighted else np.ones(RATIONALES)
    return tabulate(
        Cell(f"{n:04}", 0, probs=(0.5, 0.5), weight=weight, cluster=str(n // case.per_image))
        for n, weight in enumerate(weights.tolist())
    )


def _run(case: Case, table: Table, seed: int) -> list[tuple[float | None, ...]]:
    """The value and the interval of the judge's figure, the corrected one, and the labels' own."""
    random = np.random.default_rng(seed)
    image = np.arange(RATIONALES) // case.per_image
    # Some images are easy and some are hard, so the rationales of one are much alike.
    ease = random.beta(TRUTH, 1 - TRUTH, image[-1] + 1)[image]
    truth = random.random(RATIONALES) < ease
    verdict = random.random(RATIONALES) < np.where(truth, case.passes_true, case.passes_false)
    is_labelled = random.permutation(RATIONALES) < case.labels
    sample = np.flatnonzero(is_labelled).tolist()

    run = Scores(replace(table, extras={"grounded": verdict * 1.0}))
    run.labels = {"groundedness": {run.key(n): truth[n] for n in sample}}
    alone = Scores(replace(table, extras={"grounded": where(is_labelled, truth)}))
    tallied = tallies(run.everything(), ["groundedness", "groundedness_corrected"])
    tallied["alone"] = METRICS["groundedness"].measure(alone.everything())
    figures = Resampler(run.clusters, seed).estimates(tallied)
    return [(figure.value, figure.low, figure.high) for figure in figures.values()]


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
