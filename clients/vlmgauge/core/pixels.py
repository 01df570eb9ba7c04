"""Decoded images: their type, their identity, and their lossless form on the wire."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.registry import Registry

Pixels: TypeAlias = NDArray[np.uint8]
"""An H×W×3 RGB array."""


def pixel_digest(pixels: Pixels) -> str:
    height, width = pixels.shape[:2]
    digest = hashlib.sha256(f"{width}x{height}\n".encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()


def call_on_image(
    registry: Registry[Any], name: str, function: Callable[..., object], image: Pixels, *rest: Any
) -> Pixels:
    """Give a plug-in's function a copy of the image, and check that it returns one like it."""
    with registry.calling(name):
        result = function(image.copy(), *rest)
    if not isinstance(result, np.ndarray):
        got = type(result).__name__
    elif (result.shape, result.dtype) != (image.shape, image.dtype):
        got = f"a {result.dtype} array of shape {result.shape}"
    else:
        return result
    raise registry.fault(name, f"returned {got}, not a uint8 array of shape {image.shape}.")
