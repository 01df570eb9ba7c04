"""Each judge's balanced accuracy on planted cases, with real weights, through the services.

Half of the rationales cite one invented object, and half of the decisions are flipped. The cases
are model-labelled. Those on scikit-image's photos always run, and the rest need
VLMGAUGE_TEST_DATA. Name judges on the command line to run only those.
"""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import skimage.data

from benchmarks.workloads import serving
from vlmgauge import Client, JudgeSpec, Rationale
from vlmgauge.core.judges import LabelledRationale, Ratings

PLANTED = Path(__file__).with_name("planted")
ROLES = {
    "support": "consistency",
    "entailment": "consistency",
    "llm": "consistency",
    "statements": "groundedness",
    "atomic": "groundedness",
    "direct": "groundedness",
    "similarity": "groundedness",
}


def planted(role: str) -> Ratings:
    name = "verdicts.jsonl" if role == "consistency" else "rationales.jsonl"
    cases = map(json.loads, (PLANTED / name).read_text().splitlines())
    return Ratings(labels=tuple(filter(None, map(_labelled, cases))))


def _labelled(case: dict[str, Any]) -> LabelledRationale | None:
    fields = {"id": case["id"], "text": case["rationale"]}
    if "consistent" in case:
        rationale = Rationale(**fields, decision=case["decision"] == "yes")
        return LabelledRationale(rationale=rationale, consistent={"planted": case["consistent"]})
    folder = os.environ.get("VLMGAUGE_TEST_DATA") if "/" in case["image"] else skimage.data.data_dir
    if not folder:
        return None
    rationale = Rationale(**fields, image=Path(folder, case["image"]), message=case["message"])
    return LabelledRationale(rationale=rationale, grounded={"planted": case["grounded"]})


def figures(client: Client, judge: str) -> dict[str, Any]:
    role = ROLES[judge]
    spec = JudgeSpec.model_validate({"consistency": "none", "groundedness": "none", role: judge})
    check = client.check_judges(planted(role), judges=spec)
    names = ("balanced_accuracy", "cohen_kappa", "coverage")
    result: dict[str, Any] = {name: dict(check.metrics[role][name]) for name in names}
    if check.calibration:
        result["calibrated_threshold"] = check.calibration.threshold
        result["held_out"] = dict(check.calibration.held_out["balanced_accuracy"])
    if role == "consistency":
        texts = (PLANTED / "descriptions.txt").read_text().splitlines()
        judged = client.judge([Rationale(text=text, decision=True) for text in texts], judges=spec)
        noticed = sum(one.consistency.describes_only for one in judged)
        result["descriptions_noticed"] = f"{noticed} of {len(texts)}"
    return result


def measure(judges: Sequence[str] = tuple(ROLES)) -> dict[str, Any]:
    with serving("vlmgauge_services.model.bento") as (_, client):
        return {judge: figures(client, judge) for judge in judges}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1:] or tuple(ROLES)), indent=2))
