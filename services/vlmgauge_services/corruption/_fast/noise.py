"""Noise that is independent from one value to the next. One 16-bit draw decides each value."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._fast.draws import LEVELS, Draws, normal_quantiles
from vlmgauge_services.corruption._fast.jit import kernel

_GAUSSIAN_SIGMA = {1: 0.08, 2: 0.12, 3: 0.18, 4: 0.26, 5: 0.38}
_PHOTONS_AT_WHITE = {1: 60, 2: 25, 3: 12, 4: 5, 5: 3}
_IMPULSE_SHARE = {1: 0.03, 2: 0.06, 3: 0.09, 4: 0.17, 5: 0.27}
_SPECKLE_SIGMA = {1: 0.15, 2: 0.2, 3: 0.35, 4: 0.45, 5: 0.6}

_GUIDE_SHIFT = 6


def gaussian_noise(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    bits = draws.bits(image.size)
    for severity in severities:
        sigma = np.float32(255 * _GAUSSIAN_SIGMA[severity])
        noisy = _add_normal(image.ravel(), bits, normal_quantiles(), sigma, np.float32(0))
        yield noisy.reshape(image.shape)


def speckle_noise(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    bits = draws.bits(image.size)
    for severity in severities:
        sigma = np.float32(_SPECKLE_SIGMA[severity])
        noisy = _add_normal(image.ravel(), bits, normal_quantiles(), np.float32(0), sigma)
        yield noisy.reshape(image.shape)


def shot_noise(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    bits = draws.bits(image.size)
    for severity in severities:
        tables = _poisson_tables(_PHOTONS_AT_WHITE[severity])
        yield _count_photons(image.ravel(), bits, *tables).reshape(image.shape)


def impulse_noise(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    bits = draws.bits(image.size)
    for severity in severities:
        threshold = np.uint16(round(_IMPULSE_SHARE[severity] * LEVELS))
        yield _salt_and_pepper(image.ravel(), bits, threshold).reshape(image.shape)


@cache
def _poisson_tables(photons: int) -> tuple[NDArray[np.int32], Pixels, Pixels]:
    """The inverse distribution function of the photon count, for each grey level.

    Returns the draw at which each count ends, the count at which a search can start given a
    draw's top bits, and the grey level of each count. Counts past white are all white.
    """
    counts = np.arange(photons + 1)
    rates = np.arange(256)[:, None] * photons / 255
    factorials = np.array([math.factorial(count) for count in counts], np.float64)
    cumulative = np.cumsum(np.exp(-rates) * rates**counts / factorials, axis=1)
    ends = np.rint(cumulative * LEVELS).astype(np.int32)
    ends[:, -1] = LEVELS
    steps = np.arange(0, LEVELS, 1 << _GUIDE_SHIFT)
    guide = np.array([np.searchsorted(row, steps, side="right") for row in ends], np.uint8)
    return ends, guide, (counts / photons * 255).astype(np.uint8)


@kernel
def _add_normal(
    values: Pixels,
    bits: NDArray[np.uint16],
    quantiles: NDArray[np.float32],
    sigma: np.float32,
    sigma_per_level: np.float32,
) -> Pixels:
    out = np.empty(values.size, np.uint8)
    # Table look-ups do not vectorise, so they get a loop of their own, a block at a time.
    normal = np.empty(2048, np.float32)
    for start in range(0, values.size, normal.size):
        end = start + normal.size
        block, block_bits, block_out = values[start:end], bits[start:end], out[start:end]
        for i in range(block.size):
            normal[i] = quantiles[block_bits[i]]
        for i in range(block.size):
            value = np.float32(block[i])
            noisy = np.int32(value + normal[i] * (sigma + sigma_per_level * value))
            block_out[i] = min(max(noisy, np.int32(0)), np.int32(255))
    return out


@kernel
def _count_photons(
    values: Pixels, bits: NDArray[np.uint16], ends: NDArray[np.int32], guide: Pixels, greys: Pixels
) -> Pixels:
    out = np.empty(values.size, np.uint8)
    for i in range(values.size):
        value, draw = values[i], bits[i]
        count = np.uint64(guide[value, draw >> _GUIDE_SHIFT])
        while draw >= ends[value, count]:
            count += np.uint64(1)
        out[i] = greys[count]
    return out


@kernel
def _salt_and_pepper(values: Pixels, bits: NDArray[np.uint16], threshold: np.uint16) -> Pixels:
    out = np.empty(values.size, np.uint8)
    for i in range(values.size):
        value, extreme = values[i], np.uint8((bits[i] & 1) * 255)
        out[i] = extreme if bits[i] < threshold else value
    return out
