"""Whom to blame when a call keeps bringing a service down."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from vlmgauge.core.errors import ServiceError

STRIKES = 3
"""How often a process must die of one thing, with nothing else in hand, for it to be blamed."""


class CrashError(ServiceError):
    """Some work killed a process each time that it was tried."""


@dataclass(slots=True)
class Suspect:
    """What some calls have in common, such as their item. Once it has a cause, none is sent."""

    strikes: int = 0
    cause: str | None = None

    def check(self) -> None:
        if self.cause:
            raise CrashError(self.cause)


_suspect: ContextVar[Suspect | None] = ContextVar("suspect", default=None)


@contextmanager
def blaming(suspect: Suspect) -> Iterator[None]:
    """For the calls that the block and its tasks make."""
    token = _suspect.set(suspect)
    try:
        yield
    finally:
        _suspect.reset(token)


def current_suspect() -> Suspect:
    """Outside `blaming`, each call answers for itself."""
    return _suspect.get() or Suspect()
