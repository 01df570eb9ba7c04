"""The service gives what a plain forward pass gives, however it batches and reuses."""

import asyncio

import numpy as np
import pytest
import torch

from tests.model.calls import checkpoint, find_prefix, generate, load, picture, question, score
from tests.model.reference import Reference, assert_agrees
from tests.model.tiny_checkpoints import ARCHITECTURES
from vlmgauge_services.model.backends.transformers import self_check

IMAGES = [picture(0), picture(1, 40, 200), picture(2, 300, 170), picture(3, 50, 3)]
TURNS = [
    (0, "Which?"),
    (1, "Question: What colour is the shape in the picture? " * 3),
    ("Is ", 2, " like ", 0, "?"),
    (3, "Hint: {braces} and {{ more }}"),
    ("No image at all.",),
    (1, 1, "Twice"),
]
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

every_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)


@every_architecture
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
async def test_batched_and_unbatched_equal_a_plain_pass(
    serve, tiny, networks, architecture, device
):
    reference = Reference(tiny(architecture))
    expected = [reference.log_probs(IMAGES, turn, prefix=" Answer:") for turn in TURNS]
    served = {}
    for budget in (1, 100_000):
        servicer = serve(device=device, batch_tokens=budget)
        info = await load(servicer, checkpoint(tiny(architecture), dtype="float32"))
        assert info.libraries["feed"] == "reusing"
        assert info.takes_several_images
        shapes = []
        networks[-1].lm_head.register_forward_hook(
            lambda _, __, logits, shapes=shapes: shapes.append(logits.shape[:2])
        )
        questions = [question(*turn) for turn in TURNS]
        served[budget] = await score(
            servicer, info.checkpoint, IMAGES, *questions, prefix=" Answer:"
        )
        assert shapes == ([(1, 1)] * len(TURNS) if budget == 1 else [(len(TURNS), 1)])
        for prediction, log_probs in zip(served[budget], expected, strict=True):
            assert_agrees(prediction, log_probs)
    for alone, batched in zip(*served.values(), strict=True):
        np.testing.assert_allclose(batched.probs, alone.probs, rtol=0, atol=1e-4)


@every_architecture
@pytest.mark.parametrize("answers", [False, True])
def test_tiny_checkpoints_notice_a_wrong_image(tiny, architecture, answers):
    reference = Reference(tiny(architecture, answers=answers))
    first, second = (
        torch.tensor(reference.log_probs([picture(seed)], (0, "Which?"))).softmax(0)
        for seed in (0, 1)
    )
    assert (first - second).abs().max() > 2e-3


@every_architecture
@pytest.mark.parametrize("feed", ["reusing", "plain"])
async def test_labels_of_several_tokens_and_generation(
    serve, tiny, monkeypatch, architecture, feed
):
    if feed == "plain":
        monkeypatch.setattr(self_check, "_same_tokens", lambda *_: 1 / 0)
    reference, servicer = Reference(tiny(architecture)), serve(batch_tokens=100_000)
    info = await load(servicer, checkpoint(tiny(architecture)))
    assert info.libraries["feed"] == feed
    labels = ["maybe", "never", "A"]
    assert len(reference.tokens("maybe")) > 2

    questions = [question(*turn, labels=labels) for turn in TURNS[:3]]
    for prediction, turn in zip(
        await score(servicer, info.checkpoint, IMAGES, *questions), TURNS, strict=False
    ):
        assert_agrees(prediction, reference.log_probs(IMAGES, turn, labels=labels))

    pieces, result = await generate(
        servicer, info.checkpoint, IMAGES, 2, "Why?", max_new_tokens=12, decision=question("So?")
    )
    assert len(pieces) > 1
    assert "".join(pieces) == result.rationale
    assert (result.rationale, result.truncated) == reference.reply(IMAGES, (2, "Why?"), 12)
    turns = (2, "Why?"), (result.rationale,), ("So?",)
    assert_agrees(result.prediction, reference.log_probs(IMAGES, *turns))


async def test_a_feed_that_moves_probabilities_is_not_used(serve, tiny, monkeypatch):
    from vlmgauge_services.model.backends.transformers import feeds

    join = feeds._join
    monkeypatch.setattr(feeds, "_join", lambda values: join(values).flip(1))
    servicer = serve()
    info = await load(servicer, checkpoint(tiny("gemma3")))
    assert info.libraries["feed"] == "plain"
    (prediction,) = await score(servicer, info.checkpoint, IMAGES, question(*TURNS[0]))
    assert_agrees(prediction, Reference(tiny("gemma3")).log_probs(IMAGES, TURNS[0]))


@every_architecture
async def test_an_answering_checkpoint_has_an_empty_prefix(serve, tiny, architecture):
    wanted = checkpoint(tiny(architecture, answers=True))
    found = await find_prefix(serve(), wanted, IMAGES, *(question(i, "Which?") for i in range(3)))
    assert found.answer_prefix == ""
    assert found.option_mass > 0.99


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
@every_architecture
async def test_half_precision_is_close_and_leaves_other_models_exact(
    serve, tiny, architecture, device
):
    servicer, folder = serve(device=device), tiny(architecture)
    exact = (await load(servicer, checkpoint(folder, dtype="float32"))).checkpoint
    asked = question(*TURNS[0])
    (half,), *others = await asyncio.gather(
        score(servicer, checkpoint(folder, dtype="bfloat16"), IMAGES, asked),
        *(score(servicer, exact, IMAGES, asked) for _ in range(3)),
    )
    expected = Reference(folder).log_probs(IMAGES, TURNS[0])
    for (prediction,) in others:
        assert_agrees(prediction, expected)
    assert 0 < np.abs(np.subtract(half.probs, others[0][0].probs)).max() < 0.1
