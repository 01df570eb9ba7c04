"""How a service stops: the calls in flight finish first, and it does not outlive its parent."""

import asyncio
import os
import signal
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import FrameType

from vlmgauge.core.errors import UnavailableError

_STOPPING = "The service is stopping. Try again."


class Drain:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.begun = asyncio.Event()
        self._graces: dict[asyncio.Timeout, float] = {}
        self._idle = asyncio.Event()
        self._idle.set()

    @asynccontextmanager
    async def admit(self, method: str) -> AsyncIterator[None]:
        """Hold one call. Raises `UnavailableError` if it comes too late, or outlasts the drain."""
        if self.begun.is_set():
            raise UnavailableError(_STOPPING)
        limit = asyncio.timeout(None)
        try:
            async with limit:
                # A watcher loses nothing by connecting again, and would hold up every stop.
                self._graces[limit] = 0 if method.startswith("Watch") else self.seconds
                self._idle.clear()
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            raise UnavailableError(_STOPPING) from None
        finally:
            del self._graces[limit]
            if not self._graces:
                self._idle.set()

    async def finish(self) -> None:
        """Admit no more calls, and return when those in flight have ended."""
        if not self.begun.is_set():
            self.begun.set()
            now = asyncio.get_running_loop().time()
            for limit, grace in self._graces.items():
                limit.reschedule(now + grace)
        await self._idle.wait()

    def precede_sigterm(self) -> None:
        """Drain before uvicorn hears of SIGTERM, since it would close the probes' port at once."""
        stop_server = signal.getsignal(signal.SIGTERM)
        if threading.current_thread() is not threading.main_thread() or not callable(stop_server):
            return
        loop = asyncio.get_running_loop()

        def handle(number: int, frame: FrameType | None) -> None:
            # It is bounded here too, in case a call does not give way when it is cancelled.
            bounded = asyncio.wait_for(self.finish(), self.seconds + 1)
            draining = asyncio.run_coroutine_threadsafe(bounded, loop)
            draining.add_done_callback(lambda _: stop_server(number, None))

        signal.signal(signal.SIGTERM, handle)


def stop_with_parent() -> None:
    """Block until the parent is gone, however it ended, and then send this process SIGTERM.

    The parent holds the other end of this process's standard input.
    """
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
