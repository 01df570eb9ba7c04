"""What an engine is, and how one is loaded by name."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata

from vlmgauge.core.errors import InputError, SetupError
from vlmgauge.core.pixels import Pixels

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
    try:
        module = importlib.import_module(f"{__package__}.{_MODULES[name]}")
    except ImportError as error:
        raise _explain(error) from error
    engine: Engine = module.ENGINE
    return engine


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
