"""Edits that stay inside a region: inpainting, and changes of light and colour."""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.edits import Box, Mask, region_mask
from vlmgauge.core.errors import InputError
from vlmgauge.core.pixels import Pixels
from vlmgauge.v1.corruption_pb2 import EditRegionRequest as Request

VERSION = f"2+opencv-{cv2.__version__}"

_FILL_SIDE = 160
"""The fill is computed at this size. At full size it takes far longer and leaves sharp streaks."""
_FILL_RADIUS = 5
_FILL_BLUR = 1.5
_LEVELS = np.linspace(0, 1, 256)


def edit_region(
    image: Pixels, region: Sequence[Box], operation: int, within: Mask | None = None
) -> Pixels:
    height, width = image.shape[:2]
    if not region:
        raise InputError("The request lists no box to edit.")
    for box in region:
        if not (0 <= box.left < box.right <= width and 0 <= box.top < box.bottom <= height):
            raise InputError(f"The box {box} is empty, or not within {width}×{height} pixels.")
    mask = region_mask(region, height, width)
    if within is not None:
        mask = _narrowed(mask, within)
    if operation == Request.OPERATION_INPAINT:
        changed = _fill(image, mask)
    elif operation in _TONES:
        changed = _TONES[operation](image)
    else:
        raise InputError("The request names no operation that this service knows.")
    return np.where(mask[..., None], changed, image)


def _narrowed(region: NDArray[np.bool_], mask: Mask) -> NDArray[np.bool_]:
    height, width = region.shape
    if (mask.height, mask.width) != (height, width):
        raise InputError(f"The mask is {mask.width}×{mask.height}, and the image {width}×{height}.")
    inside = mask.array()
    if not inside.any() or (inside & ~region).any():
        raise InputError("The mask is empty, or not within the boxes.")
    return inside


def _fill(image: Pixels, mask: NDArray[np.bool_]) -> Pixels:
    height, width = mask.shape
    scale = min(_FILL_SIDE / max(height, width), 1.0)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    # A small pixel that holds any of the region is a hole, so none of the region leaks back in.
    holes = cv2.resize(mask.astype(np.float32), size, interpolation=cv2.INTER_AREA) > 0
    if holes.all():
        raise InputError("The region leaves too little of the image to fill it from.")
    small = cv2.resize(image * ~mask[..., None], size, interpolation=cv2.INTER_AREA)
    filled = cv2.inpaint(small, holes.astype(np.uint8), _FILL_RADIUS, cv2.INPAINT_TELEA)
    smooth = cv2.GaussianBlur(filled, (0, 0), _FILL_BLUR)
    return np.asarray(cv2.resize(smooth, (width, height), interpolation=cv2.INTER_CUBIC), np.uint8)


def _curves(
    image: Pixels, gains: tuple[float, float, float] = (1, 1, 1), gamma: float = 1.0
) -> Pixels:
    table = np.clip(255 * np.outer(_LEVELS**gamma, gains), 0, 255).round().astype(np.uint8)
    return np.asarray(cv2.LUT(image, table[None]), np.uint8)


def _saturation(image: Pixels, factor: float) -> Pixels:
    grey = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return np.asarray(cv2.addWeighted(image, factor, grey, 1 - factor, 0), np.uint8)


def _tint(image: Pixels, gains: tuple[float, float, float]) -> Pixels:
    # The old hues go first, or an orange sky would only turn a darker orange.
    return _curves(_saturation(image, 0.15), gains)


_TONES: dict[int, Callable[[Pixels], Pixels]] = {
    Request.OPERATION_DARKEN: lambda image: _curves(
        _saturation(image, 0.5), (0.4, 0.4, 0.45), gamma=1.3
    ),
    Request.OPERATION_BRIGHTEN: partial(_curves, gains=(1.15, 1.15, 1.15), gamma=0.4),
    Request.OPERATION_DESATURATE: partial(_saturation, factor=0.0),
    Request.OPERATION_SATURATE: partial(_saturation, factor=3.0),
    Request.OPERATION_WARM: partial(_tint, gains=(1.35, 1.0, 0.55)),
    Request.OPERATION_COOL: partial(_tint, gains=(0.6, 0.9, 1.35)),
}
