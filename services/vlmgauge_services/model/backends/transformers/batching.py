"""How large a batch may be, and the queue that gathers batches of prompts.

The size follows from the memory that is free once the checkpoint has loaded, up to 16,384 tokens on
an accelerator and 256 on a CPU, padding included. `VLMGAUGE_BATCH_TOKENS` overrules that. One image
fills a CPU, so there new images share a pass of the vision tower only if it is set.

Up to 256 replies are written at once, or 32 on a CPU, while their keys and values at full length
fit in a quarter of the free memory. If memory still runs out, half go on and the others wait. Kept
keys and values take up to half of `VLMGAUGE_IMAGE_CACHE_BYTES`: 82 kB a token for SmolVLM-500M in
float32.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from vlmgauge_services.model.gauges import BATCH_SIZE

_log = logging.getLogger(__name__)
_In = TypeVar("_In")
_Out = TypeVar("_Out")

# Memory may have been short only while another process or model held it.
_SUCCESSES_BEFORE_REGROWTH = 200
# Prompts and replies each take this much of the spare memory. The rest is for other checkpoints,
# the cache of images and the error of the estimate.
_SHARE = 0.25


class BatchSizes(NamedTuple):
    tokens: int
    """Of the prompts in one pass, padding included."""
    replies: int
    kept_tokens: int
    """Of those replies and their prompts, whose keys and values stay until they end."""

    def within(self, spare_bytes: int, network: Any) -> "BatchSizes":
        """Cut down to what this much memory holds, by an estimate from the config."""
        # As attributes, sizes that vary by layer, such as Gemma 4's, refuse to be read.
        config, itemsize = network.config.get_text_config().to_dict(), network.dtype.itemsize

        def size(name: str, otherwise: int) -> int:
            """Architectures leave out what has its usual value, or give one for each layer."""
            value = config.get(name) or otherwise
            return int(max(value) if isinstance(value, list | tuple) else value)

        width, heads = size("hidden_size", 4096), size("num_attention_heads", 32)
        key_width = size("num_key_value_heads", heads) * size("head_dim", width // heads)
        kept = 2 * size("num_hidden_layers", 32) * key_width * itemsize
        # A layer's activations, and as much again for the patches behind an image's token.
        passing = 2 * (3 * size("intermediate_size", 4 * width) + 8 * width) * itemsize
        room = max(0, int(_SHARE * spare_bytes))
        tokens = min(self.tokens, room // (passing + kept))
        return BatchSizes(tokens, self.replies, min(self.kept_tokens, room // kept))


class Limit:
    """A size that is halved when memory runs out, and grows back."""

    def __init__(self, full: int, unit: str) -> None:
        self.now = self._full = full
        self._unit = unit
        self._successes = 0

    def halve(self, failed: int) -> None:
        self.now, self._successes = min(self.now, failed // 2), 0
        _log.warning("Batches now hold at most %d %s.", self.now, self._unit)

    def note_success(self) -> None:
        self._successes += 1
        if self._successes % _SUCCESSES_BEFORE_REGROWTH == 0:
            self.now = min(self._full, 2 * self.now)


@dataclass
class _Job(Generic[_In, _Out]):
    item: _In
    tokens: int
    result: asyncio.Future[_Out]


class Batcher(Generic[_In, _Out]):
    """Never waits to fill a batch: it takes what arrived while the last one ran.

    A batch costs its size times its longest item, and an item over the budget goes alone. A batch
    that fails is halved until the fault is in one item, and a `MemoryError` halves the budget too.
    `spared` tells how many of an item's tokens would cost nothing if it ran now.
    """

    def __init__(
        self,
        run: Callable[[Sequence[_In]], Awaitable[Sequence[_Out]]],
        budget: int,
        spared: Callable[[_In], int] = lambda _: 0,
    ) -> None:
        self._run = run
        self._spared = spared
        self._budget = Limit(budget, "tokens")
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
                longest = max(longest, self._cost(job))
                if batch and longest * (len(batch) + 1) > self._budget.now:
                    break
                batch.append(job)
            self._queue.popleft()
        return batch

    def _cost(self, job: _Job[_In, _Out]) -> int:
        return job.tokens - self._spared(job.item)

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
            self._budget.note_success()
            for job, result in zip(batch, running.result(), strict=True):
                if not job.result.done():
                    job.result.set_result(result)
        elif len(batch) > 1:
            if isinstance(error, MemoryError):
                _log.warning("A batch of %d prompts ran out of memory.", len(batch))
                self._budget.halve(len(batch) * max(map(self._cost, batch)))
            half = len(batch) // 2
            await self._settle(batch[:half])
            await self._settle(batch[half:])
        elif not batch[0].result.done():
            batch[0].result.set_exception(error)
