"""What holds for every engine: the checks on arguments, the seed, and very small images."""

import hashlib
from collections.abc import Iterable, Iterator
from numbers import Integral

import numpy as np

from vlmgauge.core.conditions import check_corruption, check_severity
from vlmgauge.core.errors import ImageError, InputError
from vlmgauge.core.pixels import Pixels, pixel_digest
from vlmgauge_services.corruption._engines import DEFAULT_ENGINE, Engine, load_engine

MIN_SIDE = 32
"""The corruptions are defined from this size up. Shorter sides are mirrored out to it."""

DETERMINISTIC = frozenset(
    {
        "defocus_blur",
        "zoom_blur",
        "gaussian_blur",
        "brightness",
        "contrast",
        "saturate",
        "pixelate",
        "jpeg_compression",
    }
)

_MAX_SEED = 2**32 - 1


def corrupt(
    image: Pixels, name: str, severity: int, seed: int, *, engine: str = DEFAULT_ENGINE
) -> Pixels:
    """Return a corrupted copy of an H×W×3 uint8 RGB image.

    The bytes are those that a run with this seed shows to its model. `severity` is from 1 to 5,
    `seed` from 0 to 2³² − 1, and `engine` is "fast" or "reference".
    """
    _check_image(image)
    if not isinstance(name, str):
        raise InputError(f"A corruption is named by a string, not by {type(name).__name__}.")
    check_corruption(name)
    if not isinstance(severity, Integral):
        raise InputError(f"Severity {severity!r} is not a whole number from 1 to 5.")
    check_severity(severity)
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= seed <= _MAX_SEED:
        raise InputError(f"Seed {seed!r} is not a whole number from 0 to {_MAX_SEED}.")
    [(_, variant)] = Source(image, int(seed)).variants(load_engine(engine), name, [int(severity)])
    return variant


def working_pixels(height: int, width: int) -> int:
    return max(height, MIN_SIDE) * max(width, MIN_SIDE)


class Source:
    """A clean image under a run's seed. Threads may share one."""

    def __init__(self, image: Pixels, run_seed: int, seed_digest: str = "") -> None:
        self._image = np.ascontiguousarray(image)
        self._run_seed = run_seed
        self._digest = seed_digest

        margins = [max(MIN_SIDE - side, 0) for side in image.shape[:2]]
        self._window = tuple(
            slice(margin // 2, margin // 2 + side)
            for margin, side in zip(margins, image.shape, strict=False)
        )
        if any(margins):
            widths = [(margin // 2, margin - margin // 2) for margin in margins]
            self._canvas = np.pad(self._image, [*widths, (0, 0)], mode="symmetric")
        else:
            self._canvas = self._image.view()
        self._canvas.flags.writeable = False

    def variants(
        self, engine: Engine, name: str, severities: Iterable[int]
    ) -> Iterator[tuple[int, Pixels]]:
        rising = sorted(severities)
        rendered = engine.render(self._canvas, name, rising, self.seed_for(name))
        for severity, variant in zip(rising, rendered, strict=True):
            yield severity, np.require(variant[self._window], requirements=["C", "W"])

    def seed_for(self, name: str) -> int:
        """The same at every severity, so that a higher one is more of the same damage."""
        if name in DETERMINISTIC:
            return 0  # Hashing the image would be a large share of their cost.
        if not self._digest:
            self._digest = pixel_digest(self._image)
        key = f"{self._run_seed}\n{self._digest}\n{name}".encode()
        return int.from_bytes(hashlib.sha256(key).digest()[:16], "big")


def _check_image(image: object) -> None:
    if not isinstance(image, np.ndarray):
        raise ImageError(f"The image must be a NumPy array, not {type(image).__name__}.")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise ImageError(
            "The image must be an H×W×3 array of uint8 with at least one pixel. "
            f"This one has shape {image.shape} and type {image.dtype}."
        )
