"""Model lines, and the monitors that keep them measured."""

from datetime import datetime
from typing import Self

from pydantic import Field, model_validator

from vlmgauge.core.errors import InputError
from vlmgauge.core.names import as_label
from vlmgauge.core.records import UPLOAD_SCHEME, Record
from vlmgauge.core.runs import Run, check_name
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.verdicts import Comparison, Policy

_YEAR_SECONDS = 366 * 86_400


class Monitor(Record):
    """A run that a server repeats. proto/vlmgauge/v1/monitoring.proto describes each field."""

    name: str
    spec: RunSpec
    interval_seconds: float = Field(ge=1, le=_YEAR_SECONDS)
    policy: Policy | None = None
    next_run_at: datetime | None = None
    last_run: str = ""
    trouble: str = ""
    created_at: datetime | None = None
    succeeded_at: datetime | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_name(self.name, "monitor")
        if self.spec.gate:
            raise InputError("A monitor takes no gate: it compares with the pinned baseline.")
        return self


class Publication(Record):
    """What a server needs, besides the cells, to count a run from elsewhere in a model line."""

    line: str = Field(min_length=1)
    source_run: str
    finished_at: datetime
    comparison: Comparison | None = None


def named_line(run: Run) -> str:
    """The model line that someone gave the run, if anyone did."""
    return run.spec.line if run.spec else run.line


def line_of(run: Run) -> str:
    """The run's model line: the one that it was given, or else its checkpoint's name.

    One that is too long for a label is shortened.
    """
    if named_line(run) or run.spec is None:
        return as_label(named_line(run))
    # An upload's name ends in its digest, and would make a line of every checkpoint.
    names = (
        name.rpartition("@")[0] if name.startswith(UPLOAD_SCHEME) else name
        for name in (run.spec.model, run.spec.adapter)
        if name
    )
    return as_label(" + ".join(names))
