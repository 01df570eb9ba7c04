"""How well the default judges agree with people, on the labelled sets in VLMGAUGE_TEST_DATA.

The statements judge's threshold was chosen on the facts and captions. So its figures there are also
given out of fold: each image is judged with the threshold that is best on all the others.

With --record, it also writes the figures that runs show beside those of these judges.
"""

import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import serving
from vlmgauge import Client
from vlmgauge.core.judges import Ratings
from vlmgauge.judging.agreement import Outcome, confusion_figures
from vlmgauge.judging.check import JudgeCheck
from vlmgauge.judging.ratings_file import read_ratings
from vlmgauge_services.evaluator.judges.measured import RECORD, DecisionKind, Measurement

FIVE = ("facts", "captions", "caption-pairs", "advert-comments", "question-rationales")
SETS = (*FIVE, "answers", "free-text")
_THRESHOLDS = np.arange(0.05, 1, 0.05)
_RECORDED: dict[str, tuple[str, str, DecisionKind | None]] = {
    "facts": ("groundedness", "FaithScore's single facts", None),
    "captions": ("groundedness", "SugarCrepe's captions", None),
    "answers": ("groundedness", "FaithScore's whole answers", None),
    "advert-comments": ("consistency", "people's comments on adverts, a proxy", "persuasion"),
    "question-rationales": ("consistency", "A-OKVQA's rationales, a proxy", "multiple choice"),
    "free-text": ("consistency", "A-OKVQA's rationales without options, a proxy", "free text"),
}


def ratings_of(name: str) -> Ratings:
    """`free-text` is the question rationales with their options withheld."""
    folder = Path(os.environ["VLMGAUGE_TEST_DATA"], "labelled")
    if name != "free-text":
        return read_ratings(folder / f"{name}.jsonl")
    labels = (
        one.model_copy(update={"rationale": one.rationale.model_copy(update={"options": ()})})
        for one in ratings_of("question-rationales").labels
    )
    return Ratings(labels=tuple(labels))


def out_of_fold(checks: dict[str, JudgeCheck]) -> dict[str, Any]:
    cases = {}
    for name, check in checks.items():
        pairs = zip(ratings_of(name).labels, check.judged, strict=True)
        cases[name] = [
            (label.rationale.image, *label.grounded.values(), judged.groundedness.score)
            for label, judged in pairs
            if judged.groundedness.passed is not None
        ]

    def merit(threshold: float, left_out: str) -> float:
        total = 0.0
        for own in cases.values():
            labels, scores = np.array([case[1:] for case in own if case[0] != left_out]).T
            passed = scores >= threshold
            total += passed[labels == 1].mean() - passed[labels == 0].mean()
        return total

    images = {image for own in cases.values() for image, *_ in own}
    best = {image: max(_THRESHOLDS, key=lambda it: merit(it, image)) for image in images}
    figures: dict[str, Any] = {"thresholds": [min(best.values()), max(best.values())]}
    for name, own in cases.items():
        outcomes = [Outcome(image, label, score >= best[image]) for image, label, score in own]
        figures[name] = dict(confusion_figures(outcomes, seed=0)["balanced_accuracy"])
    return figures


def _check(client: Client, name: str) -> tuple[JudgeCheck, dict[str, Any]]:
    start = time.perf_counter()
    check = client.check_judges(ratings_of(name))
    ((role, figures),) = check.metrics.items()
    shown = {figure: dict(it) for figure, it in figures.items() if "fleiss" not in figure}
    return check, shown | {"judge": check.judges[role], "seconds": time.perf_counter() - start}


def measure(names: Sequence[str] = SETS) -> dict[str, Any]:
    if "VLMGAUGE_TEST_DATA" not in os.environ:
        return {"skipped": "it needs VLMGAUGE_TEST_DATA."}
    checks, result = {}, {}
    with serving("vlmgauge_services.model.bento") as (_, client):
        for name in names:
            checks[name], result[name] = _check(client, name)
    if {"facts", "captions"} <= checks.keys():
        result["out_of_fold"] = out_of_fold({name: checks[name] for name in ("facts", "captions")})
    if set(FIVE) <= checks.keys():
        result["minutes_for_five"] = sum(result[name]["seconds"] for name in FIVE) / 60
    return result


def record(result: dict[str, Any]) -> None:
    entries = []
    for name, (role, labels, kind) in _RECORDED.items():
        figure = result["out_of_fold"].get(name) or result[name]["balanced_accuracy"]
        entry = Measurement(
            role=role,
            labels=labels,
            kind=kind,
            judge=result[name]["judge"],
            balanced_accuracy={part: round(number, 3) for part, number in figure.items()},
        )
        entries.append(entry.model_dump())
    Path(str(RECORD)).write_text(json.dumps(entries, indent=2) + "\n")


if __name__ == "__main__":
    is_recorded = sys.argv[1:] == ["--record"]
    found = measure(SETS if is_recorded else sys.argv[1:] or SETS)
    print(json.dumps(found, indent=2))
    if is_recorded:
        record(found)
