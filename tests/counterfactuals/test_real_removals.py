"""The default editor and judge, with real weights, on real photos."""

import numpy as np
import pytest

from tests.stack.processes import ProcessStack
from vlmgauge.core.edits import EditorSpec
from vlmgauge.core.images import decode_image
from vlmgauge.core.judges import JudgeSpec
from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.editors import Counterfactuals
from vlmgauge_services.evaluator.editors.locator import Location, Locator
from vlmgauge_services.evaluator.judges import VlmJudge
from vlmgauge_services.evaluator.peers.corruption import CorruptionPeer
from vlmgauge_services.evaluator.peers.model import ModelPeer

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with ProcessStack("vlmgauge_services.model.bento", home=home) as stack:
        names = ("model", "corruption")
        yield Settings(**{f"{name}_address": stack.addresses[name]["grpc"] for name in names})


@pytest.fixture
async def remove(test_data, settings):
    model, corruption = ModelPeer(settings), CorruptionPeer(settings)
    judge = await VlmJudge.open(model, JudgeSpec())
    editor = await Counterfactuals.open(EditorSpec(), judge, model, corruption)

    def remove_(photo, element):
        image = decode_image((test_data / "photos" / photo).read_bytes())
        return editor.make(image, "", f"The image shows {element}.", True, 0)

    yield remove_
    await model.close()
    await corruption.close()


def holds(mask, x, y):
    """By shares of the width and the height."""
    return mask.array()[int(y * mask.height), int(x * mask.width)]


async def test_a_guitar_that_covers_a_third_of_its_photo_is_removed_by_its_mask(remove):
    made = await remove("guitar.png", "a guitar")
    outcome = made.outcome
    assert outcome.covered, outcome.reason
    mask, control = outcome.mask.array(), outcome.control_mask.array()
    assert 0.25 < mask.mean() < 0.45
    assert not holds(outcome.mask, 0.85, 0.35), "the drum"
    red, green, _ = np.moveaxis(made.edited.astype(int), 2, 0)
    assert (red - green > 60).mean() < 0.001
    assert control.sum() == pytest.approx(mask.sum(), rel=0.1)
    assert not (mask & control).any()


async def test_a_collar_is_removed_and_its_dog_is_not(remove):
    outcome = (await remove("dog.png", "a brown collar")).outcome
    assert holds(outcome.mask, 0.86, 0.7)
    assert outcome.mask.array().mean() < 0.1


async def test_the_judge_refuses_the_whole_dog_if_the_search_should_take_it(remove, monkeypatch):
    find = Locator.find

    async def find_the_dog(locator, image, element):
        mask, boxes, _ = await find(locator, image, "a dog")
        return Location(mask, boxes, "search")

    monkeypatch.setattr(Locator, "find", find_the_dog)
    outcome = (await remove("dog.png", "a brown collar")).outcome
    assert outcome.reason == "The edit removed something else: a dog, for a brown collar"
