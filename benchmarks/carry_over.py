"""Whether items that are selected on some models are sharper for another, and what decides that.

Three real checkpoints answer 121 questions under the quick grid. Each is then held out in turn,
and the others select. The runs are cached, so only the first use takes long.
"""

import json
import os
import random
import tempfile
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import rankdata

import vlmgauge
from vlmgauge.curation.selecting.greedy import gini

MODELS = (
    "HuggingFaceTB/SmolVLM-256M-Instruct",
    "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    "HuggingFaceTB/SmolVLM-500M-Instruct",
)
# The paper keeps 849 of 4,000.
SHARE_KEPT = 0.2
DRAWS = 2000


def _rows(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_text().splitlines()))


def write_pool(data: Path, path: Path) -> None:
    """A-OKVQA's questions, and SugarCrepe's pairs of a true and a false caption."""
    rows = [
        {key: row[key] for key in ("id", "question", "options", "answer")}
        | {"image": str(data / "aokvqa" / row["image"]), "category": "questions"}
        for row in _rows(data / "aokvqa" / "questions.jsonl")
    ]
    order = random.Random(0)
    for row in _rows(data / "labelled" / "caption-pairs.jsonl"):
        sides = order.sample("ab", 2)
        rows.append(
            {
                "id": row["id"],
                "image": str(data / "labelled" / row["image"]),
                "question": "Which caption fits the image?",
                "options": [row[f"rationale_{side}"] for side in sides],
                "answer": "AB"[sides.index(row["preferred"])],
                "category": "captions",
            }
        )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


