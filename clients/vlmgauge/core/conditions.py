"""The conditions under which an item is scored: clean, or a corruption at a severity."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from vlmgauge.core.errors import InputError
from vlmgauge.core.pixels import Pixels, call_on_image
from vlmgauge.core.registry import Registry

FAMILIES: dict[str, tuple[str, ...]] = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "gaussian_blur"),
    "weather": ("snow", "frost", "fog", "spatter"),
    "photometric": ("brightness", "contrast", "saturate"),
    "digital": ("elastic_transform", "pixelate", "jpeg_compression"),
}
FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names}
CORRUPTIONS = tuple(FAMILY_OF)
"""The built-in ones, which are what `all` means."""
SEVERITIES = (1, 2, 3, 4, 5)

Render: TypeAlias = Callable[[Pixels, Sequence[int], int, str], Iterator[Pixels]]
"""Takes a read-only image, rising severities, a seed and an engine's name. Yields an image each."""
CORRUPTION_REGISTRY: Registry[Render] = Registry("corruption", in_services=CORRUPTIONS)

_Function = TypeVar("_Function", bound=Callable[[Pixels, int, np.random.Generator], Any])


class Condition(NamedTuple):
    corruption: str | None
    severity: int

    def __str__(self) -> str:
        return "clean" if self.corruption is None else f"{self.corruption}:{self.severity}"


CLEAN = Condition(None, 0)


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

    Example:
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


def check_corruption(name: str) -> None:
    CORRUPTION_REGISTRY.check(name)


def check_severity(severity: int) -> None:
    if isinstance(severity, bool) or severity not in SEVERITIES:
        raise InputError(f"Severity {severity!r} is not a whole number from 1 to 5.")


def expand_corruptions(names: Iterable[str]) -> tuple[str, ...]:
    """Resolve `all` and `none`, and put the names in one order so that equal grids are equal.

    Unknown names are kept, since a stored run may name a plug-in that is not loaded here.
    """
    wanted = set(names)
    if wanted == {"none"}:
        return ()
    if wanted == {"all"}:
        return CORRUPTIONS
    if wanted & {"all", "none"}:
        raise InputError("'all' and 'none' cannot be listed together with other corruptions.")
    return (*(name for name in CORRUPTIONS if name in wanted), *sorted(wanted - {*CORRUPTIONS}))
