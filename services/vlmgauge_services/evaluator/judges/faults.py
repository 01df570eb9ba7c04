"""Why a judge gave no answer. A fault costs one rationale its coverage, and stops nothing else."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from vlmgauge.core.errors import (
    AccessError,
    DeadlineError,
    InputError,
    ModelError,
    ServiceError,
    StateError,
)


class JudgeFault(Exception):
    """Its text is a fixed cause and then, after a colon, any details."""

    def __init__(self, reason: str, *, transient: bool = False) -> None:
        super().__init__(reason)
        self.transient = transient


@asynccontextmanager
async def as_faults(seconds: float) -> AsyncIterator[None]:
    """Changed weights are no fault of one rationale, so `StateError` gets through."""
    try:
        async with asyncio.timeout(seconds):
            yield
    except (TimeoutError, DeadlineError):
        raise JudgeFault(f"The judge timed out: after {seconds:g} s", transient=True) from None
    except StateError:
        raise
    except (AccessError, ModelError, ServiceError) as error:
        # These say nothing of the rationale: the judge may not have loaded again after an eviction.
        raise JudgeFault(f"The judge failed: {error}", transient=True) from error
    except InputError as error:
        raise JudgeFault(f"The judge refused its input: {error}") from error
