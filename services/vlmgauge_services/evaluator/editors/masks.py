"""The geometry of edits by mask: the margin around an outline, and where a control fits."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.edits import Box, box_around
from vlmgauge_services.evaluator.editors.regions import SIZE_TOLERANCE, NoControl

Inside: TypeAlias = NDArray[np.bool_]
"""H×W, and true at a mask's pixels."""

_GRID = 320
"""Shapes are worked out on a grid of at most this many cells a side."""
_MARGIN = 0.02
"""Of the image's longer side. A sliver left at the edge would be smeared across the whole fill."""
_ROUNDING = 0.25
"""Of the root of the outline's area. Gaps narrower than twice this are closed."""


def widened(outline: Inside) -> Inside:
    """With a margin, and without the gaps between limbs, or the fill would be a silhouette."""
    from scipy.ndimage import distance_transform_edt as distance_to_false

    cell = _cell(outline)
    cells = _coarse(outline, cell)
    margin = max(_MARGIN * max(cells.shape), 1)
    rounding = min(_ROUNDING * math.sqrt(cells.sum()), 3 * margin)
    # Beyond the image's edge there is room to swell, so that the mask does not stick to that edge.
    room = math.ceil(margin + rounding) + 1
    swollen = distance_to_false(~np.pad(cells, room)) <= margin + rounding
    shrunk = distance_to_false(swollen) > rounding
    return _fine(shrunk[room:-room, room:-room] | cells, cell, outline.shape)


def boxes_around(mask: Inside) -> tuple[Box, ...]:
    """One for each of its separate parts."""
    from scipy import ndimage

    parts, _ = ndimage.label(mask, np.ones((3, 3)))
    return tuple(
        Box(left=across.start, top=down.start, right=across.stop, bottom=down.stop)
        for down, across in ndimage.find_objects(parts)
    )


def place_control(mask: Inside, seed: int) -> Inside:
    """As many pixels as the mask has, clear of it, in a place drawn by the seed.

    It is the same shape, moved or else mirrored too, or else a blob in whatever room is left.
    """
    rng, cell = np.random.default_rng(seed), _cell(mask)
    height, width = mask.shape
    # A cell that hangs over the image's edge is no room.
    taken = _coarse(mask, cell)[: height // cell, : width // cell]
    box = box_around(mask)
    shape = mask[box.top : box.bottom, box.left : box.right]
    for turned in (shape, shape[:, ::-1], shape[::-1], shape[::-1, ::-1]):
        if len(corners := _free_corners(taken, _coarse(turned, cell))):
            top, left = cell * rng.choice(corners)
            control = np.zeros_like(mask)
            control[top : top + box.height, left : left + box.width] = turned
            return control
    area = int(mask.sum())
    blob = _blob(taken, round(area / cell**2), rng)
    if abs(blob.sum() * cell**2 - area) > SIZE_TOLERANCE * area:
        raise NoControl(f"The edit leaves no room for a control: it takes {mask.mean():.0%}")
    return _fine(np.pad(blob, ((0, 1), (0, 1))), cell, mask.shape)


def _free_corners(taken: Inside, shape: Inside) -> NDArray[np.intp]:
    """The top left cell of every place where the shape meets no taken cell."""
    from scipy.signal import correlate

    if any(own > room for own, room in zip(shape.shape, taken.shape, strict=True)):
        return np.empty((0, 2), np.intp)
    return np.argwhere(correlate(taken * 1.0, shape * 1.0, "valid", "fft") < 0.5)


def _blob(taken: Inside, size: int, rng: np.random.Generator) -> Inside:
    """The free cells around one that is far from the taken. Fewer than `size` if there are."""
    from scipy.ndimage import distance_transform_edt

    blob, free = np.zeros_like(taken), np.argwhere(~taken)
    if len(free):
        clearance = distance_transform_edt(~taken)[~taken]
        centre = rng.choice(free[clearance >= np.quantile(clearance, 0.75)])
        distances = np.square(free - centre).sum(axis=1)
        blob[*free[np.argsort(distances, kind="stable")[:size]].T] = True
    return blob


def _cell(mask: Inside) -> int:
    return math.ceil(int(max(mask.shape)) / _GRID)


def _coarse(mask: Inside, cell: int) -> Inside:
    """The cells that hold any of it."""
    for axis, side in enumerate(mask.shape):
        mask = np.logical_or.reduceat(mask, np.arange(0, side, cell), axis)
    return mask


def _fine(cells: Inside, cell: int, shape: tuple[int, ...]) -> Inside:
    return cells.repeat(cell, 0).repeat(cell, 1)[: shape[0], : shape[1]]
