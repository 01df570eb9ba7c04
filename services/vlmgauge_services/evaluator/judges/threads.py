"""Runs the functions of plug-in judges and editors without holding up the evaluator."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# The store uses asyncio's default threads. A slow plug-in that filled them would stall every run.
_THREADS = ThreadPoolExecutor(4, thread_name_prefix="plugin")


async def in_plugin_thread(function: Callable[..., T], *arguments: object) -> T:
    return await asyncio.wrap_future(_THREADS.submit(function, *arguments))
