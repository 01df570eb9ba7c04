"""The one way to cache a step, to batch calls, and to limit memory.

A step is a slow call, such as a forward pass or a judgement. A job is some work on the same
images. It holds no pixels until one of its steps misses the cache, so only then does it take its
run's slots and the process's memory.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import ServiceError
from vlmgauge.core.records import Record
from vlmgauge_services.evaluator.budget import Budget
from vlmgauge_services.evaluator.context import Context

K = TypeVar("K")
V = TypeVar("V")
_Start: TypeAlias = Callable[[], Coroutine[Any, Any, V]]


class Shared(Generic[V]):
    """One call whose result several await. It is cancelled only when they have all given up."""

    def __init__(self) -> None:
        self._task: asyncio.Task[V] | None = None
        self._waiting = 0

    async def get(self, start: _Start[V]) -> V:
        if self._task is None:
            self._task, done = asyncio.create_task(start()), asyncio.Event()
            self._task.add_done_callback(lambda _: done.set())
            self._done = done
        task = self._task
        self._waiting += 1
        try:
            # An event, since a waiter that was cancelled while it awaited the task would cancel it.
            await self._done.wait()
            return task.result()
        finally:
            self._waiting -= 1
            if not self._waiting:
                self.cancel()

    def cancel(self) -> None:
        if self._task and self._task.cancel():
            self._task = None


class Batcher(Generic[K, V]):
    """Joins the calls that are made in one turn of the event loop.

    Cells that waited for the same thing wake in the same turn, so they stay together from their
    look-up in the cache to their write, and nothing waits on a timer.
    """

    def __init__(self) -> None:
        self._open: tuple[list[K], Shared[Sequence[V]], _Start[Sequence[V]]] | None = None

    async def join(self, item: K, send: Callable[[list[K]], Awaitable[Sequence[V]]]) -> V:
        """`send` is called once for the whole batch, and gives a result for each item in order."""
        if self._open is None:
            batch: list[K] = []
            self._open = batch, Shared(), partial(self._flush, batch, send)
        batch, results, flush = self._open
        place = len(batch)
        batch.append(item)
        return (await results.get(flush))[place]

    async def _flush(
        self, batch: list[K], send: Callable[[list[K]], Awaitable[Sequence[V]]]
    ) -> Sequence[V]:
        self._open = None
        return await send(batch)


R = TypeVar("R", bound=Record)

LOOKUPS_AT_ONCE = 256


class Job(NamedTuple):
    slots: int
    """How many cells in flight its images count as."""
    n_bytes: int
    """The most memory that they take."""
    work: Callable[["Admission"], Awaitable[Any]]


Rehearsal: TypeAlias = Literal["count", "time"]
"""Neither adds to the cache. `count` also fails each step that is not cached, before any work."""


class JobRunner:
    def __init__(
        self,
        context: Context,
        slots: int,
        *,
        no_cache: bool = False,
        rehearsal: Rehearsal | None = None,
    ) -> None:
        self.cache = context.store.cache
        self.memory = context.memory
        self.rehearsal = rehearsal
        self.no_cache = no_cache
        self.slots = slots
        self.in_flight = Budget(slots)
        self._lookups: Batcher[str, Any] = Batcher()

    async def run(self, windows: Iterator[Sequence[Job]]) -> None:
        """A window's jobs start together, and so share a look-up. `windows` may block."""
        try:
            async with asyncio.TaskGroup() as running:
                while (jobs := await asyncio.to_thread(next, windows, None)) is not None:
                    admissions = [Admission(self, job) for job in jobs]
                    for admission in admissions:
                        running.create_task(admission.work())
                    for admission in admissions:
                        await admission.under_way.wait()
        except ExceptionGroup as errors:
            raise first_cause(errors) from errors

    async def results(self, jobs: Sequence[Job]) -> AsyncGenerator[Any]:
        """What each job returns, in order. Closing the generator ends them all."""
        futures = [asyncio.get_running_loop().create_future() for _ in jobs]

        async def settle(number: int, admission: Admission) -> None:
            futures[number].set_result(await jobs[number].work(admission))

        kept = [job._replace(work=partial(settle, number)) for number, job in enumerate(jobs)]
        starts = range(0, len(kept), LOOKUPS_AT_ONCE)
        running = asyncio.create_task(self.run(kept[n : n + LOOKUPS_AT_ONCE] for n in starts))
        try:
            for future in futures:
                await asyncio.wait([future, running], return_when=asyncio.FIRST_COMPLETED)
                yield future.result() if future.done() else running.result()
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    async def look_up(self, key: str) -> Any:
        return await self._lookups.join(key, self._find)

    async def _find(self, keys: list[str]) -> list[Any]:
        found = await asyncio.to_thread(self.cache.find, keys)
        return [found.get(key) for key in keys]


