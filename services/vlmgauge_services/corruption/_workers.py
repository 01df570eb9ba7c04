"""A thread for each core, and a cap on the memory that they hold between them."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from vlmgauge.core.errors import UnavailableError

T = TypeVar("T")


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Workers:
    def __init__(self, count: int, budget_bytes: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="corruption")
        self._budget = self._free = budget_bytes
        self._freed = threading.Condition()
        # Held while a job waits for memory, so that small jobs cannot starve a large one.
        self._turn = threading.Lock()
        self._closed = False

    def start(self, job: Callable[[], T], working_bytes: int = 0) -> asyncio.Future[T]:
        """Queue a job. One that needs more than the whole budget runs alone."""
        self._check_open()
        share = min(working_bytes, self._budget)
        return asyncio.wrap_future(self._pool.submit(self._run, job, share))

    async def close(self) -> None:
        """Let running jobs finish. Queued ones fail, so that their callers try elsewhere."""
        self._closed = True
        await asyncio.to_thread(self._pool.shutdown)

    def _run(self, job: Callable[[], T], share: int) -> T:
        with self._turn, self._freed:
            self._freed.wait_for(lambda: self._free >= share)
            self._free -= share
        try:
            self._check_open()
            return job()
        finally:
            with self._freed:
                self._free += share
                self._freed.notify()

    def _check_open(self) -> None:
        if self._closed:
            raise UnavailableError("The corruption service is shutting down.")
