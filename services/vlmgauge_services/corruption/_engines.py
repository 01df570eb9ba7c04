"""The engines, and what holds for all of them: checks on arguments, seeds and very small images."""

import hashlib
import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from numbers import Integral
from types import ModuleType

import numpy as np

from vlmgauge.core.conditions import (
    BLANK,
    CAMERA,
    CORRUPTION_REGISTRY,
    CORRUPTIONS,
    check_corruption,
    check_severity,
    stages_of,
)
from vlmgauge.core.errors import ImageError, InputError, SetupError
from vlmgauge.core.pixels import Pixels, pixel_digest

DEFAULT_ENGINE = "fast"

_MODULES = {"fast": "_fast", "reference": "_reference"}


@dataclass(frozen=True)
class Engine:
    name: str
    version: str
    libraries: dict[str, str]
    render: Callable[[Pixels, str, Sequence[int], int], Iterator[Pixels]]
    """Takes an image, a corruption, rising severities and a seed; yields a variant per severity.

    The image is contiguous, read-only and at least 32 pixels on each side.
    """
    shares_work: bool
    """Whether several severities cost less together than apart."""
    working_bytes_per_pixel: int
    """About the most that one call of `render` holds at a time."""


def load_engine(name: str) -> Engine:
    if not isinstance(name, str) or name not in _MODULES:
        raise InputError(f"Unknown engine {name!r}. Choose from: {', '.join(_MODULES)}.")
    engine: Engine = _load(_MODULES[name]).ENGINE
    return engine


def _load(module: str) -> ModuleType:
    """On first use, since these modules import OpenCV, which is slow to load and may be missing."""
    try:
        return importlib.import_module(f"{__package__}.{module}")
    except ImportError as error:
        raise _explain(error) from error


def installed_versions(*distributions: str) -> dict[str, str]:
    return {name: metadata.version(name) for name in distributions}


def _explain(error: ImportError) -> SetupError:
    if any(library in str(error) for library in ("libGL", "libglib", "libgthread", "libxcb")):
        return SetupError(
            f"OpenCV cannot load ({error}). imagecorruptions installs its desktop build, which "
            "needs libGL and other display libraries. Replace it with the headless build: "
            "pip uninstall -y opencv-python && "
            "pip install --force-reinstall --no-deps opencv-python-headless"
        )
    return SetupError(
        f"The corruption engine cannot load ({error}). Install what it needs with: "
        "pip install 'vlmgauge[server]'"
    )


MIN_SIDE = 32
"""The 19 of ImageNet-C are defined from this size up. Shorter sides are mirrored out to it."""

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
        "overexposure",
        "lens_distortion",
        "low_resolution",
        "recompression",
    }
)

CAMERA_VERSIONS = dict.fromkeys(CAMERA, 1)
"""Results are cached under these. Raise one, as in `| {"shadow": 2}`, when its pixels move."""

_MAX_SEED = 2**32 - 1
_BLANK_GREY = 128


def corrupt(
    image: Pixels, name: str, severity: int, seed: int, *, engine: str = DEFAULT_ENGINE
) -> Pixels:
    """Return a corrupted copy of an H×W×3 uint8 RGB image.

    The bytes are those that a run with this seed shows to its model. `name` may be a stack, such as
    "fog+jpeg_compression". `severity` is from 1 to 5, `seed` from 0 to 2³² − 1, and `engine` is
    "fast" or "reference".

    Examples:
        >>> corrupt(np.asarray(Image.open("dog.png").convert("RGB")), "fog", severity=3, seed=0)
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
    [(_, variant)] = CleanImage(image, int(seed)).variants(
        load_engine(engine), name, [int(severity)]
    )
    return variant


def working_pixels(height: int, width: int) -> int:
    return max(height, MIN_SIDE) * max(width, MIN_SIDE)


class CleanImage:
    """A clean image under a run's seed. Threads may share one."""

    def __init__(self, image: Pixels, run_seed: int, seed_digest: str = "") -> None:
        self._image = _read_only(image)
        self._run_seed = run_seed
        self._digest = seed_digest

    def variants(
        self, engine: Engine, name: str, severities: Iterable[int]
    ) -> Iterator[tuple[int, Pixels]]:
        rising = sorted(severities)
        for severity, variant in zip(rising, self._render(engine, name, rising), strict=True):
            yield severity, np.require(variant, requirements=["C", "W"])

    def _render(self, engine: Engine, name: str, rising: Sequence[int]) -> Iterator[Pixels]:
        if name == BLANK.corruption:
            yield from (np.full_like(self._image, _BLANK_GREY) for _ in rising)
            return
        stages = stages_of(name)
        first, *later = (
            (CORRUPTION_REGISTRY[stage], self.seed_for(stage, stages[:place].count(stage)))
            for place, stage in enumerate(stages)
        )
        render, seed = first
        rendered = render(self._image, rising, seed, engine.name)
        for severity, variant in zip(rising, rendered, strict=True):
            stacked = variant
            for render, seed in later:
                (stacked,) = render(_read_only(stacked), [severity], seed, engine.name)
            yield stacked

    def seed_for(self, name: str, repeat: int = 0) -> int:
        """The same at every severity, so that a higher one is more of the same damage.

        It is the same in a stack too, except for a `repeat`, which must not add the same noise.
        """
        if name in DETERMINISTIC:
            return 0  # Hashing the image would be a large share of their cost.
        if not self._digest:
            self._digest = pixel_digest(self._image)
        key = f"{self._run_seed}\n{self._digest}\n{name}{'+' * repeat}".encode()
        return int.from_bytes(hashlib.sha256(key).digest()[:16], "big")


def _read_only(image: Pixels) -> Pixels:
    view = np.ascontiguousarray(image).view()
    view.flags.writeable = False
    return view


def _check_image(image: object) -> None:
    if not isinstance(image, np.ndarray):
        raise ImageError(f"The image must be a NumPy array, not {type(image).__name__}.")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise ImageError(
            "The image must be an H×W×3 array of uint8 with at least one pixel. "
            f"This one has shape {image.shape} and type {image.dtype}."
        )


def _render_imagenet_c(
    name: str, image: Pixels, severities: Sequence[int], seed: int, engine: str
) -> Iterator[Pixels]:
    height, width = image.shape[:2]
    rows, columns = max(MIN_SIDE - height, 0), max(MIN_SIDE - width, 0)
    top, left = rows // 2, columns // 2
    if rows or columns:
        image = np.pad(image, [(top, rows - top), (left, columns - left), (0, 0)], "symmetric")
        image.flags.writeable = False
    for variant in load_engine(engine).render(image, name, severities, seed):
        yield variant[top : top + height, left : left + width]


def _render_camera(
    name: str, image: Pixels, severities: Sequence[int], seed: int, engine: str
) -> Iterator[Pixels]:
    yield from _load("_camera").render(image, name, severities, seed)


# A change to the pixels of one of the 19 raises its engine's version, and not this one.
for _name in CORRUPTIONS:
    CORRUPTION_REGISTRY.register(
        _name, partial(_render_imagenet_c, _name), version=1, code=_render_imagenet_c
    )
for _name, _version in CAMERA_VERSIONS.items():
    CORRUPTION_REGISTRY.register(
        _name, partial(_render_camera, _name), version=_version, code=_render_camera
    )
