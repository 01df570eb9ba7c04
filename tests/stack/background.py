"""An event loop in a thread, so that blocking tests can drive asynchronous servers."""

import asyncio
import threading
import time
from functools import cache


@cache
def loop():
    # One for all, since grpc.aio does not share well among loops.
    running = asyncio.new_event_loop()
    threading.Thread(target=running.run_forever, daemon=True).start()
    return running


def run(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, loop()).result(120)


def eventually(probe, seconds=90):
    """Poll until the probe gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return result
