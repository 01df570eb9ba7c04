"""What every editor is given, what it gives back, and how it says that it cannot."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from vlmgauge.core.edits import Box, EditPlan, EditStage
from vlmgauge.core.errors import AccessError, InputError, ModelError, ServiceError, StateError
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.evaluator.judges import JudgeFault

CALL_SECONDS = 900.0
"""For one call of an editor, its wait in the queue included."""


class SuppliedEdit(NamedTuple):
    """An edited image that comes with a dataset's item."""

    edited: Pixels
    control: Pixels | None = None
    element: str = ""
    """What the edit works against. Without it, the edit is taken on trust."""


@dataclass(frozen=True)
class Case:
    image: Pixels
    message: str
    rationale: str
    decision: bool
    seed: int
    supplied: Sequence[SuppliedEdit] = ()


@dataclass(frozen=True)
class Change:
    """An image that equals the original outside `region`."""

    pixels: Pixels
    region: tuple[Box, ...]


@dataclass(frozen=True)
class Edit:
    change: Change
    method: str


class NoControl(Exception):
    """No control edit fits. The item is scored without one."""


class NotCovered(Exception):
    """Its text is a fixed cause and then, after a colon, any details."""

    def __init__(self, stage: EditStage, reason: str, *, transient: bool = False) -> None:
        super().__init__(reason)
        self.stage = stage
        self.transient = transient


class Editor(Protocol):
    @property
    def identity(self) -> str:
        """Names all that can change its pixels."""

    @property
    def cacheable(self) -> bool: ...

    async def edit(self, case: Case, plan: EditPlan) -> Edit:
        """Raises `NotCovered`."""

    async def control(self, case: Case, plan: EditPlan, edit: Edit) -> Change:
        """Asked only once the edit is confirmed. Raises `NoControl` or `NotCovered`."""


@contextmanager
def at_stage(stage: EditStage) -> Iterator[None]:
    """Makes a fault cost one item its coverage. Changed weights get through, as `StateError`."""
    worker = "The search for the element" if stage == "locate" else "The editor"
    try:
        yield
    except JudgeFault as fault:
        raise NotCovered(stage, str(fault), transient=fault.transient) from fault
    except StateError:
        raise
    except (ServiceError, ModelError, AccessError) as error:
        # A refused key or a missing model is no property of the item, so it must not be cached.
        raise NotCovered(stage, f"{worker} failed: {error}", transient=True) from error
    except InputError as error:
        raise NotCovered(stage, f"{worker} refused its input: {error}") from error


def check_version(what: str, pinned: str, given: str) -> None:
    if given != pinned:
        raise StateError(
            f"The run began with version {pinned} of {what}, and the service now has {given}. "
            "Start a new run."
        )
