"""Whether removing an object moves SmolVLM's answer about it more than the control edit does.

The photos and objects were fixed before the first measurement. An object that is not found, or
that leaves no room for a control, counts as a miss. The photos are in VLMGAUGE_TEST_DATA.
"""

import asyncio
import json
import math
import os
from pathlib import Path
from typing import Any

from benchmarks.workloads import serving
from vlmgauge.core.edits import EditorSpec, EditPlan
from vlmgauge.core.images import decode_image
from vlmgauge.core.judges import JudgeSpec
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.editors.editor import EditInput, NotCovered
from vlmgauge_services.evaluator.editors.kinds import InpaintingEditor
from vlmgauge_services.evaluator.editors.regions import NoControl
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
    editor: InpaintingEditor, model: VlmJudge, image: Pixels, element: str
) -> dict[str, Any]:
    """The model's log-odds that the object is there, in each of the three images."""
    case = EditInput(image, message="", rationale="", decision=True, seed=0)
    plan = EditPlan(element=element, action="remove")
    try:
        edit = await editor.edit(case, plan)
        control = await editor.control(case, plan, edit)
    except (NotCovered, NoControl) as miss:
        return {"won": False, "reason": str(miss)}
    margins = {}
    shown = {"original": image, "edited": edit.change.pixels, "control": control.pixels}
    for name, pixels in shown.items():
        (yes,) = await model.ask(pixels, [f"Can you see {element} here? Answer Yes or No."])
        margins[name] = round(math.log(yes) - math.log1p(-yes), 2)
    fall = margins["original"] - margins["edited"]
    won = fall > abs(margins["original"] - margins["control"])
    return {"won": won, "method": edit.method, **margins}


async def trials(folder: Path, settings: Settings) -> dict[str, dict[str, Any]]:
    model, corruption = ModelPeer(settings), CorruptionPeer(settings)
    try:
        editor = InpaintingEditor(EditorSpec(), model, corruption, {})
        await editor.load()
        judge = await VlmJudge.open(model, JudgeSpec())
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
