"""vLLM's engine and its server against transformers, with SmolVLM-256M's real weights."""

import hashlib
import json

import numpy as np
import pytest
from PIL import Image

from tests.model.calls import checkpoint, load, question, score, worded
from tests.model.real_vllm import engine_settings, vllm_python, vllm_server
from vlmgauge.settings import Settings
from vlmgauge_services.corruption import corrupt
from vlmgauge_services.demo.questions import write_questions
from vlmgauge_services.model.sources import fetch

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(3600)]
either_cache = pytest.mark.parametrize("prefix_cache", [True, False], ids=["cache", "no_cache"])

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
CORRUPTIONS = ("gaussian_noise", "jpeg_compression", "contrast", "pixelate", "brightness")


def smolvlm(backend):
    return checkpoint(NAME, {"do_image_splitting": "false"}, dtype="float32", backend=backend)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Ten questions, each on its clean image and then, in the same words, on a corrupted one."""
    vllm_python()
    dataset = write_questions(tmp_path_factory.mktemp("demo"))
    cases = []
    for index, item in enumerate(map(json.loads, dataset.read_text().splitlines()[:10])):
        with Image.open(dataset.parent / item["image"]) as file:
            clean = np.asarray(file.convert("RGB"))
        text = worded(item["question"], item["options"])
        cases += [(clean, text), (corrupt(clean, CORRUPTIONS[index % 5], 5, index), text)]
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


@pytest.fixture
async def expected(serve, cases, pytestconfig):
    servicer = serve()
    info = await load(servicer, smolvlm("transformers"))
    inputs = [
        info.SerializeToString(deterministic=True),
        *(i.tobytes() + t.encode() for i, t in cases),
    ]
    key = f"vllm_parity/{hashlib.sha256(b''.join(inputs)).hexdigest()}"
    if (rows := pytestconfig.cache.get(key, None)) is None:
        rows = await probabilities(servicer, info.checkpoint, cases)
        pytestconfig.cache.set(key, rows)
    await servicer.close()
    rows = np.array(rows)
    assert np.median(rows[:, -1]) > 0.99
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
