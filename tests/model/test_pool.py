"""The memory budget, and taking turns when more checkpoints are in use than fit."""

import asyncio
from dataclasses import replace

import pytest

from tests.model.fakes import FakeBackend, settle
from vlmgauge.core.errors import ModelError
from vlmgauge.core.settings import Settings
from vlmgauge_services.model import pool, progress
from vlmgauge_services.model.backend import Checkpoint
from vlmgauge_services.model.pool import ModelPool


class SizedBackend(FakeBackend):
    """`a:30` takes 30% of the device."""

    async def resolve(self, checkpoint):
        share = int(checkpoint.name.partition(":")[2] or 0) / 100
        return replace(await super().resolve(checkpoint), memory_share=share)


@pytest.fixture
def backend():
    return SizedBackend()


@pytest.fixture
async def models(backend):
    defaults = Settings()
    yield (opened := ModelPool(backend, defaults.max_loaded_models, defaults.model_memory_share))
    await opened.close()


async def call(models, name, until=None):
    async with models.use(Checkpoint(name)) as model:
        await (until.wait() if until else asyncio.sleep(0.002))
        assert not model.closed


def loaded(models):
    return [info.checkpoint.name for info in models.loaded()]


async def test_a_candidate_a_baseline_and_a_judge_stay_loaded(models, backend):
    for name in ["candidate:30", "baseline:30", "judge:30"] * 3:
        await call(models, name)
    assert len(backend.loads) == 3


async def test_as_few_are_evicted_as_will_do(models):
    for name in ("a:20", "b:20", "c:40", "d:50"):
        await call(models, name)
    assert loaded(models) == ["c:40", "d:50"]
    with pytest.raises(ModelError, match="150% of the device"):
        await call(models, "huge:150")
    assert loaded(models) == ["c:40", "d:50"]
    await call(models, "over the budget:95")
    assert loaded(models) == ["over the budget:95"]


async def test_nothing_is_evicted_until_that_makes_enough_room(models):
    await call(models, "idle:20")
    busy = asyncio.create_task(call(models, "busy:60", done := asyncio.Event()))
    waiting = asyncio.create_task(call(models, "next:60"))
    await settle()
    assert loaded(models) == ["idle:20", "busy:60"]
    assert "make room" in progress.current()["next:60"]
    done.set()
    await asyncio.gather(busy, waiting)
    assert "next:60" not in progress.current()


@pytest.fixture
async def hog(models, monkeypatch):
    """Starts a caller who makes a new call before ending the last, if the pool lets it."""
    monkeypatch.setattr(pool, "_PATIENCE_SECONDS", 0.01)
    tasks = []

    async def keep_busy(name):
        async with asyncio.TaskGroup() as calls:
            previous = asyncio.Event()
            while True:
                calls.create_task(call(models, name, current := asyncio.Event()))
                await settle()
                previous.set()
                previous = current
                await asyncio.sleep(0.001)

    yield lambda name: tasks.append(asyncio.create_task(keep_busy(name)))
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() for task in tasks)


async def test_a_checkpoint_that_is_never_idle_gives_way_in_order(
    models, backend, hog, monkeypatch
):
    monkeypatch.setattr(pool, "_LEAST_STAY_SECONDS", 0)
    hog("hog:60")
    await settle()
    async with asyncio.timeout(20):
        await asyncio.gather(call(models, "first:60"), call(models, "second:60"))
        await call(models, "hog:60")
    assert backend.loads == ["hog:60", "first:60", "second:60", "hog:60"]


async def test_it_does_not_give_way_before_it_has_been_worth_its_load(models, backend, hog):
    hog("hog:60")
    await settle()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(call(models, "next:60"), 0.2)
    assert backend.loads == ["hog:60"]


async def test_a_waiter_who_leaves_ends_the_draining(models, backend, monkeypatch):
    monkeypatch.setattr(pool, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(pool, "_LEAST_STAY_SECONDS", 0)
    monkeypatch.setattr(pool, "_LEAST_STAY_IN_LOADS", 0)
    tasks = []
    for name, until in (("a:60", done := asyncio.Event()), ("b:60", None), ("a:60", done)):
        tasks.append(asyncio.create_task(call(models, name, until)))
        await settle()
    assert "a:60" in progress.current()
    tasks.pop(1).cancel()
    await settle()
    assert "a:60" not in progress.current()
    done.set()
    await asyncio.gather(*tasks)
    assert backend.loads == ["a:60"]


@pytest.mark.parametrize(
    ("lifetime", "as_it_is_now", "loads"),
    [(None, True, 1), (3600, False, 1), (3600, True, 2), (0, False, 2)],
)
async def test_only_a_model_that_can_change_is_loaded_again(backend, lifetime, as_it_is_now, loads):
    models = ModelPool(backend, 4, lifetime_seconds=lifetime)
    async with (
        models.use(Checkpoint("a")) as first,
        models.use(Checkpoint("a"), as_it_is_now=as_it_is_now),
    ):
        assert (len(backend.loads), loaded(models), first.closed) == (loads, ["a"], False)
    await models.close()
