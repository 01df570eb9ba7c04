"""Decoded images: their type, their identity, and their lossless form on the wire."""

import hashlib
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from vlmgauge.errors import ImageError
from vlmgauge.v1 import image_pb2

Pixels: TypeAlias = NDArray[np.uint8]
"""An H×W×3 RGB array."""


def pixel_digest(pixels: Pixels) -> str:
    height, width = pixels.shape[:2]
    digest = hashlib.sha256(f"{width}x{height}\n".encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()


def pixels_to_message(pixels: Pixels) -> image_pb2.RawImage:
    height, width = pixels.shape[:2]
    return image_pb2.RawImage(width=width, height=height, rgb=pixels.tobytes())


def pixels_from_message(image: image_pb2.RawImage) -> Pixels:
    """A read-only view of the message's pixels."""
    rgb = image.rgb
    if not rgb or len(rgb) != image.width * image.height * 3:
        raise ImageError(
            f"A raw image of {image.width}×{image.height} pixels came with {len(rgb)} bytes. "
            "It needs at least one pixel, and three bytes for each."
        )
    return np.frombuffer(rgb, np.uint8).reshape(image.height, image.width, 3)
