"""What the benchmarks with many clients share: counting outcomes, and following memory."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import psutil

from vlmgauge.core.errors import VlmgaugeError

PAUSE_WHEN_BUSY_SECONDS = 0.5


class Outcomes(Counter[str]):
    """How the calls of one client ended."""

    def attempt(self, call: Callable[[], Any], *clean: type[VlmgaugeError]) -> Any:
        """The call's result, or None. Any error that is not among `clean` counts as unclean."""
        try:
            result = call()
        except clean as error:
            self[f"refused: {type(error).__name__}"] += 1
        except VlmgaugeError as error:
            self[f"unclean: {type(error).__name__}: {str(error)[:160]}"] += 1
        else:
            self["answered"] += 1
            return result
        return None


def count_unclean(outcomes: Mapping[str, int]) -> int:
    return sum(count for name, count in outcomes.items() if name.startswith("unclean"))


def sample_memory(processes: Mapping[str, psutil.Process], end: float) -> dict[str, list[float]]:
    """Each one's mean megabytes in each quarter of the time until `end`.

    Raises if a service has died, though its supervisor would have replaced it.
    """
    samples: dict[str, list[int]] = {name: [] for name in processes}
    while time.monotonic() < end:
        for name, process in processes.items():
            samples[name].append(process.memory_info().rss)
        time.sleep(0.5)
    return {name: _by_quarter(one) for name, one in samples.items()}


def _by_quarter(samples: Sequence[int]) -> list[float]:
    quarters = (samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4))
    return [round(statistics.mean(quarter) / 1e6, 1) for quarter in quarters]
