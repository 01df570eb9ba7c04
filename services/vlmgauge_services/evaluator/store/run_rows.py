"""Converts between a run and its row."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from vlmgauge.core.runs import ACTIVE_STATES, Run
from vlmgauge_services.evaluator.store.leases import is_held

_SLICED = ("summary", "comparison")


@dataclass(frozen=True)
class StoredRun:
    """A run, with the evaluator's own notes on it."""

    run: Run
    lease_holder: str | None = None
    lease_expires_at: float | None = None
    abandoned: bool = False
    """It has not ended, and no process is working on it."""
    gate_run: str | None = None
    full_grid: bool = False
    promote_as: str | None = None


def result_columns(run: Run) -> dict[str, Any]:
    """The columns that change as a run goes on."""
    fields = {"state", "activity", "provenance", "failure", "baseline_run", *_SLICED}
    columns = run.model_dump(mode="json", include=fields)
    for name in _SLICED:
        columns[f"{name}_slices"] = columns[name] and columns[name].pop("slices")
    return columns | {"finished_at": run.finished_at and run.finished_at.timestamp()}


def read_row(row: sa.Row[Any], stack_id: str) -> StoredRun:
    fields = dict(row._mapping)
    for name in _SLICED:
        if slices := fields.get(f"{name}_slices"):
            fields[name] = fields[name] | {"slices": slices}
    abandoned = row.state in ACTIVE_STATES and not is_held(row.lease_holder, row.lease_expires_at)
    if abandoned and row.stack_id != stack_id:
        fields |= {"state": "interrupted", "activity": ""}
    return StoredRun(
        run=Run.model_validate(fields),
        lease_holder=row.lease_holder,
        lease_expires_at=row.lease_expires_at,
        abandoned=abandoned,
        gate_run=row.gate_run,
        full_grid=row.full_grid,
        promote_as=row.promote_as,
    )
