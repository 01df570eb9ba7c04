"""Gaussian, defocus, motion and glass blur."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._fast.draws import Draws
from vlmgauge_services.corruption._fast.filters import SLACK, gaussian, streak
from vlmgauge_services.corruption._fast.jit import kernel

_GAUSSIAN_SIGMA = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6}
_DEFOCUS_RADIUS_AND_SOFTNESS = {1: (3, 0.1), 2: (4, 0.5), 3: (6, 0.5), 4: (8, 0.5), 5: (10, 0.5)}
_MOTION_LENGTH_AND_SIGMA = {1: (21, 3), 2: (31, 5), 3: (31, 8), 4: (31, 12), 5: (41, 15)}
_GLASS_SIGMA_REACH_AND_PASSES = {
    1: (0.7, 1, 2),
    2: (0.9, 2, 1),
    3: (1.0, 2, 3),
    4: (1.1, 3, 2),
    5: (1.5, 4, 2),
}


def gaussian_blur(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    for severity in severities:
        yield gaussian(image, _GAUSSIAN_SIGMA[severity])


def defocus_blur(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    for severity in severities:
        quadrant = _lens_quadrant(*_DEFOCUS_RADIUS_AND_SOFTNESS[severity])
        reach = len(quadrant) - 1
        padded = cv2.copyMakeBorder(image, reach, reach, reach, reach, cv2.BORDER_REFLECT_101)
        rows = cast(Pixels, padded).reshape(len(padded), -1)
        yield _convolve_symmetric(rows, quadrant, np.float32(SLACK)).reshape(image.shape)


def motion_blur(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    degrees = draws.uniform(-45, 45)
    for severity in severities:
        yield streak(image, *_MOTION_LENGTH_AND_SIGMA[severity], degrees, SLACK)


def glass_blur(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    height, width = image.shape[:2]
    bits: list[NDArray[np.uint16]] = []
    for severity in severities:
        sigma, reach, passes = _GLASS_SIGMA_REACH_AND_PASSES[severity]
        bits.extend(draws.bits(height, width) for _ in range(passes - len(bits)))
        # With a fourth channel, a pixel moves as one word.
        words = cv2.cvtColor(gaussian(image, sigma), cv2.COLOR_RGB2RGBA)
        for pass_bits in bits[:passes]:
            _scatter(words.view(np.uint32).ravel(), pass_bits, reach)
        yield gaussian(cast(Pixels, cv2.cvtColor(words, cv2.COLOR_RGBA2RGB)), sigma)


@cache
def _lens_quadrant(radius: int, softness: float) -> NDArray[np.float32]:
    """A quarter of a soft-edged disc, with the centre at [0, 0].

    The reference softens the disc inside a window that the two largest discs touch. Mirroring at
    its border makes their weights sum to more than 1, so they brighten the image a little.
    """
    half = max(radius, 8)
    y, x = np.ogrid[-half : half + 1, -half : half + 1]
    inside = x * x + y * y <= radius * radius
    size = 3 if radius <= 8 else 5
    disc = cv2.GaussianBlur(inside / inside.sum(), (size, size), softness)
    quadrant = np.where(disc > 1e-9, disc, 0)[half:, half:]
    extent = np.count_nonzero(quadrant[0])
    return quadrant[:extent, :extent].astype(np.float32)


@kernel
def _convolve_symmetric(rows: Pixels, quadrant: NDArray[np.float32], bias: np.float32) -> Pixels:
    """Adds the four values that share a weight first, which saves three quarters of the work."""
    reach = len(quadrant) - 1
    height, size = rows.shape[0] - 2 * reach, rows.shape[1] - 6 * reach
    out = np.empty((height, size), np.uint8)
    folded = np.empty(rows.shape[1], np.float32)
    total = np.empty(size, np.float32)
    for y in range(height):
        for x in range(size):
            total[x] = bias
        for dy in range(reach + 1):
            above, below = rows[y + reach - dy], rows[y + reach + dy]
            for x in range(folded.size):
                folded[x] = np.float32(above[x]) + np.float32(below[x])
            for dx in range(reach + 1):
                # On an axis, folding has counted the same value twice.
                weight = np.float32(quadrant[dy, dx] * (1 if dy else 0.5) * (1 if dx else 0.5))
                if weight == 0:
                    break
                left, right = folded[3 * (reach - dx) :], folded[3 * (reach + dx) :]
                for x in range(size):
                    total[x] += weight * (left[x] + right[x])
        for x in range(size):
            out[y, x] = min(np.int32(total[x]), np.int32(255))
    return out


@kernel
def _scatter(words: NDArray[np.uint32], bits: NDArray[np.uint16], reach: int) -> None:
    """From the bottom right, overwrite each pixel with one that is −reach to reach − 1 away.

    The reference means to swap the two, but swaps views of one array, which copies.
    """
    height, width = bits.shape
    span = 2 * reach
    offsets = np.empty(width, np.int64)
    for y in range(height - reach, reach, -1):
        for x in range(width):
            # The draw as a fraction: its first two digits in base `span` are the two offsets.
            scaled = np.int64(bits[y, x]) * span
            down, right = scaled >> 16, (scaled & 0xFFFF) * span >> 16
            offsets[x] = (down - reach) * width + right - reach
        for x in range(width - reach, reach, -1):
            here = y * width + x
            words[np.uint64(here)] = words[np.uint64(here + offsets[np.uint64(x)])]
