"""The geometry of edits: margins, where an image changed, and where a control edit fits."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vlmgauge.edits import Box, region_mask
from vlmgauge.pixels import Pixels
from vlmgauge_services.evaluator.counterfactuals.editor import NoControl

_GRID = 128
"""Controls are placed on a grid of at most this many cells a side."""
_SIZE_TOLERANCE = 0.1
_STRETCHES = (1, 1.4, 1 / 1.4, 2, 1 / 2, 3, 1 / 3)
_MOST_PIECES = 4
_CHANGE_GRID = 32
_LEAST_CHANGE = 16
"""Grey levels, as the mean of a cell. A generative editor moves every pixel by a few."""


def whole(image: Pixels) -> Box:
    return Box(left=0, top=0, right=image.shape[1], bottom=image.shape[0])


def share_of(image: Pixels, region: Sequence[Box]) -> float:
    return float(region_mask(region, *image.shape[:2]).mean())


def grown(box: Box, image: Pixels, of_box: float, of_image: float = 0.0) -> Box:
    height, width = image.shape[:2]
    across = math.ceil(of_box * box.width + of_image * width)
    down = math.ceil(of_box * box.height + of_image * height)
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

    One box of the region's shape is tried first, then other shapes, then more and smaller boxes.
    """
    height, width = image.shape[:2]
    cell = math.ceil(max(height, width) / _GRID)
    area = int(region_mask(region, height, width).sum())
    taken = np.zeros((height // cell, width // cell), np.bool_)
    for box in (*region, *element):
        rows = slice(box.top // cell, math.ceil(box.bottom / cell))
        taken[rows, box.left // cell : math.ceil(box.right / cell)] = True
    largest = max(region, key=lambda box: box.width * box.height)
    draws = np.random.default_rng(seed)
    for count in range(1, _MOST_PIECES + 1):
        pieces = _place_pieces(
            taken.copy(), count, area / cell**2, largest.width / largest.height, draws
        )
        if pieces:
            return tuple(
                Box(left=x * cell, top=y * cell, right=(x + w) * cell, bottom=(y + h) * cell)
                for x, y, w, h in pieces
            )
    raise NoControl(
        f"The edit leaves no room for a control: it takes {area / (height * width):.0%}"
    )


def _place_pieces(
    taken: NDArray[np.bool_], count: int, area: float, aspect: float, draws: np.random.Generator
) -> list[tuple[int, int, int, int]]:
    pieces = []
    for _ in range(count):
        for width, height in _shapes(area / count, aspect):
            if len(corners := _free_corners(taken, width, height)):
                # Several pieces go in from the top left, since scattered ones crowd each other out.
                top, left = corners[draws.integers(len(corners)) if count == 1 else 0].tolist()
                taken[top : top + height, left : left + width] = True
                pieces.append((left, top, width, height))
                break
        else:
            return []
    return pieces


def _shapes(area: float, aspect: float) -> list[tuple[int, int]]:
    aspects = [aspect * stretch for stretch in _STRETCHES] + [1, 3, 1 / 3, 6, 1 / 6]
    widths = (max(round(math.sqrt(area * ratio)), 1) for ratio in aspects)
    shapes = ((width, max(round(area / width), 1)) for width in widths)
    return [(w, h) for w, h in shapes if abs(w * h - area) <= _SIZE_TOLERANCE * area]


def _free_corners(taken: NDArray[np.bool_], width: int, height: int) -> NDArray[np.intp]:
    """The top left cell of every window of that size that holds no taken cell."""
    sums = np.pad(taken.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
    within = sums[height:, width:] - sums[:-height, width:]
    return np.argwhere(within - sums[height:, :-width] + sums[:-height, :-width] == 0)
