"""The engine's random numbers."""

import math
from functools import cache, cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

LEVELS = 2**16


@cache
def normal_quantiles() -> NDArray[np.float32]:
    """Maps a 16-bit draw to a standard normal one. The tails end at 4.3 standard deviations."""
    quantile = NormalDist().inv_cdf
    return np.array([quantile((level + 0.5) / LEVELS) for level in range(LEVELS)], np.float32)


class Draws:
    """Built on raw bits, whose stream NumPy keeps fixed. Its distributions may change."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    @cached_property
    def _generator(self) -> np.random.SFC64:
        return np.random.SFC64(self._seed)

    def bits(self, *shape: int) -> NDArray[np.uint16]:
        count = math.prod(shape)
        words = np.asarray(self._generator.random_raw(-(-count // 4)), "<u8")
        return words.view("<u2")[:count].reshape(shape)

    def normal(self, *shape: int) -> NDArray[np.float32]:
        # No draw is out of range; "wrap" is only the quickest of the modes.
        return normal_quantiles().take(self.bits(*shape), mode="wrap")

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * (int(self._generator.random_raw()) >> 11) / 2**53

    def below(self, bound: int) -> int:
        return int(self._generator.random_raw()) * bound >> 64
