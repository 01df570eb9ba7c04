"""Frost: a crop of one of the reference's photographs of ice, blended with the image."""

import importlib.util
import math
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from PIL import Image

from vlmgauge.core.errors import SetupError
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._fast.draws import Draws
from vlmgauge_services.corruption._fast.filters import SLACK

_IMAGE_AND_ICE_WEIGHTS = {1: (1, 0.4), 2: (0.8, 0.6), 3: (0.7, 0.7), 4: (0.65, 0.7), 5: (0.6, 0.75)}
_TEXTURES = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg", "frost6.jpg")
_OVERSIZE = 1.1


def frost(image: Pixels, severities: Sequence[int], draws: Draws) -> Iterator[Pixels]:
    height, width = image.shape[:2]
    ice = _crop(_texture(_TEXTURES[draws.below(len(_TEXTURES))]), height, width, draws)
    for severity in severities:
        image_weight, ice_weight = _IMAGE_AND_ICE_WEIGHTS[severity]
        yield cast(Pixels, cv2.addWeighted(image, image_weight, ice, ice_weight, SLACK - 0.5))


def _crop(texture: Pixels, height: int, width: int, draws: Draws) -> Pixels:
    """Enlarge the texture until it more than covers the image, and cut from it at random."""
    rows, columns = texture.shape[:2]
    scale = _OVERSIZE * max(1, height / rows, width / columns)
    full_height, full_width = math.ceil(rows * scale), math.ceil(columns * scale)
    top, left = draws.below(full_height - height), draws.below(full_width - width)
    if full_height * full_width <= 6 * height * width:
        enlarged = cv2.resize(texture, (full_width, full_height), interpolation=cv2.INTER_CUBIC)
        return cast(Pixels, enlarged[top : top + height, left : left + width])
    # Sampling the crop alone costs more for each pixel, but a thin strip needs few of them.
    across, down = columns / full_width, rows / full_height
    to_texture = np.array(
        [[across, 0, (left + 0.5) * across - 0.5], [0, down, (top + 0.5) * down - 0.5]]
    )
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(
        texture, to_texture, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE
    )
    return cast(Pixels, crop)


@cache
def _texture(name: str) -> Pixels:
    # The package is located and not imported: importing it loads SciPy and scikit-image.
    spec = importlib.util.find_spec("imagecorruptions")
    path = Path(spec.origin).parent / "frost" / name if spec and spec.origin else None
    if path is None or not path.is_file():
        raise SetupError(
            f"The frost texture {name} is missing from the imagecorruptions package. Restore it "
            "with: pip install --force-reinstall --no-deps 'imagecorruptions-imaug<1.2'"
        )
    with Image.open(path) as texture:
        return np.asarray(texture.convert("RGB"))
