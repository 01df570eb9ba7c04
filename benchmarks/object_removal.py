"""Whether removing an object moves SmolVLM's answer about it more than the control edit does.

The photos and objects were fixed before the first measurement. An object that is not covered, or
that leaves no room for a control, counts as a miss. The photos are in VLMGAUGE_TEST_DATA.
"""

import asyncio
import json
import math
import os
from pathlib import Path
from typing import Any

from benchmarks.workloads import serving
from vlmgauge.core.edits import EditorSpec
from vlmgauge.core.images import decode_image
from vlmgauge.core.judges import JudgeSpec
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.editors import Counterfactuals
from vlmgauge_services.evaluator.judges import VlmJudge
from vlmgauge_services.evaluator.peers.corruption import CorruptionPeer
from vlmgauge_services.evaluator.peers.model import ModelPeer

OBJECTS = {
    "photos/bulb.png": "a light bulb",
    "photos/guitar.png": "a guitar",
    "photos/pixel.png": "a phone",
    "aokvqa/images/000000033114.jpg": "an airplane",
    "aokvqa/images/000000037777.jpg": "oranges",
    "aokvqa/images/000000127530.jpg": "a tennis ball",
    "aokvqa/images/000000182162.jpg": "balloons",
    "aokvqa/images/000000189806.jpg": "a cat",
    "aokvqa/images/000000233771.jpg": "an umbrella",
    "aokvqa/images/000000286994.jpg": "elephants",
    "aokvqa/images/000000373353.jpg": "a bus",
    "aokvqa/images/000000456496.jpg": "pigeons",
}


async def trial(
    editor: Counterfactuals, model: VlmJudge, image: Pixels, element: str
) -> dict[str, Any]:
    """The model's log-odds that the object is there, in each of the three images."""
    made = await editor.make(image, "", f"The image shows {element}.", True, seed=0)
    outcome = made.outcome
    if made.edited is None or made.control is None or outcome.mask is None:
        return {"won": False, "reason": outcome.reason or outcome.no_control_reason}
    margins = {}
    shown = {"original": image, "edited": made.edited, "control": made.control}
    for name, pixels in shown.items():
        (yes,) = await model.ask(pixels, [f"Can you see {element} here? Answer Yes or No."])
        margins[name] = round(math.log(yes) - math.log1p(-yes), 2)
    fall = margins["original"] - margins["edited"]
    won = fall > abs(margins["original"] - margins["control"])
    share = round(float(outcome.mask.array().mean()), 2)
    return {"won": won, "method": outcome.method, "share_edited": share, **margins}


async def trials(folder: Path, settings: Settings) -> dict[str, dict[str, Any]]:
    model, corruption = ModelPeer(settings), CorruptionPeer(settings)
    try:
        judge = await VlmJudge.open(model, JudgeSpec())
        editor = await Counterfactuals.open(EditorSpec(), judge, model, corruption)
        return {
            element: await trial(editor, judge, decode_image((folder / name).read_bytes()), element)
            for name, element in OBJECTS.items()
        }
    finally:
        await model.close()
        await corruption.close()


def measure() -> dict[str, Any]:
    if not (folder := os.environ.get("VLMGAUGE_TEST_DATA")):
        return {"skipped": "VLMGAUGE_TEST_DATA does not name the folder of photos"}
    with serving("vlmgauge_services.model.bento") as (stack, _):
        peers = {f"{name}_address": stack.addresses[name]["grpc"] for name in stack.addresses}
        del peers["evaluator_address"]
        results = asyncio.run(trials(Path(folder), Settings(**peers)))
    won = sum(result["won"] for result in results.values())
    return {"photos": len(results), "won": won, "share_won": won / len(results), "trials": results}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
