"""Later questions about an image run only their own tokens, and get what a plain pass gives."""

import asyncio
import json
import random

import numpy as np
import pytest
import torch

from tests.model.calls import checkpoint, generate, load, picture, question, score
from tests.model.reference import Reference, assert_agrees
from tests.model.test_parity import NO_GPU, every_architecture
from vlmgauge_services.model.backends.transformers import prefixes
from vlmgauge_services.model.backends.transformers.feeds import ImageCache, Prefix

IMAGES = [picture(0), picture(1, 40, 200), picture(2, 300, 170)]
ASK = "Hint: look at the image. Question: "
FALLBACK = "reuses no keys and values"


class Watched:
    """A served checkpoint, with the shape of each pass that it makes."""

    def __init__(self, servicer, info, network):
        self.servicer, self.info, self.network = servicer, info, network
        self.reference = Reference(info.checkpoint.name)
        self.passes = []
        network.register_forward_pre_hook(
            lambda _, __, inputs: self.passes.append(tuple(inputs["input_ids"].shape)),
            with_kwargs=True,
        )

    async def score(self, *turns, labels="ABCD"):
        questions = [question(*turn, labels=labels) for turn in turns]
        return await score(self.servicer, self.info.checkpoint, IMAGES, *questions)

    async def check(self, *turns, labels="ABCD"):
        """Holds the answers to a plain pass, and gives the passes that they took."""
        self.passes.clear()
        for prediction, turn in zip(await self.score(*turns, labels=labels), turns, strict=True):
            assert_agrees(prediction, self.reference.log_probs(IMAGES, turn, labels=labels))
        return list(self.passes)

    def tokens(self, turn):
        return self.reference.inputs(IMAGES, turn)["input_ids"][0].tolist()

    def whole(self, turn):
        return 1, len(self.tokens(turn))

    def unshared(self, turn, earlier):
        pairs = enumerate(zip(self.tokens(turn), self.tokens(earlier), strict=False))
        return len(self.tokens(turn)) - next(at for at, (a, b) in pairs if a != b)


@pytest.fixture
def watch(serve, tiny, networks):
    async def start(architecture="llava", folder=None, dtype="float32", **settings):
        servicer = serve(**settings)
        info = await load(servicer, checkpoint(folder or tiny(architecture), dtype=dtype))
        return Watched(servicer, info, networks[-1])

    return start


def is_about(passes, rows, tokens):
    """One pass of this shape. A length that CUDA misreads gets up to two tokens of padding."""
    return passes in ([(rows, tokens + padding)] for padding in range(3))


@every_architecture
@pytest.mark.parametrize("image", [(0,), ("Look: ", 2), (1, " and ", 0), ()], ids=str)
async def test_only_unshared_tokens_are_run(watch, architecture, image):
    model = await watch(architecture, batch_tokens=10_000)
    first, *later = [(*image, ASK + word) for word in ("red", "green", "blue", "yes", "no")]
    assert await model.check(first) == [model.whole(first)]
    assert is_about(await model.check(*later), 4, max(model.unshared(t, first) for t in later))


@every_architecture
async def test_questions_of_one_call_wait_for_the_first_even_with_no_cache(watch, architecture):
    model = await watch(architecture, batch_tokens=10_000, image_cache_bytes=0)
    first, *later = [(0, ASK + word) for word in ("red", "green", "blue", "yes", "no")]
    for _ in range(2):
        whole, *rest = await model.check(first, *later)
        assert whole == model.whole(first)
        assert is_about(rest, 4, max(model.unshared(turn, first) for turn in later))


@every_architecture
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
async def test_any_mix_of_questions_equals_a_plain_pass(watch, architecture, device):
    model, draws = await watch(architecture, device=device, batch_tokens=1000), random.Random(0)
    starts = [(0,), (1,), (2,), ("So ", 0), (0, 1), (1, 0), (0, " or ", 0), ()]

    def draw():
        words = draws.choices(["red ", "circle ", ASK], k=draws.choice([1, 2, 3, 9]))
        return *draws.choice(starts), "".join(words) + "?"

    for _ in range(3):
        await asyncio.gather(
            model.check(*(draw() for _ in range(8))),
            model.check(draw(), draw(), labels=["maybe", "never", "A"]),
            # It leaves its own positions in a network that keeps them, as Qwen-VL does.
            generate(model.servicer, model.info.checkpoint, IMAGES, 2, "Why?", max_new_tokens=2),
        )


async def test_the_same_question_again_runs_its_last_token(watch):
    model = await watch()
    await model.check((0, ASK))
    assert is_about(await model.check((0, ASK)), 1, 1)


async def test_another_image_or_other_text_before_it_shares_nothing(watch):
    model = await watch()
    for turn in (0, ASK), (1, ASK), ("red", 0, ASK), ("blue", 0, ASK), (0, 1, ASK), (1, 0, ASK):
        assert await model.check(turn) == [model.whole(turn)]


