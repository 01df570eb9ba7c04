"""Elastic warping: each pixel is read from where a smooth random field points."""

import math
from collections.abc import Iterator, Sequence
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._fast.draws import LEVELS, Draws
from vlmgauge_services.corruption._fast.filters import Layer, gaussian_taps
from vlmgauge_services.corruption._fast.jit import kernel

_ELASTIC_STRENGTH = {1: 12.5, 2: 16.25, 3: 21.25, 4: 25.0, 5: 30.0}

# The displacement is noise smoothed over 1% of each side, so a finer grid would add no detail.
_ELASTIC_GRID = 256


def elastic_transform(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    height, width = image.shape[:2]
    down, right = _displacement(height, width, draws), _displacement(height, width, draws)
    rgba = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA).view(np.uint32).ravel()
    for severity in severities:
        warped = _warp(rgba, down, right, np.float32(_ELASTIC_STRENGTH[severity]))
        channels = warped.view(np.uint8).reshape(height, width, 4)
        yield cast(Pixels, cv2.cvtColor(channels, cv2.COLOR_RGBA2RGB))


def _displacement(height: int, width: int, draws: Draws) -> Layer:
    rows, columns = min(height, _ELASTIC_GRID), min(width, _ELASTIC_GRID)
    # The reference scales both directions by the height. A cell of the grid stands for the mean
    # of many pixels' noise, which varies less than one pixel's.
    amplitude = 0.005 * height * math.sqrt(rows * columns / (height * width))
    middle = np.float32((LEVELS - 1) / 2)
    noise = (draws.bits(rows, columns) - middle) * np.float32(amplitude / middle)
    across, down = gaussian_taps(columns / 100, reach=3), gaussian_taps(rows / 100, reach=3)
    smooth = cv2.sepFilter2D(noise, -1, across, down, borderType=cv2.BORDER_REFLECT)
    return cast(Layer, cv2.resize(smooth, (width, height), interpolation=cv2.INTER_CUBIC))


@kernel
def _mirror(index: int, size: int) -> int:
    index %= 2 * size
    return min(index, 2 * size - 1 - index)


@kernel
def _spread(pixel: np.uint32) -> np.int64:
    """Red, green and blue at bits 0, 20 and 40, so that one multiply does all three.

    Each has room for two 6-bit weights. Rounding between the two would roughen smooth areas.
    """
    word = np.int64(pixel)
    return (word & 0xFF) | (word & 0xFF00) << 12 | (word & 0xFF_0000) << 24


@kernel
def _warp(
    rgba: NDArray[np.uint32], down: Layer, right: Layer, strength: np.float32
) -> NDArray[np.uint32]:
    """Bilinear sampling in 64ths of a pixel. cv2.remap would refuse sides past 32,767."""
    height, width = down.shape
    out = np.empty((height, width), np.uint32)
    scale, half = strength * np.float32(64), np.float32(0.5)
    for y in range(height):
        for x in range(width):
            fine_y = (y << 6) + int(np.floor(down[y, x] * scale + half))
            fine_x = (x << 6) + int(np.floor(right[y, x] * scale + half))
            y0, x0 = fine_y >> 6, fine_x >> 6
            y1, x1 = y0 + 1, x0 + 1
            if y0 < 0 or x0 < 0 or y1 >= height or x1 >= width:
                y0, y1 = _mirror(y0, height), _mirror(y1, height)
                x0, x1 = _mirror(x0, width), _mirror(x1, width)
            a = _spread(rgba[np.uint64(y0 * width + x0)])
            b = _spread(rgba[np.uint64(y0 * width + x1)])
            c = _spread(rgba[np.uint64(y1 * width + x0)])
            d = _spread(rgba[np.uint64(y1 * width + x1)])
            across, below = fine_x & 63, fine_y & 63
            top, bottom = (a << 6) + (b - a) * across, (c << 6) + (d - c) * across
            mixed = (top << 6) + (bottom - top) * below
            out[y, x] = (mixed >> 12 & 0xFF) | (mixed >> 24 & 0xFF00) | (mixed >> 36 & 0xFF_0000)
    return out
