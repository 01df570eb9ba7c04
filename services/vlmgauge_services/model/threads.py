"""Concurrent work that must not outlast whoever wanted it."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from typing import TypeVar

_T = TypeVar("_T")


async def in_daemon_thread(work: Callable[[], _T]) -> _T:
    """Like `asyncio.to_thread`, whose threads Python waits for, even through a long download."""
    future: Future[_T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:  # noqa: BLE001 - the awaiting task raises it
                future.set_exception(error)

    threading.Thread(target=run, daemon=True, name="vlmgauge-model-load").start()
    return await asyncio.wrap_future(future)


async def gather_or_cancel(work: Iterable[Awaitable[_T]]) -> list[_T]:
    """Like `asyncio.gather`, which would leave the others running when one fails."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