async def test_a_batch_is_filled_by_unshared_tokens_and_split_to_spare_padding(watch):
    model = await watch(batch_tokens=256)
    await model.check((0, ASK * 8))
    assert model.whole((0, ASK * 8))[1] > 256 / 4
    short = [(0, ASK * 8 + word) for word in ("red", "green", "blue", "yes")]
    assert [rows for rows, _ in await model.check(*short)] == [4]
    long = (0, ASK * 10)
    assert [rows for rows, _ in await model.check(*short[:2], long, *short[2:])] == [1, 4]


@every_architecture
async def test_half_precision_reuses_prefixes_too(watch, architecture):
    model = await watch(architecture, dtype="bfloat16")
    first, second = (0, ASK + "red"), (0, ASK + "blue")
    await model.score(first)
    (prediction,) = await model.score(second)
    assert is_about(model.passes[1:], 1, model.unshared(second, first))
    expected = torch.tensor(model.reference.log_probs(IMAGES, second)).softmax(0)
    np.testing.assert_allclose(prediction.probs, expected, atol=0.1)


def _positions_by_index(monkeypatch):
    shifts = prefixes._shifts
    monkeypatch.setattr(prefixes, "_shifts", lambda *arguments: shifts(*arguments) * 0)


def _padding_is_seen(monkeypatch):
    inputs = prefixes._rest_inputs
    monkeypatch.setattr(prefixes, "_rest_inputs", lambda *a: inputs(*a) | {"attention_mask": None})


@pytest.mark.parametrize(
    ("dtype", "fault"),
    [
        ("float32", _positions_by_index),
        ("bfloat16", _positions_by_index),
        ("float32", _padding_is_seen),
    ],
)
async def test_a_planted_fault_is_caught_at_load(watch, monkeypatch, caplog, dtype, fault):
    fault(monkeypatch)
    model = await watch("qwen2_5_vl", dtype=dtype)
    assert FALLBACK in caplog.text
    assert model.info.libraries["feed"] == "reusing"
    for turn in (0, "red"), (0, "blue"):
        await model.score(turn)
        assert model.passes[-1] == model.whole(turn)


LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "original_max_position_embeddings": 64,
    "short_factor": [1.0] * 8,
    "long_factor": [4.0] * 8,
}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"is_causal": False}, "A kept prefix"),
        ({"rope_parameters": LONGROPE}, "length of the whole prompt"),
        ({"attention_chunk_size": 512}, "chunked_attention"),
    ],
)
async def test_an_architecture_that_cannot_reuse_runs_whole(
    watch, own_copy, caplog, change, reason
):
    path = own_copy() / "config.json"
    config = json.loads(path.read_text())
    config["text_config"] |= change
    path.write_text(json.dumps(config))
    model = await watch(folder=path.parent)
    assert FALLBACK in caplog.text
    assert reason in caplog.text
    for turn in (0, ASK), (0, ASK * 8):
        assert await model.check(turn) == [model.whole(turn)]


async def test_a_question_with_no_room_for_keys_runs_whole(watch):
    model = await watch(batch_tokens=10_000)
    await model.check((0, ASK))

    def no_room(_, __, inputs):
        if inputs.get("cache") is not None:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    hook = model.network.register_forward_pre_hook(no_room, with_kwargs=True)
    turns = (0, ASK + "red"), (0, ASK + "blue")
    assert (await model.check(*turns))[-1] == model.whole(turns[1])
    hook.remove()
    assert await model.check(turns[0]) == [model.whole(turns[0])]
    assert is_about(await model.check(turns[1]), 1, model.unshared(turns[1], turns[0]))


async def test_a_question_that_overflows_does_not_spoil_its_image(watch):
    model = await watch(batch_tokens=10_000)
    with torch.inference_mode():
        model.network.get_input_embeddings().weight[list(model.reference.tokens("$"))] = torch.inf
    good = [(0, ASK + word) for word in ("red", "green", "blue")]
    bad, *others = await model.score((0, ASK + "$"), *good)
    assert "not finite" in bad.error
    for prediction, turn in zip(others, good, strict=True):
        assert_agrees(prediction, model.reference.log_probs(IMAGES, turn))


def test_prefixes_share_the_budget_and_take_at_most_half():
    cache = ImageCache(1000)

    def keep_image(digest):
        image = cache.get("model", digest)
        image.features = torch.zeros(200, dtype=torch.uint8)
        cache.keep(image)

    def keep_prefix(name, size):
        layers = {0: [torch.zeros(size, dtype=torch.uint8)]}
        cache.keep_prefix(("model", name), Prefix((), layers, torch.zeros(())))

    def kept():
        images = [it for it in "abcde" if cache.get("model", it).features is not None]
        return "".join(images + [it for it in "wxyz" if cache.prefix(("model", it))])

    for digest in "abcde":
        keep_image(digest)
    for name, size in zip("wxyz", (200, 200, 200, 501), strict=True):
        keep_prefix(name, size)
    assert kept() == "cdexy"
    cache.forget("model")
    assert kept() == ""
