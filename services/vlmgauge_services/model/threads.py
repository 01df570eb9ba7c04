"""Runs slow, blocking work that must not hold up the process's exit."""

import asyncio
import threading
from collections.abc import Callable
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
