"""Runs, and the other resources that the evaluator keeps."""

import re
from datetime import datetime
from typing import Literal, Self, TypeAlias

from vlmgauge.core.errors import InputError, RunError, error_named
from vlmgauge.core.names import as_label
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.records import Record
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.summary import Summary
from vlmgauge.core.verdicts import Comparison

_NAME = re.compile(r"(?!run-)[A-Za-z0-9][A-Za-z0-9._-]{0,99}")

RunState: TypeAlias = Literal[
    "preparing",
    "running",
    "succeeded",
    "stopped_early",
    "incomplete",
    "failed",
    "cancelled",
    "interrupted",
]
ACTIVE_STATES: tuple[RunState, ...] = ("preparing", "running")


class Failure(Record):
    kind: str
    message: str


class Run(Record):
    """A run at one moment."""

    id: str
    state: RunState
    spec: RunSpec | None = None
    activity: str = ""
    provenance: Provenance | None = None
    summary: Summary = Summary()
    seconds_left: float | None = None
    failure: Failure | None = None
    baseline_run: str = ""
    comparison: Comparison | None = None
    created_at: datetime
    finished_at: datetime | None = None
    line: str = ""

    @property
    def ended(self) -> bool:
        return self.state not in ACTIVE_STATES

    def with_warning(self, text: str) -> Self:
        """The run with that as the first warning of its summary, and of any verdict."""
        parts = {"summary": self.summary, "comparison": self.comparison}
        return self.model_copy(
            update={
                name: part and part.model_copy(update={"warnings": (text, *part.warnings)})
                for name, part in parts.items()
            }
        )

    def raise_for_state(self) -> None:
        """Raise unless the run did all that was asked. A gate's verdict is a separate matter."""
        if self.state in ("succeeded", "stopped_early"):
            return
        if self.failure is not None:
            raise error_named(self.failure.kind, self.failure.message)
        cells = self.summary.cells
        if self.comparison and not cells.failed:
            raise RunError(f"Run {self.id} is {self.state}. {' '.join(self.comparison.blockers)}")
        raise RunError(
            f"Run {self.id} is {self.state}: {cells.computed + cells.cached:,} of "
            f"{cells.planned:,} cells were scored, and {cells.failed:,} failed."
        )


class Baseline(Record):
    """A name for the run that gates compare with."""

    name: str
    run_id: str
    promoted_at: datetime


class Promotion(Record):
    """One entry in the history of a baseline's name."""

    run_id: str
    promoted_at: datetime
    rolled_back_at: datetime | None = None


def check_baseline_name(name: str) -> None:
    check_name(name, "baseline")


def check_name(name: str, kind: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{as_label(name)!r} cannot name a {kind}. Use up to 100 letters, digits, dots, dashes "
            "and underscores, and do not start with 'run-'."
        )
