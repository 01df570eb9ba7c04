"""One budget in bytes for all that holds pixels in the evaluator."""

import asyncio
import gc
import weakref
from contextlib import asynccontextmanager

import pytest

import vlmgauge
from tests.stack.background import eventually
from tests.stack.samples import GRID, picture, write_dataset
from vlmgauge.core.images import ImageSize
from vlmgauge_services.evaluator.memory import MemoryBudget, cost_of_showing

# The fake photos are 40×32: 3,840 bytes shown, and 19,200 to decode.
ONE_REQUEST = 19_200 + 3_840 * 5
TWO_REQUESTS = 19_200 + 3_840 * 9


@pytest.fixture
def database_url():
    return None


class Holder:
    def __init__(self, block):
        self.inside, self._leave = False, asyncio.Event()
        self.task = asyncio.create_task(self._hold(block))

    async def _hold(self, block):
        async with block:
            self.inside = True
            await self._leave.wait()

    async def leave(self):
        self._leave.set()
        await self.task
        await asyncio.sleep(0)


async def holders(*blocks):
    made = [Holder(block) for block in blocks]
    await asyncio.sleep(0)
    return made


async def test_a_small_request_does_not_pass_a_large_one():
    memory = MemoryBudget(10)
    first, large, small = await holders(*map(memory.holding, (6, 9, 2)))
    assert (first.inside, large.inside, small.inside, memory.held) == (True, False, False, 6)
    await first.leave()
    assert (large.inside, small.inside, memory.held) == (True, False, 9)
    await large.leave()
    await small.leave()
    assert memory.held == 0


async def test_a_cancelled_waiter_lets_the_next_one_in():
    memory = MemoryBudget(10)
    first, large, small = await holders(*map(memory.holding, (6, 9, 2)))
    large.task.cancel()
    await small.leave()
    assert (large.inside, small.inside, memory.held) == (False, True, 6)
    await first.leave()


async def test_bytes_granted_to_a_task_that_never_woke_come_back():
    memory = MemoryBudget(10)
    async with memory.holding(10):
        (waiter,) = await holders(memory.holding(7))
    assert memory.held == 7
    waiter.task.cancel()
    await asyncio.wait([waiter.task])
    assert (waiter.inside, memory.held) == (False, 0)


async def test_work_that_is_alone_has_the_whole_budget():
    memory = MemoryBudget(10)

    @asynccontextmanager
    async def alone_and_holding():
        async with memory.alone(), memory.holding(10):
            yield

    before, alone, after = await holders(memory.holding(1), alone_and_holding(), memory.holding(1))
    assert not alone.inside
    await before.leave()
    assert (alone.inside, after.inside) == (True, False)
    await alone.leave()
    await after.leave()


async def test_pixels_that_a_cycle_keeps_are_freed_before_more_are_made(monkeypatch):
    class Litter:
        pass

    monkeypatch.setattr("vlmgauge_services.evaluator.memory._SLACK_BYTES", 10_000_000)
    memory, litter = MemoryBudget(10), Litter()
    litter.itself, litter.pixels, left = litter, b"x" * 40_000_000, weakref.ref(litter)
    gc.disable()
    try:
        del litter
        async with memory.holding(1):
            assert left() is None
    finally:
        gc.enable()


def test_the_cost_of_phone_photos():
    photos = [ImageSize(4000, 3000)] * 4
    assert cost_of_showing(photos, None) == 180e6 + 144e6 * 5
    assert cost_of_showing(photos, None, requests=6) == 180e6 + 144e6 * 25
    # A photo is decoded in full, however small it is shown.
    assert cost_of_showing(photos, 1000) == 180e6 + 9e6 * 5
    assert cost_of_showing(photos[:1], None, judged=True, edits=[]) == 180e6 + 36e6 * 15


def memory_of(stack):
    return stack.rpcs["evaluator"].servicer._context.memory


@pytest.mark.parametrize(("limit", "in_flight"), [(ONE_REQUEST, 1), (TWO_REQUESTS, 2)])
def test_runs_share_the_budget_and_get_the_same_cells(
    stack, fake_checkpoint, questions, limit, in_flight
):
    options = {"corruptions": "gaussian_noise", "limit": 2, "no_cache": True, "answer_prefix": ""}
    roomy = stack.client.predictions(stack.client.run(fake_checkpoint, questions, **options).id)
    stack.restart("evaluator", evaluator_memory_bytes=limit)
    stack.backend.most_waiting = 0
    stack.hold_model()
    runs = [stack.client.create_run(fake_checkpoint, questions, **options) for _ in range(3)]
    eventually(lambda: stack.backend.waiting == in_flight)
    assert memory_of(stack).held == limit
    stack.release_model()
    for run in runs:
        assert stack.client.predictions(stack.client.wait(run.id).id).cells == roomy.cells
    assert stack.backend.most_waiting == in_flight
    assert memory_of(stack).held == 0


def test_a_cancelled_run_gives_its_bytes_back(stack, fake_checkpoint, questions):
    stack.restart("evaluator", evaluator_memory_bytes=3 * TWO_REQUESTS)
    stack.hold_model()
    run = stack.client.create_run(fake_checkpoint, questions, answer_prefix="", **GRID)
    eventually(lambda: stack.backend.waiting and memory_of(stack).held)
    stack.client.cancel_run(run.id)
    assert memory_of(stack).held == 0


def test_an_item_that_cannot_fit_fails_alone(stack, fake_checkpoint, tmp_path):
    dataset = write_dataset(tmp_path / "data", 3, {1: {"image": "large.png"}})
    picture(9, (80, 64)).save(dataset.with_name("large.png"))
    stack.restart("evaluator", evaluator_memory_bytes=100_000)
    client, cause = stack.client, "The images need 153,600 bytes of the evaluator's memory"

    (warning,) = (
        w for w in client.dry_run(fake_checkpoint, dataset, **GRID).warnings if cause in w
    )
    assert "Cells of 1 of the 3 items would fail, such as those of 'q1'" in warning
    *_, run = client.watch(client.create_run(fake_checkpoint, dataset, **GRID).id)
    failed = [cell for cell in client.predictions(run.id).cells if cell.error]
    assert (run.state, run.summary.cells.computed) == ("incomplete", 10)
    assert [cell.item for cell in failed] == ["q1"] * 5
    assert all(it in failed[0].error for it in (cause, "--max-side", "EVALUATOR_MEMORY_BYTES"))

    assert client.run(fake_checkpoint, dataset, max_side=40, **GRID).state == "succeeded"


def test_calls_about_one_image_are_under_the_budget(stack, fake_checkpoint):
    stack.restart("evaluator", evaluator_memory_bytes=ONE_REQUEST - 1)
    with pytest.raises(vlmgauge.ImageError, match="need 38,400 bytes"):
        stack.client.corrupt(picture(0), "contrast", 1)
    with pytest.raises(vlmgauge.ImageError, match="need 38,400 bytes"):
        stack.client.score(fake_checkpoint, picture(0), "Which?", ["right", "left"])
