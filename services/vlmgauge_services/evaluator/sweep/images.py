"""Stored images as the pixels that a run shows, and the room that they take in flight."""

import math
from collections.abc import Sequence

from vlmgauge.core.errors import ImageError
from vlmgauge.core.images import decode_image, limit_side
from vlmgauge.core.items import ImageRef
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.evaluator.context import Context

# A larger image counts as several cells in flight, which bounds the memory that they hold.
_PIXELS_PER_SLOT = 2_000_000
# Three bytes each, in a message of at most 2 GiB.
_MAX_PIXELS_PER_QUESTION = 700_000_000


def load_pixels(context: Context, images: Sequence[ImageRef], max_side: int | None) -> list[Pixels]:
    """Blocks, so call it off the event loop."""
    loaded, total = [], 0
    for image in images:
        pixels = decode_image(context.store.images.read(image), context.settings)
        loaded.append(limit_side(pixels, max_side))
        if (total := total + loaded[-1].size // 3) > _MAX_PIXELS_PER_QUESTION:
            raise ImageError("The item's images are too large together. Use --max-side.")
    return loaded


def slots_for(images: Sequence[ImageRef], max_side: int | None) -> int:
    """How many cells in flight one showing of these images counts as."""
    side = max_side or math.inf
    pixels = sum(min(image.width * image.height, side * side) for image in images)
    return max(1, math.ceil(pixels / _PIXELS_PER_SLOT))
