"""What is being done for each checkpoint that is not ready yet, in words for a run's watchers."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Report: TypeAlias = Callable[[str], None]

_lock = threading.Lock()
_steps: dict[object, tuple[str, str]] = {}


@contextmanager
def reporting(name: str) -> Iterator[Report]:
    """Shows the last words given under the checkpoint's name, until the block ends."""
    key = object()

    def report(words: str) -> None:
        with _lock:
            _steps.pop(key, None)
            _steps[key] = name, words

    try:
        yield report
    finally:
        with _lock:
            _steps.pop(key, None)


def current() -> dict[str, str]:
    with _lock:
        return dict(_steps.values())


class Transfer:
    """Reports a download as a share of its bytes."""

    def __init__(self, report: Report, total_bytes: int) -> None:
        self._report = report
        self._total = max(1, total_bytes)
        self._done = 0

    def advance(self, size: int) -> None:
        self._done += size
        share = min(1, self._done / self._total)
        self._report(f"downloading, {share:.0%} of {math.ceil(self._total / 1e6):,} MB")
