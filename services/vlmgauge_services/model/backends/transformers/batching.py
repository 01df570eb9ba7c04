"""Gathers work from concurrent calls into batches, in order of arrival, by a token budget."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from vlmgauge_services.model.gauges import BATCH_SIZE

_log = logging.getLogger(__name__)
_In = TypeVar("_In")
_Out = TypeVar("_Out")

# Memory may have been short only while another process or model held it.
_BATCHES_BEFORE_REGROWTH = 200


@dataclass
class _Job(Generic[_In, _Out]):
    item: _In
    tokens: int
    result: asyncio.Future[_Out]


class Batcher(Generic[_In, _Out]):
    """Never waits to fill a batch: it takes what arrived while the last one ran.

    A batch costs its size times its longest item, and an item over the budget goes alone. A batch
    that fails is halved until the fault is in one item, and a `MemoryError` halves the budget too.
    """

    def __init__(
        self, run: Callable[[Sequence[_In]], Awaitable[Sequence[_Out]]], budget: int
    ) -> None:
        self._run = run
        self._full_budget = self._budget = budget
        self._batches_since_shortage = 0
        self._queue: deque[_Job[_In, _Out]] = deque()
        self._draining: asyncio.Task[None] | None = None

    def submit(self, item: _In, tokens: int) -> asyncio.Future[_Out]:
        """Cancelling the future withdraws the item."""
        job = _Job[_In, _Out](item, tokens, asyncio.get_running_loop().create_future())
        self._queue.append(job)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return job.result

    async def _drain(self) -> None:
        while batch := self._take():
            await self._settle(batch)

    def _take(self) -> list[_Job[_In, _Out]]:
        batch: list[_Job[_In, _Out]] = []
        longest = 0
        while self._queue:
            job = self._queue[0]
            if not job.result.done():
                longest = max(longest, job.tokens)
                if batch and longest * (len(batch) + 1) > self._budget:
                    break
                batch.append(job)
            self._queue.popleft()
        return batch

    async def _settle(self, jobs: list[_Job[_In, _Out]]) -> None:
        if not (batch := [job for job in jobs if not job.result.done()]):
            return
        BATCH_SIZE.observe(len(batch))
        running = asyncio.ensure_future(self._run([job.item for job in batch]))

        def abandon_if_unwanted(_: object) -> None:
            if all(job.result.done() for job in batch):
                running.cancel()

        for job in batch:
            job.result.add_done_callback(abandon_if_unwanted)
        await asyncio.wait([running])
        # Otherwise the jobs, and the images that they hold, would wait for the cycle collector.
        for job in batch:
            job.result.remove_done_callback(abandon_if_unwanted)

        if running.cancelled():
            for job in batch:
                job.result.cancel()
        elif (error := running.exception()) is None:
            self._regrow()
            for job, result in zip(batch, running.result(), strict=True):
                if not job.result.done():
                    job.result.set_result(result)
        elif len(batch) > 1:
            if isinstance(error, MemoryError):
                self._shrink(len(batch) * max(job.tokens for job in batch))
            half = len(batch) // 2
            await self._settle(batch[:half])
            await self._settle(batch[half:])
        elif not batch[0].result.done():
            batch[0].result.set_exception(error)

    def _shrink(self, failed_tokens: int) -> None:
        self._budget = min(self._budget, failed_tokens // 2)
        self._batches_since_shortage = 0
        _log.warning("Out of memory. Batches now hold at most %d tokens.", self._budget)

    def _regrow(self) -> None:
        self._batches_since_shortage += 1
        if self._batches_since_shortage % _BATCHES_BEFORE_REGROWTH == 0:
            self._budget = min(self._full_budget, 2 * self._budget)
