"""The conditions under which an item is scored: clean, or a corruption at a severity."""

from collections.abc import Iterable
from typing import NamedTuple

from vlmgauge.core.errors import InputError

FAMILIES: dict[str, tuple[str, ...]] = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur", "gaussian_blur"),
    "weather": ("snow", "frost", "fog", "spatter"),
    "photometric": ("brightness", "contrast", "saturate"),
    "digital": ("elastic_transform", "pixelate", "jpeg_compression"),
}
FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names}
CORRUPTIONS = tuple(FAMILY_OF)
SEVERITIES = (1, 2, 3, 4, 5)


class Condition(NamedTuple):
    corruption: str | None
    severity: int

    def __str__(self) -> str:
        return "clean" if self.corruption is None else f"{self.corruption}:{self.severity}"


CLEAN = Condition(None, 0)


def check_corruption(name: str) -> None:
    if name not in FAMILY_OF:
        raise InputError(f"Unknown corruption {name!r}. Choose from: {', '.join(CORRUPTIONS)}.")


def check_severity(severity: int) -> None:
    if isinstance(severity, bool) or severity not in SEVERITIES:
        raise InputError(f"Severity {severity!r} is not a whole number from 1 to 5.")


def expand_corruptions(names: Iterable[str]) -> tuple[str, ...]:
    """Resolve `all` and `none`, and put the names in one order so that equal grids are equal."""
    wanted = set(names)
    if wanted == {"none"}:
        return ()
    if wanted == {"all"}:
        return CORRUPTIONS
    if wanted & {"all", "none"}:
        raise InputError("'all' and 'none' cannot be listed together with other corruptions.")
    for name in sorted(wanted):
        check_corruption(name)
    return tuple(name for name in CORRUPTIONS if name in wanted)
