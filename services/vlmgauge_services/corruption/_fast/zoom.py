"""Zoom blur: the mean of the image and a series of ever closer crops of it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._fast.draws import Draws
from vlmgauge_services.corruption._fast.jit import kernel

_STEP_AND_LAYERS = {1: (0.01, 12), 2: (0.01, 16), 3: (0.02, 11), 4: (0.02, 13), 5: (0.03, 11)}

# Sums are kept in sixteenths of a grey level, so 16 bits hold 16 layers.
_SIXTEENTHS = np.uint64(0x0FFF_0FFF_0FFF_0FFF)


class Axis(NamedTuple):
    """For each position along a zoomed axis, where to read the source."""

    before: NDArray[np.int64]
    """The position before the point, or −1 if the point is outside and reads as black."""
    fraction: NDArray[np.float64]


def zoom_axis(size: int, factor: float) -> Axis:
    """Stretch the middle of an axis to at least `size`, with both end points kept in place.

    Float error sometimes puts the last point just outside the crop. The reference then draws a
    black line there, so the arithmetic here has to round as it does.
    """
    crop = math.ceil(size / factor)
    stretched = round(crop * factor)
    points = np.arange(stretched) * ((crop - 1) / (stretched - 1))
    before = np.minimum(points.astype(np.int64), crop - 2)
    return Axis(np.where(points > crop - 1, -1, before + (size - crop) // 2), points - before)


def zoom_blur(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    height, width = image.shape[:2]
    rgba = cast(Pixels, cv2.cvtColor(image, cv2.COLOR_RGB2RGBA)).reshape(height, -1)
    last_step, summed = 0.0, 0
    for severity in severities:
        step, layers = _STEP_AND_LAYERS[severity]
        # Severities with the same step begin with the same layers.
        if step != last_step:
            total = np.zeros((height, width), np.uint64)
            last_step, summed = step, 1
        factors = (1 + np.arange(summed, layers) * (1 + step - 1)).tolist()
        _add_layers(rgba, *_tables(height, factors), *_tables(width, factors), total)
        summed = layers
        mean = _mean(rgba.ravel(), total.view(np.uint16).ravel(), layers)
        yield cast(Pixels, cv2.cvtColor(mean.reshape(height, width, 4), cv2.COLOR_RGBA2RGB))


def _tables(size: int, factors: list[float]) -> tuple[NDArray[np.uint32], NDArray[np.uint16]]:
    """Indices, with `size` standing for black, and fractions in 256ths. One row per layer."""
    axes = [zoom_axis(size, factor) for factor in factors]
    index = np.array([axis.before[:size] for axis in axes])
    fraction = np.array([axis.fraction[:size] for axis in axes])
    index[index < 0] = size
    return index.astype(np.uint32), np.rint(fraction * 256).astype(np.uint16)


@kernel
def _add_layers(
    rgba: Pixels,
    rows: NDArray[np.uint32],
    row_weights: NDArray[np.uint16],
    columns: NDArray[np.uint32],
    column_weights: NDArray[np.uint16],
    total: NDArray[np.uint64],
) -> None:
    """Bilinear sampling. A pixel is four 16-bit lanes of a word, so one multiply does them all."""
    height, width = total.shape
    pixels = np.zeros(width + 2, np.uint64)
    lanes = pixels.view(np.uint16)
    for y in range(height):
        sums = total[y]
        for layer in range(len(rows)):
            if rows[layer, y] == height:
                continue
            above, below = rgba[rows[layer, y]], rgba[rows[layer, y] + 1]
            lower = row_weights[layer, y]
            upper = np.uint16(256 - lower)
            for i in range(4 * width):
                lanes[i] = np.uint16(above[i] * upper + below[i] * lower + np.uint16(128)) >> 8
            index, weights = columns[layer], column_weights[layer]
            for x in range(width):
                left, right = pixels[index[x]], pixels[index[x] + np.uint32(1)]
                # Borrows between lanes cancel out, since each lane's result fits in it.
                mixed = (left << np.uint64(8)) + (right - left) * weights[x]
                sums[x] += (mixed >> np.uint64(4)) & _SIXTEENTHS


@kernel
def _mean(values: Pixels, total: NDArray[np.uint16], layers: int) -> Pixels:
    """The image counts twice: as itself, and as the first layer, whose zoom is 1."""
    out = np.empty(values.size, np.uint8)
    scale = np.float32(1 / (16 * (layers + 1)))
    for i in range(values.size):
        sixteenths = np.float32(total[i]) + np.float32(32) * values[i] + np.float32(0.5)
        out[i] = np.int32(sixteenths * scale)
    return out
