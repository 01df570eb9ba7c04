"""Lets each cell make its own calls, while the store and the services still get batches."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Batcher(Generic[K, V]):
    """Joins the calls that are made in one turn of the event loop.

    Cells that waited for the same thing wake in the same turn, so they stay together from their
    look-up in the cache to their write, and nothing waits on a timer.
    """

    def __init__(self) -> None:
        self._open: tuple[list[K], asyncio.Task[Sequence[V]]] | None = None

    async def join(self, item: K, send: Callable[[list[K]], Awaitable[Sequence[V]]]) -> V:
        """`send` is called once for the whole batch, and gives a result for each item in order."""
        if self._open is None:
            batch: list[K] = []
            self._open = batch, asyncio.create_task(self._flush(batch, send))
        batch, results = self._open
        batch.append(item)
        place = len(batch) - 1
        return (await results)[place]

    async def _flush(
        self, batch: list[K], send: Callable[[list[K]], Awaitable[Sequence[V]]]
    ) -> Sequence[V]:
        self._open = None
        return await send(batch)
