"""The geometry of edits in boxes: where an image changed, and where a control edit fits."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vlmgauge.core.edits import Box, region_mask
from vlmgauge.core.pixels import Pixels


class NoControl(Exception):
    """No control edit fits. The item is scored without one."""


_Piece: TypeAlias = tuple[int, int, int, int]
"""Left, top, width and height, in cells."""

_LARGEST_SHARE = 0.85
_GRID = 128
"""Controls are placed on a grid of at most this many cells a side."""
SIZE_TOLERANCE = 0.1
_STRETCHES = (1, 1.4, 1 / 1.4, 2, 1 / 2, 3, 1 / 3)
_MOST_PIECES = 4
_CHANGE_GRID = 32
_LEAST_CHANGE = 16
"""Grey levels, as the mean of a cell. A generative editor moves every pixel by a few."""


def whole(image: Pixels) -> Box:
    return Box(left=0, top=0, right=image.shape[1], bottom=image.shape[0])


def fills(mask: NDArray[np.bool_]) -> bool:
    """Whether editing those pixels would be replacing the image, and not one element of it."""
    return bool(mask.mean() > _LARGEST_SHARE)


def grown(box: Box, image: Pixels, of_box: float) -> Box:
    height, width = image.shape[:2]
    across = math.ceil(of_box * box.width)
    down = math.ceil(of_box * box.height)
    return Box(
        left=max(box.left - across, 0),
        top=max(box.top - down, 0),
        right=min(box.right + across, width),
        bottom=min(box.bottom + down, height),
    )


def changed_region(before: Pixels, after: Pixels) -> tuple[Box, ...]:
    """Boxes around what plainly differs, with a cell's margin."""
    from scipy import ndimage

    height, width = before.shape[:2]
    rows, columns = min(height, _CHANGE_GRID), min(width, _CHANGE_GRID)
    # Comparing at a low resolution forgives redrawn texture, and a shift of a pixel or two.
    one, other = (
        np.asarray(Image.fromarray(image).resize((columns, rows), Image.Resampling.BOX), np.int16)
        for image in (before, after)
    )
    changed = np.abs(one - other).max(axis=2) >= _LEAST_CHANGE
    parts, _ = ndimage.label(ndimage.binary_dilation(changed, np.ones((3, 3))))
    return tuple(
        Box(
            left=across.start * width // columns,
            top=down.start * height // rows,
            right=across.stop * width // columns,
            bottom=down.stop * height // rows,
        )
        for down, across in ndimage.find_objects(parts)
    )


def pasted(image: Pixels, source: Pixels, region: Sequence[Box]) -> Pixels:
    return np.where(region_mask(region, *image.shape[:2])[..., None], source, image)


def place_control(
    image: Pixels, region: Sequence[Box], element: Sequence[Box], seed: int
) -> tuple[Box, ...]:
    """Boxes with the region's area, clear of it and of the element, in a place drawn by the seed.

    One box of the region's shape is tried first, then other shapes, then whatever room is left.
    """
    height, width = image.shape[:2]
    cell = math.ceil(max(height, width) / _GRID)
    area = int(region_mask(region, height, width).sum())
    taken = np.zeros((height // cell, width // cell), np.bool_)
    for box in (*region, *element):
        rows = slice(box.top // cell, math.ceil(box.bottom / cell))
        taken[rows, box.left // cell : math.ceil(box.right / cell)] = True
    largest = max(region, key=lambda box: box.width * box.height)
    cells = area / cell**2
    pieces = _one_piece(taken, cells, largest.width / largest.height, seed) or _pieces(taken, cells)
    if not pieces:
        share = area / (height * width)
        raise NoControl(f"The edit leaves no room for a control: it takes {share:.0%}")
    return tuple(
        Box(left=x * cell, top=y * cell, right=(x + w) * cell, bottom=(y + h) * cell)
        for x, y, w, h in pieces
    )


def _one_piece(taken: NDArray[np.bool_], area: float, aspect: float, seed: int) -> list[_Piece]:
    for width, height in _shapes(area, aspect):
        if len(corners := _free_corners(taken, width, height)):
            top, left = np.random.default_rng(seed).choice(corners).tolist()
            return [(left, top, width, height)]
    return []


def _pieces(taken: NDArray[np.bool_], area: float) -> list[_Piece]:
    """The largest free rectangles, the last of them cut short."""
    pieces: list[_Piece] = []
    free, lacking = ~taken, area
    while len(pieces) < _MOST_PIECES and free.any() and lacking > SIZE_TOLERANCE * area:
        left, top, width, height = _largest_rectangle(free)
        if width > height:
            width = min(width, max(round(lacking / height), 1))
        else:
            height = min(height, max(round(lacking / width), 1))
        free[top : top + height, left : left + width] = False
        pieces.append((left, top, width, height))
        lacking -= width * height
    return pieces if abs(lacking) <= SIZE_TOLERANCE * area else []


def _largest_rectangle(free: NDArray[np.bool_]) -> _Piece:
    counts = free.cumsum(0)
    # For each cell, how tall a free rectangle of this width can be with its bottom left there.
    heights = counts - np.maximum.accumulate(np.where(free, 0, counts))
    rectangles = []
    for width in range(1, free.shape[1] + 1):
        row, left = map(int, np.unravel_index(heights.argmax(), heights.shape))
        height = int(heights[row, left])
        rectangles.append((left, row + 1 - height, width, height))
        heights = np.minimum(heights[:, :-1], heights[:, 1:])
    return max(rectangles, key=lambda piece: piece[2] * piece[3])


def _shapes(area: float, aspect: float) -> list[tuple[int, int]]:
    aspects = [aspect * stretch for stretch in _STRETCHES] + [1, 3, 1 / 3, 6, 1 / 6]
    widths = (max(round(math.sqrt(area * ratio)), 1) for ratio in aspects)
    shapes = ((width, max(round(area / width), 1)) for width in widths)
    return [(w, h) for w, h in shapes if abs(w * h - area) <= SIZE_TOLERANCE * area]


def _free_corners(taken: NDArray[np.bool_], width: int, height: int) -> NDArray[np.intp]:
    """The top left cell of every window of that size that holds no taken cell."""
    sums = np.pad(taken.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    within = sums[height:, width:] - sums[:-height, width:]
    return np.argwhere(within - sums[height:, :-width] + sums[:-height, :-width] == 0)
