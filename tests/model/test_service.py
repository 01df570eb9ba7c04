"""The logic that every back end shares: loading on demand, the prefix search, bad requests."""

import asyncio
import math

import pytest
from prometheus_client import CollectorRegistry

from tests.model.calls import checkpoint, find_prefix, load, loaded_names, picture, question, score
from tests.model.fakes import FakeBackend, settle
from vlmgauge.core.errors import BusyError, InputError, ModelError, UnavailableError
from vlmgauge.v1 import model_pb2
from vlmgauge_services.model.gauges import export_gauges


def ask(servicer, name, prefix="", **fields):
    call = score(servicer, checkpoint(name, **fields), [], question("?"), prefix=prefix)
    return asyncio.create_task(call)


async def test_concurrent_calls_share_one_resolve_and_one_load(serve):
    backend = FakeBackend()
    servicer = serve(backend)
    await asyncio.gather(*(ask(servicer, "a", digest="digest of a") for _ in range(10)))
    await ask(servicer, "a", digest="digest of a")
    assert backend.resolves == backend.loads == ["a"]


async def test_the_model_idle_for_longest_is_evicted(serve):
    servicer = serve(FakeBackend(), max_loaded_models=2)
    for name in "abac":
        await load(servicer, checkpoint(name))
    assert await loaded_names(servicer) == ["a", "c"]


async def test_a_model_in_use_is_never_evicted(serve):
    backend = FakeBackend()
    servicer = serve(backend, max_loaded_models=1)
    busy = ask(servicer, "a", prefix="wait")
    await settle()
    waiting = ask(servicer, "b")
    await settle()
    assert backend.loads == ["a"]
    backend.release.set()
    await asyncio.gather(busy, waiting)
    assert await loaded_names(servicer) == ["b"]


async def test_a_failed_load_frees_its_place_and_is_tried_again(serve):
    backend = FakeBackend()
    servicer = serve(backend, max_loaded_models=1)
    failed, served = await asyncio.gather(
        ask(servicer, "broken"), ask(servicer, "a"), return_exceptions=True
    )
    assert isinstance(failed, ModelError)
    assert served[0].probs
    with pytest.raises(ModelError):
        await ask(servicer, "broken")
    assert backend.loads == ["broken", "a", "broken"]


async def test_a_cancelled_caller_does_not_stop_a_shared_load(serve):
    backend = FakeBackend()
    servicer = serve(backend)
    first, second = ask(servicer, "slow"), ask(servicer, "slow")
    await settle()
    first.cancel()
    assert (await ask(servicer, "a"))[0].probs
    backend.release.set()
    assert (await second)[0].probs
    assert backend.loads == ["slow", "a"]


async def test_shutdown_does_not_wait_for_a_load(serve):
    servicer = serve(FakeBackend(), max_loaded_models=1)
    calls = [ask(servicer, "slow"), ask(servicer, "a")]
    await settle()
    await servicer.close()
    for call in [*calls, ask(servicer, "b")]:
        with pytest.raises(UnavailableError):
            await call


async def test_a_full_queue_is_busy_and_its_depth_is_exported(serve):
    backend, registry = FakeBackend(), CollectorRegistry()
    export_gauges(registry)
    servicer = serve(backend, max_queued_calls=2)
    waiting = [ask(servicer, "a", prefix="wait") for _ in range(2)]
    await settle()
    assert registry.get_sample_value("vlmgauge_model_queue_depth") == 2
    with pytest.raises(BusyError):
        await ask(servicer, "a")
    waiting[0].cancel()
    await settle()
    assert (await ask(servicer, "a"))[0].probs
    backend.release.set()
    await waiting[1]
    assert registry.get_sample_value("vlmgauge_model_queue_depth") == 0


async def search(serve, replies, masses):
    backend = FakeBackend(masses, dict(zip("123", replies, strict=True)))
    return await find_prefix(serve(backend), checkpoint("m"), [], *map(question, "123"))


@pytest.mark.parametrize(
    ("replies", "masses", "prefix"),
    [
        (["A", "B", "C"], {"": 0.99}, ""),
        (["A", "Red", "C"], {"": 0.6}, ""),
        ([" Answer: A", " Answer: D", " red"], {" Answer:": 0.99}, " Answer:"),
        ([" Answer: A", " Answer: D", " B"], {"": 0.55, " Answer:": 0.99}, " Answer:"),
        (["It is **B**", "It is **C**.", "It is **A"], {"It is **": 0.95}, "It is **"),
        (["A guess:\nB", "A guess:\nC", "A guess:\nD"], {"A guess:\n": 0.8}, "A guess:\n"),
    ],
)
async def test_the_prefix_is_found(serve, replies, masses, prefix):
    found = await search(serve, replies, masses)
    assert found.answer_prefix == prefix
    assert found.option_mass == pytest.approx(masses[prefix])


@pytest.mark.parametrize(
    ("replies", "masses"),
    [
        (["Red.", "Blue.", "Circle."], {}),
        (["It is red, so A", "It is blue, so B", "Round: C"], {"It is red, so": 0.99}),
        (["Say A", "Say B", "Say C"], {"Say": 0.3}),
    ],
)
async def test_without_a_prefix_the_replies_are_shown(serve, replies, masses):
    with pytest.raises(ModelError, match="--answer-prefix") as caught:
        await search(serve, replies, masses)
    assert all(reply in str(caught.value) for reply in replies)


async def test_a_back_end_cannot_pass_on_nan(serve):
    (prediction,) = await ask(serve(FakeBackend({"": math.nan})), "m")
    assert "not finite" in prediction.error
    assert not prediction.probs


@pytest.mark.parametrize(
    ("questions", "message"),
    [
        ([], "no question"),
        ([question()], "no parts"),
        ([question("?", labels="A")], "2 to 26 labels"),
        ([question("?", labels="AA")], "must differ"),
        ([question("?", labels=["A", " A"])], "padded"),
        ([question("?", labels=["A", ""])], "empty"),
        ([question(3)], "names image 3"),
        ([question(0, 1, 2)], "MAX_IMAGES_PER_ITEM"),
        ([question(2)], "MAX_IMAGE_PIXELS"),
        ([model_pb2.Question(parts=[model_pb2.Part()], labels=["A", "B"])], "neither text"),
    ],
)
async def test_a_bad_request_is_refused_before_any_load(serve, questions, message):
    backend = FakeBackend()
    servicer = serve(backend, max_images_per_item=2, max_image_pixels=10_000)
    images = [picture(0), picture(1), picture(2, 200, 200)]
    with pytest.raises(InputError, match=message):
        await score(servicer, checkpoint("m"), images, *questions)
    assert not backend.loads
