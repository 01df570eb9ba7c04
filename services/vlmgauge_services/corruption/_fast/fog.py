"""Fog: a diamond-square fractal, added to a dimmed image."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._fast.draws import LEVELS, Draws
from vlmgauge_services.corruption._fast.filters import Layer, overlay
from vlmgauge_services.corruption._fast.jit import kernel

_DENSITY_AND_DECAY = {1: (1.5, 2), 2: (2, 2), 3: (2.5, 1.7), 4: (2.5, 1.5), 5: (3, 1.4)}

# The fractal is a square that covers the image, and is scaled by its range over all of that
# square. Past this side, only the part near the image is refined, or a long strip would need
# gigabytes. Detail that fine moves the range very little.
_WHOLE_SIDE = 1024
# Cells kept on either side of that part. The seam where they meet spreads less far than this.
_MARGIN = 4


def fog(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    height, width = image.shape[:2]
    seed = draws.below(2**64)
    peak = int(image.max()) / 255
    last_decay = 0.0
    for severity in severities:
        density, decay = _DENSITY_AND_DECAY[severity]
        if decay != last_decay:
            cloud, last_decay = _cloud(height, width, decay, Draws(seed)), decay
        gain = peak / (peak + density)
        yield overlay(image, cloud, 255 * density * gain, gain=gain)


def _cloud(height: int, width: int, decay: float, draws: Draws) -> Layer:
    """Values from 0 to 1."""
    side = 1 << (max(height, width) - 1).bit_length()
    grid = np.zeros((1, 1), np.float32)
    low = high = 0.0
    cell, roughness = side, 1.0
    while cell > 1:
        if side // cell >= _WHOLE_SIDE:
            low, high = min(low, float(grid.min())), max(high, float(grid.max()))
            for axis, size in enumerate((height, width)):
                far = slice(size // cell + _MARGIN, -_MARGIN)
                grid = np.ascontiguousarray(np.delete(grid, far, axis))
        grid = _refine(grid, draws.bits(3, *grid.shape), np.float32(roughness))
        cell //= 2
        # The reference applies its decay twice at each level.
        roughness /= decay**2
    low, high = min(low, float(grid.min())), max(high, float(grid.max()))
    cloud = grid[:height, :width] - np.float32(low)
    cloud /= np.float32(high - low)
    return cloud


@kernel
def _refine(grid: Layer, bits: NDArray[np.uint16], roughness: np.float32) -> Layer:
    """Double a grid that wraps around. Each new point is its four neighbours' mean, plus noise."""
    height, width = grid.shape
    quarter, middle = np.float32(0.25), np.float32((LEVELS - 1) / 2)
    scale = roughness / middle
    out = np.empty((2 * height, 2 * width), np.float32)
    # Each of these rows has one extra entry, which holds the neighbour across the wrap.
    top, bottom = np.empty(width + 1, np.float32), np.empty(width + 1, np.float32)
    centres, centres_above = np.empty(width + 1, np.float32), np.empty(width + 1, np.float32)
    # The last row goes first as well, only to give the first row the centres above it.
    for y in range(-1, height):
        upper, lower = grid[y], grid[(y + 1) % height]
        for x in range(width):
            top[x], bottom[x] = upper[x], lower[x]
        top[width], bottom[width] = upper[0], lower[0]
        centres, centres_above = centres_above, centres
        noise = bits[0, y]
        for x in range(width):
            corners = (top[x] + top[x + 1]) + (bottom[x] + bottom[x + 1])
            centres[x + 1] = quarter * corners + scale * (noise[x] - middle)
        centres[0] = centres[width]
        if y < 0:
            continue
        row, noise = out[2 * y], bits[1, y]
        for x in range(width):
            around = (top[x] + top[x + 1]) + (centres[x + 1] + centres_above[x + 1])
            row[2 * x], row[2 * x + 1] = top[x], quarter * around + scale * (noise[x] - middle)
        row, noise = out[2 * y + 1], bits[2, y]
        for x in range(width):
            around = (top[x] + bottom[x]) + (centres[x] + centres[x + 1])
            row[2 * x] = quarter * around + scale * (noise[x] - middle)
            row[2 * x + 1] = centres[x + 1]
    return out
