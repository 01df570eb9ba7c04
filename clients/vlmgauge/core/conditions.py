"""The conditions under which an item is scored: clean, or a corruption at a severity."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from vlmgauge.core.errors import InputError
from vlmgauge.core.pixels import Pixels, call_on_image
from vlmgauge.core.registry import Registry, check_known

FAMILIES: dict[str, tuple[str, ...]] = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "gaussian_blur"),
    "weather": ("snow", "frost", "fog", "spatter"),
    "photometric": ("brightness", "contrast", "saturate"),
    "digital": ("elastic_transform", "pixelate", "jpeg_compression"),
}
FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names}
CORRUPTIONS = tuple(FAMILY_OF)
"""The 19 of ImageNet-C, which are what `all` means."""
CAMERA = (
    *("low_light", "overexposure", "lens_glare", "shadow", "colour_cast"),
    *("rotation", "perspective", "lens_distortion", "occlusion"),
    *("low_resolution", "recompression", "screen_photo"),
)
"""The faults of real cameras, which are a set and a family of that name."""
BUILT_IN = (*CORRUPTIONS, *CAMERA)
FAMILY_NAMES = (*FAMILIES, "camera", "stack", "other")
QUICK = (
    *("gaussian_noise", "motion_blur", "fog", "contrast", "jpeg_compression"),
    *("low_light", "perspective", "low_resolution"),
)
"""Every family. With clean, and at one severity, that is 9 cells an item where `all` has 96."""
QUICK_SEVERITIES = (3,)
SETS = {"all": CORRUPTIONS, "camera": CAMERA, "quick": QUICK}
SEVERITIES = (1, 2, 3, 4, 5)
MOST_STAGES = 8

Render: TypeAlias = Callable[[Pixels, Sequence[int], int, str], Iterator[Pixels]]
"""Takes a read-only image, rising severities, a seed and an engine's name. Yields an image each."""
CORRUPTION_REGISTRY: Registry[Render] = Registry(
    "corruption", in_services=BUILT_IN, keywords=(*SETS, "blank")
)

_Function = TypeVar("_Function", bound=Callable[[Pixels, int, np.random.Generator], Any])


class Condition(NamedTuple):
    corruption: str | None
    severity: int

    @classmethod
    def named(cls, name: str) -> Self:
        """From a corrupted one's text, such as `fog:3`."""
        corruption, _, severity = name.rpartition(":")
        return cls(corruption, int(severity))

    def __str__(self) -> str:
        return "clean" if self.corruption is None else f"{self.corruption}:{self.severity}"


CLEAN = Condition(None, 0)
BLANK = Condition("blank", 1)
"""A grey image of the same size. It has one severity, and is in no figure on corrupted images."""


def corruption(name: str, *, version: int | str = 1) -> Callable[[_Function], _Function]:
    """Add a corruption: a function `(image, severity, rng)` that returns the damaged image.

    `image` is your own copy of an H×W×3 uint8 RGB array, and the result must have the same shape
    and dtype. `severity` is from 1 to 5. Take all randomness from the NumPy Generator `rng`, so
    that every checkpoint sees the same pixels. It starts in the same state at each severity.
    Several threads may call the function at once.

    Args:
        name: What `--corruptions` calls it.
        version: Raise it when something outside the source changes, such as a file that the
            function reads. An edit to the source is noticed without that.

    Examples:
        >>> @vlmgauge.corruption("glare")
        ... def glare(image, severity, rng):
        ...     return (image + rng.uniform(20, 30) * severity).clip(0, 255).astype("uint8")
    """

    def register(function: _Function) -> _Function:
        def render(
            image: Pixels, severities: Sequence[int], seed: int, engine: str
        ) -> Iterator[Pixels]:
            for severity in severities:
                rng = np.random.default_rng(seed)
                yield call_on_image(CORRUPTION_REGISTRY, name, function, image, severity, rng)

        CORRUPTION_REGISTRY.register(name, render, version=version, code=function)
        return function

    return register


def stages_of(name: str) -> tuple[str, ...]:
    """The corruptions that a stack such as `fog+jpeg_compression` applies in turn, or the one."""
    return () if name == BLANK.corruption else tuple(name.split("+"))


def family_of(name: str) -> str:
    if name in CAMERA:
        return "camera"
    return FAMILY_OF.get(name, "stack" if "+" in name else "other")


def in_grid_order(names: Iterable[str]) -> list[str]:
    """The built-in ones by family, and then any others by name."""
    wanted = set(names)
    return [*(name for name in BUILT_IN if name in wanted), *sorted(wanted - {*BUILT_IN})]


def check_corruption(name: str, known: Collection[str] | None = None) -> None:
    """Refuse what cannot be made. `known` is for the corruptions of another process."""
    known = CORRUPTION_REGISTRY.names if known is None else known
    stages = stages_of(name)
    if len(stages) > MOST_STAGES:
        raise InputError(f"A stack has at most {MOST_STAGES} corruptions, not {len(stages)}.")
    for stage in stages:
        if len(stages) > 1 and stage in ("", *SETS, BLANK.corruption):
            raise InputError(
                f"The stack {name!r} must be single corruptions with + between them, such as "
                "fog+jpeg_compression."
            )
        check_known("corruption", stage, known)


def check_variant_name(name: str) -> None:
    """A real photo's name stands where a corruption's does, so it must not be taken for one."""
    if name in BUILT_IN:
        raise InputError(
            f"A variant cannot be named {name!r}, as a corruption is. Call it 'real_{name}'."
        )
    if fault := CORRUPTION_REGISTRY.name_fault(name):
        raise InputError(f"A variant cannot be named {name!r}. {fault}")


def conditions_of(names: Iterable[str], severities: Sequence[int]) -> tuple[Condition, ...]:
    """The grid that those names and sets give, without clean."""
    return tuple(
        Condition(name, severity)
        for name in expand_corruptions(names)
        for severity in ([BLANK.severity] if name == BLANK.corruption else severities)
    )


def check_severity(severity: int) -> None:
    if isinstance(severity, bool) or severity not in SEVERITIES:
        raise InputError(f"Severity {severity!r} is not a whole number from 1 to 5.")


def expand_corruptions(names: Iterable[str]) -> tuple[str, ...]:
    """Resolve the sets and `none`, and put the names in one order so that equal grids are equal.

    Unknown names are kept, since a stored run may name a plug-in that is not loaded here.
    """
    wanted = set(names)
    if wanted == {"none"}:
        return ()
    if "none" in wanted:
        raise InputError("'none' cannot be listed together with other corruptions.")
    return tuple(in_grid_order(one for name in wanted for one in SETS.get(name, [name])))
