"""The reference engine: imagecorruptions, made repeatable."""

from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

import cv2
import numpy as np
from imagecorruptions import corruptions
from PIL import Image

from vlmgauge.core.errors import ImageError
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._engines import Engine, installed_versions

_ADAPTER_VERSION = 1

# These two draw from generators of their own, and take a seed as an argument.
_SELF_SEEDED = ("impulse_noise", "glass_blur")

# Fog and frost fill a square as wide as the longer side, however thin the image is.
_MAX_SIDE = 8192


class _NumpyWithOwnGenerator:
    def __init__(self, seed: int) -> None:
        self.random = np.random.RandomState(seed)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


def _seeded_function(name: str, seed: int) -> Any:
    """One of the library's functions, rebound so that its `np.random` is private to this call.

    Seeding the global generator would need a lock, which leaves all cores but one idle, and
    would still be upset by any other thread that drew from it.
    """
    scope = dict(vars(corruptions), np=_NumpyWithOwnGenerator(seed))
    for key, value in vars(corruptions).items():
        if isinstance(value, FunctionType) and value.__module__ == corruptions.__name__:
            scope[key] = FunctionType(value.__code__, scope, key, value.__defaults__)
    return scope[name]


def _render(image: Pixels, name: str, severities: Sequence[int], seed: int) -> Iterator[Pixels]:
    if max(image.shape) > _MAX_SIDE:
        raise ImageError(
            f"The reference engine takes sides of up to {_MAX_SIDE} pixels, and this image has "
            f"one of {max(image.shape)}. Use the fast engine, or a smaller image."
        )
    for severity in severities:
        yield _render_one(image, name, severity, seed % 2**32)


def _render_one(image: Pixels, name: str, severity: int, seed: int) -> Pixels:
    function = _seeded_function(name, seed)
    options = {"seed": seed} if name in _SELF_SEEDED else {}
    try:
        with np.errstate(invalid="raise" if name == "spatter" else None):
            variant = function(Image.fromarray(image), severity, **options)
    except FloatingPointError:
        if name != "spatter":
            raise
        # No drop landed on a small image. The library divides 0 by 0 and would return black.
        return image.copy()
    return np.asarray(variant).astype(np.uint8, copy=False)


_LIBRARIES = installed_versions(
    "imagecorruptions-imaug", "numba", "numpy", "pillow", "scikit-image", "scipy"
)

ENGINE = Engine(
    name="reference",
    version=f"{_ADAPTER_VERSION}+imagecorruptions.{_LIBRARIES['imagecorruptions-imaug']}",
    libraries={**_LIBRARIES, "opencv": cv2.__version__},
    render=_render,
    shares_work=False,
    working_bytes_per_pixel=400,
)
