"""A quantity that tasks share: bytes of memory, cells in flight, or turns at a service."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Budget:
    """A semaphore whose holders take any amount, strictly in the order in which they ask.

    A task must ask for all that it needs at once. Two that each held a part, and asked for more,
    could wait for each other for ever.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.held = 0
        self._queue: deque[tuple[int, asyncio.Future[None]]] = deque()

    @asynccontextmanager
    async def holding(self, amount: int) -> AsyncIterator[None]:
        if amount > self.limit:
            raise ValueError(f"{amount} can never be had from a budget of {self.limit}.")
        granted = asyncio.get_running_loop().create_future()
        self._queue.append((amount, granted))
        self._grant()
        try:
            await granted
            yield
        finally:
            # A task can be cancelled after its amount is granted, and before it wakes.
            granted.cancel()
            if not granted.cancelled():
                self.held -= amount
            self._grant()

    def _grant(self) -> None:
        while self._queue:
            amount, granted = self._queue[0]
            if not granted.cancelled():
                if self.held + amount > self.limit:
                    return
                self.held += amount
                granted.set_result(None)
            self._queue.popleft()