class Pool:
    """Each model's picks, by item and condition."""

    def __init__(
        self, rows: Sequence[dict[str, Any]], runs: Sequence[vlmgauge.Predictions]
    ) -> None:
        self.ids = [row["id"] for row in rows]
        self.is_question = np.array([row["category"] == "questions" for row in rows])
        self.image = np.unique([row["image"] for row in rows], return_inverse=True)[1]
        conditions = sorted({str(cell.condition) for cell in runs[0].cells})
        conditions.sort(key=lambda name: name != "clean")
        by_cell = [{(c.item, str(c.condition)): np.argmax(c.probs) for c in r.cells} for r in runs]
        self.picks = np.array(
            [[[run[item, name] for name in conditions] for item in self.ids] for run in by_cell]
        )
        self.kappa = _kappa(self.picks)

    def centred(self, values: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Less the mean of its source. Four options vary more than two, for any model."""
        values, kinds = values[..., items].astype(float), self.is_question[items]
        for kind in np.unique(kinds):
            values[..., kinds == kind] -= values[..., kinds == kind].mean(axis=-1, keepdims=True)
        return values

    def gain(
        self, items: np.ndarray, held_out: int, selectors: Sequence[int], ties: np.ndarray
    ) -> float:
        """The held-out model's κ on the items of highest κ, less that on a like random set."""
        merit = self.kappa[list(selectors)].mean(axis=0)[items]
        kept = np.lexsort((ties, -merit))[: round(SHARE_KEPT * len(items))]
        return float(self.centred(self.kappa[held_out], items)[kept].mean())

    def correlation(self, first: np.ndarray, second: np.ndarray, items: np.ndarray) -> float:
        """Of ranks, within each source."""
        ranks = self.centred(rankdata([first, second], axis=1), items)
        return float(np.corrcoef(ranks)[0, 1])

    def estimate(self, figure: Callable[[np.ndarray], float]) -> list[float]:
        """The figure, and its 95% interval from resampling images."""
        draws = np.random.default_rng(0)
        of_image = [np.flatnonzero(self.image == n) for n in range(self.image.max() + 1)]
        resampled = [
            figure(
                np.concatenate([of_image[n] for n in draws.choice(len(of_image), len(of_image))])
            )
            for _ in range(DRAWS)
        ]
        whole = np.mean([figure(np.arange(len(self.ids))) for _ in range(100)])
        return np.round([whole, *np.nanpercentile(resampled, [2.5, 97.5])], 3).tolist()


def _kappa(picks: np.ndarray) -> np.ndarray:
    return gini((picks[..., None] == np.arange(4)).sum(axis=-2))


def _panels(size: int) -> list[tuple[int, tuple[int, ...]]]:
    """Each model held out, with each panel of that many others."""
    models = range(len(MODELS))
    return [(n, panel) for n in models for panel in combinations(set(models) - {n}, size)]


def analyse(pool: Pool) -> dict[str, Any]:
    draws, everything = np.random.default_rng(0), np.arange(len(pool.ids))

    def mean_gain(size: int) -> Callable[[np.ndarray], float]:
        return lambda items: float(
            np.mean([pool.gain(items, *one, draws.random(len(items))) for one in _panels(size)])
        )

    def halves(items: np.ndarray) -> float:
        """Within one model, between two halves of the corruptions. Both halves have clean."""
        first, second = np.split(1 + draws.permutation(pool.picks.shape[-1] - 1), 2)
        kappas = [_kappa(pool.picks[..., [0, *half]]) for half in (first, second)]
        return float(
            np.mean([pool.correlation(*pair, items) for pair in zip(*kappas, strict=True)])
        )

    def no_gain(candidates: int, size: int) -> float:
        """The share of single trials, on so many candidates, that show no gain."""
        trials = (
            pool.gain(draws.permutation(everything)[:candidates], *one, draws.random(candidates))
            for _ in range(DRAWS // 10)
            for one in _panels(size)
        )
        return round(float(np.mean([gain <= 0 for gain in trials])), 3)

    return {
        "mean_kappa": dict(zip(MODELS, pool.kappa.mean(axis=1).round(3).tolist(), strict=True)),
        "steady_share": dict(
            zip(MODELS, (pool.kappa == 0).mean(axis=1).round(3).tolist(), strict=True)
        ),
        "correlation_of_halves": pool.estimate(halves),
        "correlation_of_models": {
            f"{MODELS[a]} and {MODELS[b]}": pool.estimate(
                lambda items, pair=(a, b): pool.correlation(*pool.kappa[list(pair)], items)
            )
            for a, b in combinations(range(len(MODELS)), 2)
        },
        "gain_of_the_selector_itself": round(
            float(np.mean([pool.gain(everything, n, [n], everything) for n in range(len(MODELS))])),
            3,
        ),
        "gain_by_selectors": {size: pool.estimate(mean_gain(size)) for size in (1, 2)},
        "gain_of_a_second_selector": pool.estimate(
            lambda items: mean_gain(2)(items) - mean_gain(1)(items)
        ),
        "gain_by_held_out_model": {
            MODELS[n]: pool.estimate(
                lambda items, one=(n, panel): pool.gain(items, *one, draws.random(len(items)))
            )
            for n, panel in _panels(2)
        },
        "trials_with_no_gain": {
            f"{candidates} candidates, {size} selectors": no_gain(candidates, size)
            for candidates in (28, 60, len(everything))
            for size in (1, 2)
        },
    }


def _gain_of_select(
    pool: Pool, path: Path, runs: Sequence[vlmgauge.Evaluation]
) -> dict[int, float]:
    """`vlmgauge select` as it comes, which weighs diversity as much as κ."""
    centred, gains = pool.centred(pool.kappa, np.arange(len(pool.ids))), {}
    with vlmgauge.Client() as client:

        def gain(held_out: int, panel: Sequence[int]) -> float:
            benchmark = client.select(
                path,
                output=path.with_name("selected.jsonl"),
                predictions=[runs[n].run.id for n in panel],
                size=round(SHARE_KEPT * len(pool.ids)),
            )
            return centred[held_out, [pool.ids.index(pick.item) for pick in benchmark.picks]].mean()

        for size in (1, 2):
            gains[size] = round(float(np.mean([gain(*one) for one in _panels(size)])), 3)
    return gains


def measure() -> dict[str, Any]:
    if not (data := os.environ.get("VLMGAUGE_TEST_DATA")):
        return {"skipped": "VLMGAUGE_TEST_DATA is not set"}
    with tempfile.TemporaryDirectory() as scratch:
        write_pool(Path(data).resolve(), path := Path(scratch, "pool.jsonl"))
        options = {"corruptions": "quick", "processor_options": {"do_image_splitting": "false"}}
        runs = [vlmgauge.evaluate(model, path, **options) for model in MODELS]
        pool = Pool(_rows(path), runs)
        return analyse(pool) | {"gain_with_diversity": _gain_of_select(pool, path, runs)}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
