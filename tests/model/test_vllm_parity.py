"""vLLM's engine and its server against transformers, with SmolVLM-256M's real weights."""

import asyncio
import hashlib

import numpy as np
import pytest

from tests.model.calls import checkpoint, load, question, score, worded
from tests.model.real_vllm import engine_settings, vllm_python, vllm_server
from vlmgauge.core.settings import Settings
from vlmgauge_services.corruption import corrupt
from vlmgauge_services.model.checkpoints.sources import fetch
from vlmgauge_services.model.servicer import ModelServicer

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(3600)]
either_cache = pytest.mark.parametrize("prefix_cache", [True, False], ids=["cache", "no_cache"])

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
# By scikit-image's name for the photograph: its corruption, and two questions.
PHOTOS = {
    "astronaut": (
        "gaussian_noise",
        ("What is this person's job?", "chef|astronaut|farmer|judge"),
        ("What stands behind her?", "a flag|a tree|a horse|a lamp"),
    ),
    "chelsea": (
        "jpeg_compression",
        ("Which animal is this?", "rabbit|dog|fox|cat"),
        ("What colour are its eyes?", "blue|green|brown|black"),
    ),
    "coffee": (
        "contrast",
        ("What lies on the saucer?", "a spoon|a biscuit|a fork|a pen"),
        ("What is the table made of?", "glass|steel|wood|stone"),
    ),
    "rocket": (
        "pixelate",
        ("What stands between the towers?", "a tree|a rocket|a statue|a windmill"),
        ("How many towers are there?", "one|two|three|four"),
    ),
    "hubble_deep_field": (
        "brightness",
        ("What does this picture show?", "snow|a city|galaxies|fireflies"),
        ("What took it?", "a phone|a microscope|a drone|a telescope"),
    ),
}


def smolvlm(backend):
    return checkpoint(NAME, {"do_image_splitting": "false"}, dtype="float32", backend=backend)


@pytest.fixture(scope="module")
def cases():
    """Ten questions, each on its clean image and then, in the same words, on a corrupted one."""
    from skimage import data

    vllm_python()
    cases = []
    for name, (corruption, *questions) in PHOTOS.items():
        clean = getattr(data, name)()
        images = clean, corrupt(clean, corruption, 5, 0)
        for text, options in questions:
            cases += [(image, worded(text, options.split("|"))) for image in images]
    return cases


async def probabilities(servicer, wanted, cases):
    """Each case's option probabilities, and then its option mass."""
    pinned, rows = (await load(servicer, wanted)).checkpoint, []
    # The first case comes again at the end, when a prefix cache holds nearly all of it.
    for image, text in [*cases, cases[0]]:
        (found,) = await score(servicer, pinned, [image], question(0, text), prefix=" Answer:")
        assert not found.error
        rows.append([*found.probs, found.option_mass])
    return rows


async def from_transformers(cases, cache):
    servicer = ModelServicer(Settings(device="cpu"))
    try:
        info = await load(servicer, smolvlm("transformers"))
        inputs = [info.SerializeToString(deterministic=True)]
        inputs += [image.tobytes() + text.encode() for image, text in cases]
        key = f"vllm_parity/{hashlib.sha256(b''.join(inputs)).hexdigest()}"
        if (rows := cache.get(key, None)) is None:
            cache.set(key, rows := await probabilities(servicer, info.checkpoint, cases))
        return rows
    finally:
        await servicer.close()


@pytest.fixture(scope="module")
def expected(cases, pytestconfig):
    rows = np.array(asyncio.run(from_transformers(cases, pytestconfig.cache)))
    assert np.median(rows[:, -1]) > 0.9
    # Otherwise a cache that confused a clean image with its corrupted one would pass.
    assert np.median(np.abs(rows[:20:2] - rows[1:20:2]).max(axis=1)) > 0.01
    return rows


def assert_close(rows, expected):
    gap = np.abs(np.array(rows) - expected).max()
    print(f"The largest difference from transformers is {gap:.1e}.")  # noqa: T201
    assert gap < 1e-3


@either_cache
async def test_the_engine_matches_transformers(serve, cases, expected, prefix_cache):
    with engine_settings(enable_prefix_caching=prefix_cache, max_model_len=2048) as settings:
        servicer = serve(device="auto", **settings)
        assert (await load(servicer, smolvlm("vllm"))).backend == "vllm"
        assert_close(await probabilities(servicer, smolvlm("vllm"), cases), expected)


@either_cache
async def test_the_server_matches_transformers(serve, cases, expected, prefix_cache, tmp_path):
    folder, options = fetch(Settings(), NAME).folder, {"do_image_splitting": False}
    with vllm_server(
        folder, tmp_path / "log", prefix_cache=prefix_cache, processor_options=options
    ) as name:
        servicer = serve(embedded=True)
        assert (await load(servicer, checkpoint(name))).libraries["probabilities"] == "exact"
        assert_close(await probabilities(servicer, checkpoint(name), cases), expected)
