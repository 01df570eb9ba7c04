"""How the engine's loops are compiled."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])

# No fastmath: it would let the arithmetic, and so the pixels, depend on the CPU.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def kernel(function: F) -> F:
    """Compile on first use, and keep the machine code on disk if there is anywhere to write.

    numba notices edits to a kernel's own file only, so a kernel never calls one in another file.
    """
    try:
        return cast(F, njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        _warn_of_no_cache()
        return cast(F, njit(**_OPTIONS)(function))


@cache
def _warn_of_no_cache() -> None:
    logging.getLogger(__name__).warning(
        "There is no writable folder for compiled corruption kernels, so each process compiles "
        "them afresh. Set NUMBA_CACHE_DIR to one to start faster."
    )