def first_cause(error: Exception) -> Exception:
    return first_cause(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


class Admission:
    """One job's place under the limits."""

    def __init__(self, runner: JobRunner, job: Job) -> None:
        self.runner = runner
        self.under_way = asyncio.Event()
        """Set once the job has its place, or has ended without needing one."""
        self._job = job
        self._held = AsyncExitStack()
        self._gathering: Shared[None] = Shared()
        self._ended = False

    async def work(self) -> None:
        try:
            await self._job.work(self)
        finally:
            # A task may have left a call behind, which must not take slots that no one returns.
            self._ended = True
            self._gathering.cancel()
            self.under_way.set()
            await self._held.aclose()

    async def wait(self) -> None:
        """Raises `ImageError` if the job is too large for the evaluator's memory."""
        if self._ended:
            raise asyncio.CancelledError
        await self._gathering.get(self._gather)

    async def _gather(self) -> None:
        runner, job = self.runner, self._job
        async with AsyncExitStack() as held:
            # Slots first, so that a run cannot fill the queue for memory ahead of the others.
            await held.enter_async_context(runner.in_flight.holding(min(job.slots, runner.slots)))
            await held.enter_async_context(runner.memory.holding(job.n_bytes))
            self._held = held.pop_all()
        self.under_way.set()


class Steps:
    """The steps of one cell. `shared` holds those of its other modes, whatever the cache does."""

    def __init__(
        self,
        admission: Admission,
        shared: dict[str, Any],
        load_models: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`load_models` is awaited before each step that has to be worked out."""
        self._load_models = load_models
        self._admission = admission
        self._runner = admission.runner
        self._shared = shared
        self._unsaved = False
        self.computed = False
        """Whether any step had to be worked out."""
        self.provisional = False
        """Whether a step met a fault that may pass, so that another attempt should repeat it."""
        self.entries: dict[str, Any] = {}
        """For the cache, when the cell is stored: new results, and old ones to mark as used."""

    async def take(
        self,
        asked: object,
        kind: type[R],
        compute: Callable[[], Awaitable[R]],
        *,
        cacheable: bool = True,
        is_usable: Callable[[R], bool] | None = None,
    ) -> R:
        """`asked` is all that can change the result. One that is `transient` is not kept.

        `is_usable` may block, and says whether a cached result can still serve.
        """
        key = digest_of(asked)
        if key in self._shared:
            return kind.model_validate(self._shared[key])
        if cacheable and not self._runner.no_cache and (value := await self._runner.look_up(key)):
            known = kind.model_validate(value)
            if is_usable is None or await asyncio.to_thread(is_usable, known):
                self._shared[key] = self.entries[key] = value
                return known
        self.computed = True
        if self._runner.rehearsal == "count":
            raise ServiceError("The step is not cached.")
        # An interruption during this step must not cost the ones before it.
        if self._unsaved and not self._runner.rehearsal:
            await self.save()
        if self._load_models:
            await self._load_models()
        await self._admission.wait()
        result = await compute()
        if getattr(result, "transient", False):
            self.provisional = True
            return result
        self._shared[key] = result.model_dump(mode="json", exclude_unset=True)
        if cacheable:
            self.entries[key], self._unsaved = self._shared[key], True
        return result

    async def save(self) -> None:
        entries, self.entries, self._unsaved = self.entries, {}, False
        await asyncio.to_thread(self._runner.cache.add, entries)
