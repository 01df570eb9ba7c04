"""The fast engine: the reference's corruptions, quirks included, from tables and compiled loops.

Each corruption is a generator that takes an image, rising severities and a source of randomness.
It does the work that the severities share, then yields one variant for each. What it draws never
depends on which severities were asked for.

The reference truncates to uint8 where one might expect rounding, and so does this engine.

Its other quirks are kept too: `glass_blur` copies neighbouring pixels and does not swap them,
`defocus_blur` brightens at severities 4 and 5, `zoom_blur` darkens the last row or column at a few
sizes, `saturate` turns pure grey reddish at 4 and 5, and `elastic_transform` scales both directions
by the image's height.
"""

from collections.abc import Callable, Iterator, Sequence

import cv2

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.corruption._engines import Engine, installed_versions
from vlmgauge_services.corruption._fast import (
    blur,
    digital,
    elastic,
    fog,
    frost,
    noise,
    photometric,
    snow,
    spatter,
    zoom,
)
from vlmgauge_services.corruption._fast.draws import Draws

# Results are cached under this version. Raise it with any change that moves a pixel.
_VERSION = "1"

_CORRUPTIONS: dict[str, Callable[[Pixels, Sequence[int], Draws], Iterator[Pixels]]] = {
    "gaussian_noise": noise.gaussian_noise,
    "shot_noise": noise.shot_noise,
    "impulse_noise": noise.impulse_noise,
    "speckle_noise": noise.speckle_noise,
    "defocus_blur": blur.defocus_blur,
    "glass_blur": blur.glass_blur,
    "motion_blur": blur.motion_blur,
    "zoom_blur": zoom.zoom_blur,
    "gaussian_blur": blur.gaussian_blur,
    "snow": snow.snow,
    "frost": frost.frost,
    "fog": fog.fog,
    "spatter": spatter.spatter,
    "brightness": photometric.brightness,
    "contrast": photometric.contrast,
    "saturate": photometric.saturate,
    "elastic_transform": elastic.elastic_transform,
    "pixelate": digital.pixelate,
    "jpeg_compression": digital.jpeg_compression,
}


def _render(image: Pixels, name: str, severities: Sequence[int], seed: int) -> Iterator[Pixels]:
    return _CORRUPTIONS[name](image, severities, Draws(seed))


ENGINE = Engine(
    name="fast",
    version=_VERSION,
    libraries={
        **installed_versions("imagecorruptions-imaug", "numba", "numpy", "pillow"),
        "opencv": cv2.__version__,
    },
    render=_render,
    shares_work=True,
    working_bytes_per_pixel=50,
)
