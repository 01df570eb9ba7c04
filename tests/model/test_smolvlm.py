"""SmolVLM-256M with its real weights. Each image costs seconds, so there are few."""

import json

import numpy as np
import pytest
import pytest_asyncio
from PIL import Image

from tests.model.calls import checkpoint, find_prefix, generate, load, question, score, worded
from tests.model.reference import Reference, assert_agrees
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.servicer import ModelServicer

pytestmark = [pytest.mark.system, pytest.mark.asyncio(loop_scope="module")]

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
PREFIX = " Answer:"
RED = [np.full((96, 128, 3), (220, 20, 20), np.uint8)]
COLOURS = ["red", "green", "blue", "yellow"]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def smolvlm():
    servicer = ModelServicer(Settings(device="cpu"))
    info = await load(servicer, checkpoint(NAME, {"do_image_splitting": "false"}))
    assert info.libraries["feed"] == "reusing"
    yield servicer, info.checkpoint
    await servicer.close()


async def test_the_prefix_is_found(smolvlm):
    probes = [question(0, worded("What colour is this?", np.roll(COLOURS, i))) for i in range(3)]
    found = await find_prefix(*smolvlm, RED, *probes)
    assert found.answer_prefix == PREFIX
    assert found.option_mass > 0.99


async def test_served_probabilities_equal_a_plain_pass(smolvlm):
    turn = 0, worded("Which colour is missing?", COLOURS)
    hostile = question(0, "Is <image> or <end_of_utterance> red?")
    prediction, other = await score(*smolvlm, RED, question(*turn), hostile, prefix=PREFIX)
    reference = Reference(NAME, do_image_splitting=False)
    assert_agrees(prediction, reference.log_probs(RED, turn, prefix=PREFIX))
    assert not other.error


async def test_a_rationale_streams_and_ends_with_the_decision(smolvlm):
    decision = question(worded("What colour is this?", COLOURS))
    pieces, result = await generate(
        *smolvlm, RED, 0, "What colour is this?", decision=decision, answer_prefix=PREFIX
    )
    assert len(pieces) > 1
    assert "".join(pieces) == result.rationale
    assert "red" in result.rationale.lower()
    assert not result.truncated
    assert result.prediction.option_mass > 0.9


async def test_probabilities_recorded_for_real_photos(smolvlm, test_data):
    folder = test_data / "aokvqa"
    expected = json.loads((folder / "expected-probabilities.json").read_text())[NAME]
    for item in map(json.loads, (folder / "questions.jsonl").read_text().splitlines()[:4]):
        with Image.open(folder / item["image"]) as photo:
            images = [np.asarray(photo.convert("RGB"))]
        asked = question(0, worded(item["question"], item["options"]))
        (prediction,) = await score(*smolvlm, images, asked, prefix=PREFIX)
        np.testing.assert_allclose(prediction.probs, expected[item["id"]], rtol=0, atol=1e-4)
        assert prediction.option_mass > 0.99
