"""Filters that several corruptions use."""

import math
from typing import Any, TypeVar, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._fast.jit import kernel

T = TypeVar("T", np.uint8, np.float32)

Layer = NDArray[np.float32]
"""An H×W array."""

SLACK = 0.001
"""Added before truncating, so that float error cannot turn a whole number into the one below."""

_TAPS_AT_ONCE = 4


def gaussian_taps(sigma: float, reach: float = 4) -> NDArray[np.float32]:
    radius = int(reach * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return cast(NDArray[np.float32], (taps / taps.sum()).astype(np.float32))


def gaussian(source: NDArray[T], sigma: float) -> NDArray[T]:
    """Repeats the edge pixels, and truncates if the source is uint8."""
    taps = gaussian_taps(sigma)
    delta = SLACK - 0.5 if source.dtype == np.uint8 else 0
    blurred = cv2.sepFilter2D(source, -1, taps, taps, delta=delta, borderType=cv2.BORDER_REPLICATE)
    return cast(NDArray[T], blurred)


def streak(source: NDArray[Any], length: int, sigma: float, degrees: float, bias: float) -> Pixels:
    """Smear values from 0 to 255 one way along a line, add `bias` and truncate.

    The weights fall off as half a Gaussian. Those that reach further than the image is long are
    dropped and not made up for, which darkens a very small image as the reference does.
    """
    height, width = source.shape[:2]
    channels = source.size // (height * width)
    steps = np.arange(length)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    weights /= weights.sum()
    down = np.ceil(steps * math.sin(math.radians(degrees)) - 0.5).astype(np.int64)
    right = np.ceil(steps * math.cos(math.radians(degrees)) - 0.5).astype(np.int64)
    weights[(abs(down) >= height) | (abs(right) >= width)] = 0

    count = int(np.count_nonzero(weights > 1e-7))
    spare = (0, -count % _TAPS_AT_ONCE)
    down, right, weights = (np.pad(taps[:count], spare) for taps in (down, right, weights))
    left = -int(right.min())
    padded = cv2.copyMakeBorder(source, 0, 0, left, int(right.max()), cv2.BORDER_REPLICATE)
    out = np.empty((height, width * channels), np.uint8)
    columns = (right + left) * channels
    rows = padded.reshape(height, -1)
    _sum_taps(rows, down, columns, weights.astype(np.float32), np.float32(bias), out)
    return out.reshape(source.shape)


def overlay(
    image: Pixels, layer: Layer, colour: Any, *, gain: float = 1, opacity: float = 0
) -> Pixels:
    """image × (gain − opacity × layer) + colour × layer, where the colour is RGB or one level."""
    tint = np.full(3, colour, np.float32)
    out = _overlay(image.ravel(), layer.ravel(), tint, np.float32(gain), np.float32(opacity))
    return out.reshape(image.shape)


@kernel
def _sum_taps(
    rows: NDArray[Any],
    down: NDArray[np.int64],
    columns: NDArray[np.int64],
    weights: NDArray[np.float32],
    bias: np.float32,
    out: Pixels,
) -> None:
    height, size = out.shape
    total = np.empty(size, np.float32)
    last = height - 1
    for y in range(height):
        for x in range(size):
            total[x] = bias
        for k in range(0, weights.size, _TAPS_AT_ONCE):
            a = rows[min(max(y + down[k], 0), last), columns[k] :]
            b = rows[min(max(y + down[k + 1], 0), last), columns[k + 1] :]
            c = rows[min(max(y + down[k + 2], 0), last), columns[k + 2] :]
            d = rows[min(max(y + down[k + 3], 0), last), columns[k + 3] :]
            wa, wb, wc, wd = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
            for x in range(size):
                total[x] += (wa * a[x] + wb * b[x]) + (wc * c[x] + wd * d[x])
        for x in range(size):
            out[y, x] = np.int32(total[x])


@kernel
def _overlay(
    values: Pixels, layer: Layer, tint: NDArray[np.float32], gain: np.float32, opacity: np.float32
) -> Pixels:
    out = np.empty(values.size, np.uint8)
    red, green, blue = tint[0], tint[1], tint[2]
    white = np.int32(255)
    for i in range(layer.size):
        cover = layer[i]
        kept = gain - opacity * cover
        out[3 * i] = min(np.int32(kept * values[3 * i] + cover * red), white)
        out[3 * i + 1] = min(np.int32(kept * values[3 * i + 1] + cover * green), white)
        out[3 * i + 2] = min(np.int32(kept * values[3 * i + 2] + cover * blue), white)
    return out
