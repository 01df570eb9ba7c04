"""Spatter: drops of water at severities 1 to 3, and of mud at 4 and 5."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._fast.draws import Draws
from vlmgauge_services.corruption._fast.filters import Layer, gaussian, overlay


class _Liquid(NamedTuple):
    noise_mean: float
    noise_sigma: float
    drop_size: float
    threshold: float


_LIQUID = {
    1: _Liquid(0.65, 0.3, 4, 0.69),
    2: _Liquid(0.65, 0.3, 3, 0.68),
    3: _Liquid(0.65, 0.3, 2, 0.68),
    4: _Liquid(0.65, 0.3, 1, 0.65),
    5: _Liquid(0.67, 0.4, 1, 0.65),
}
_WATER_STRENGTH = {1: 0.6, 2: 0.6, 3: 0.5}
_WATER = np.array([175, 238, 238])
_MUD = (63, 42, 20)
_EMBOSS = np.add.outer(np.arange(-1, 2), np.arange(-1, 2)) + np.diag([0.0, 1.0, 0.0])
_FURTHEST_RIPPLE = 20


def spatter(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    noise = draws.normal(*image.shape[:2])
    last_size = 0.0
    for severity in severities:
        liquid = _LIQUID[severity]
        if liquid.drop_size != last_size:
            smooth, last_size = gaussian(noise, liquid.drop_size), liquid.drop_size
        depth = smooth * np.float32(liquid.noise_sigma)
        depth += np.float32(liquid.noise_mean)
        wet = depth > liquid.threshold
        if severity in _WATER_STRENGTH:
            depth *= 255
            sheen = _sheen(depth.astype(np.uint8) * wet)
            # The peak is 0 when no drop lands, and then the image stays as it is.
            strength = _WATER_STRENGTH[severity] / max(float(sheen.max()), 1)
            yield overlay(image, sheen, _WATER * strength)
        else:
            mud = gaussian(wet.astype(np.float32), 1.5)
            mud *= mud >= 0.8
            yield overlay(image, mud, _MUD, opacity=1)


def _sheen(drops: Pixels) -> Layer:
    """Light the drops from one side, by the relief of the distance to their outlines."""
    outlines = cv2.Canny(drops, 50, 150)
    distance = cv2.distanceTransform(cv2.bitwise_not(outlines), cv2.DIST_L2, cv2.DIST_MASK_5)
    np.minimum(distance, _FURTHEST_RIPPLE, out=distance)
    relief = cv2.equalizeHist(cv2.blur(distance, (3, 3)).astype(np.uint8))
    light = cv2.blur(cv2.filter2D(relief, -1, _EMBOSS), (3, 3))
    sheen: Layer = np.multiply(drops, light, dtype=np.float32)
    return sheen
