"""Runs, and who holds each."""

import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from vlmgauge.core.cells import Cell
from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import InputError, NotFoundError, StateError
from vlmgauge.core.runs import ACTIVE_STATES, Run
from vlmgauge.core.specs import RunSpec
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.baselines import name_baseline
from vlmgauge_services.evaluator.store.cells import cell_row
from vlmgauge_services.evaluator.store.database import Database, in_chunks
from vlmgauge_services.evaluator.store.leases import NO_LEASE, Lease, is_held
from vlmgauge_services.evaluator.store.series import STATES_WITH_FIGURES, SeriesStore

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
    finished_at: float | None = None
    """Exactly as it is stored."""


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
        finished_at=row.finished_at,
    )


_runs = tables.runs
_WITHOUT_SLICES = [column for column in _runs.c if not column.name.endswith("_slices")]


def new_run(**fields: Any) -> Run:
    return Run(id=f"run-{uuid.uuid4().hex[:12]}", created_at=datetime.now(UTC), **fields)


class RunStore:
    def __init__(self, database: Database, stack_id: str, lease_seconds: float) -> None:
        self._database = database
        self._stack_id = stack_id
        self._lease_seconds = lease_seconds
        self.series = SeriesStore(database)
        self._enter_earlier_runs()

    def create(self, run: Run, *, request_id: str = "") -> Lease | None:
        """Store a new run and hold it. Gives None if `request_id` has been used."""
        lease = Lease.draw(run.id, self._lease_seconds)
        with self._database.writing() as connection:
            created = self._insert(connection, run, request_id, **lease.columns())
        return lease if created else None

    def hold_baseline(self, gate: Lease, run: Run, *, is_new: bool) -> Lease | None:
        """Create or reopen a gate's own run of its baseline. Gives None if it is no longer that.

        The gate's lease is checked in the same transaction, and whatever ends a gate ends this run
        too. So it is never left active with no gate to work on it.
        """
        lease = Lease.draw(run.id, self._lease_seconds)
        own = sa.update(_runs).where(_runs.c.id == run.id, _runs.c.gate_run == gate.run_id)
        with self._database.writing() as connection:
            gate.update_run(connection, baseline_run=run.id)
            if is_new:
                self._insert(connection, run, "", gate_run=gate.run_id, **lease.columns())
                return lease
            return self._reopen(connection, own, run, lease)

    def create_ended(self, run: Run, cells: Sequence[Cell], request_id: str) -> None:
        """Store a run and its cells at once, unless `request_id` has been used."""
        with self._database.writing() as connection:
            if self._insert(connection, run, request_id):
                for chunk in in_chunks(cells):
                    rows = [cell_row(run.id, cell, cached=False) for cell in chunk]
                    connection.execute(sa.insert(tables.cells), rows)
                self._enter_in_series(connection, run.id)

    def find(self, reference: str) -> StoredRun | None:
        """The baseline of that name, or else the run with that id."""
        named = sa.select(tables.baselines.c.run_id).where(tables.baselines.c.name == reference)
        run_id = sa.func.coalesce(named.scalar_subquery(), reference)
        return next(iter(self._select(sa.select(_runs).where(_runs.c.id == run_id))), None)

    def get(self, reference: str) -> StoredRun:
        if (stored := self.find(reference)) is None:
            raise NotFoundError(f"There is no run or baseline named {reference!r}.")
        return stored

    def find_request(self, request_id: str) -> StoredRun | None:
        query = sa.select(_runs).where(_runs.c.request_digest == digest_of(request_id))
        return next(iter(self._select(query)), None)

    def page(self, size: int, token: str) -> tuple[list[Run], str]:
        """Some runs, newest first, and where the next page starts if there may be one."""
        query = self._newest_first().limit(size)
        if token:
            created_at, _, run_id = token.partition("_")
            try:
                after = (float(created_at), run_id)
            except ValueError:
                raise InputError(f"{token!r} is not a page token.") from None
            query = query.where(sa.tuple_(_runs.c.created_at, _runs.c.id) < after)
        runs = [stored.run for stored in self._select(query)]
        return runs, f"{runs[-1].created_at.timestamp()}_{runs[-1].id}" if len(runs) == size else ""

    def every(self) -> Iterator[Run]:
        """Newest first and without slices, read a page at a time."""
        token = ""
        while True:
            runs, token = self.page(500, token)
            yield from runs
            if not token:
                return

    def running(self) -> list[Run]:
        """Those that are being scored now, oldest first and without slices."""
        query = self._newest_first().where(_runs.c.state == "running")
        return [stored.run for stored in reversed(self._select(query)) if not stored.abandoned]

    def briefs(self, run_ids: Sequence[str]) -> Iterator[Run]:
        """Those of the runs that exist, without their slices."""
        for chunk in in_chunks(run_ids):
            for stored in self._select(sa.select(*_WITHOUT_SLICES).where(_runs.c.id.in_(chunk))):
                yield stored.run

    def abandoned_here(self) -> list[StoredRun]:
        """This stack's runs that no one works on, oldest first. A gate brings its baseline's."""
        query = self._newest_first().where(
            _runs.c.state.in_(ACTIVE_STATES),
            _runs.c.stack_id == self._stack_id,
            _runs.c.gate_run.is_(None),
        )
        return [stored for stored in reversed(self._select(query)) if stored.abandoned]

    def unfinished_like(self, spec: RunSpec) -> list[StoredRun]:
        query = self._newest_first().where(
            _runs.c.spec_digest == spec.digest,
            _runs.c.state.in_((*ACTIVE_STATES, "failed")),
            _runs.c.gate_run.is_(None),
        )
        return self._select(query)

    def take(self, stored: StoredRun, request_id: str = "", **notes: Any) -> Lease | None:
        """Hold a run that is ended or abandoned. Gives None if it has changed since it was read."""
        run = stored.run
        lease = Lease.draw(run.id, self._lease_seconds)
        unchanged = (
            _runs.c.id == run.id,
            _runs.c.state.in_(ACTIVE_STATES if stored.abandoned else (run.state,)),
            _runs.c.lease_holder.is_not_distinct_from(stored.lease_holder),
            # A holder that was only slow may have renewed its lease in the meantime.
            _runs.c.lease_expires_at.is_not_distinct_from(stored.lease_expires_at),
            # It may have been resumed in the meantime, and have ended in the same state again.
            _runs.c.finished_at.is_not_distinct_from(stored.finished_at),
        )
        if request_id:
            notes["request_digest"] = digest_of(request_id)
        with self._database.writing() as connection:
            statement = sa.update(_runs).where(*unchanged)
            return self._reopen(connection, statement, run, lease, **notes)

    def cancel(self, run_id: str) -> list[StoredRun]:
        """End a run and its gate's baseline, and give those that had not ended already.

        Clearing the lease stops a run wherever it is, since its holder can store nothing more.
        """
        with self._database.writing() as connection:
            # The gate first: that waits for any baseline that it is just now opening.
            gate = self._cancel(connection, _runs.c.id == run_id)
            return gate + self._cancel(connection, _runs.c.gate_run == run_id)

    def amend(self, stored: StoredRun, **fields: Any) -> Run:
        """Add to the results of a run that has ended, unless it has been resumed since."""
        run = stored.run.model_copy(update=fields)
        as_it_ended = (_runs.c.id == run.id, _runs.c.finished_at == stored.finished_at)
        columns = result_columns(run) | {"finished_at": stored.finished_at}
        with self._database.writing() as connection:
            connection.execute(sa.update(_runs).where(*as_it_ended).values(columns))
            self._enter_in_series(connection, run.id)
        return run

    def save(self, lease: Lease, run: Run) -> None:
        with self._database.writing() as connection:
            lease.update_run(connection, **result_columns(run))

    def finish(self, lease: Lease, run: Run, promote_as: str | None = None) -> Run:
        """Gives the run as it was stored: if its promotion is refused, a warning says why."""
        with self._database.writing() as connection:
            lease.update_run(connection)
            if promote_as and (
                refusal := name_baseline(self._database, connection, promote_as, run)
            ):
                run = run.with_warning(refusal)
            lease.update_run(connection, **result_columns(run), **NO_LEASE, promote_as=None)
            self._enter_in_series(connection, run.id)
            self._cancel(connection, _runs.c.gate_run == run.id)
        return run

    def release(self, lease: Lease) -> None:
        with self._database.writing() as connection:
            lease.update_run(connection, **NO_LEASE)

    def delete(self, stored: StoredRun) -> None:
        run_id = stored.run.id
        names = sa.select(tables.baselines.c.name).where(tables.baselines.c.run_id == run_id)
        gates = self._newest_first().where(
            _runs.c.baseline_run == run_id, _runs.c.state.in_(ACTIVE_STATES)
        )
        if gate := next((one.run for one in self._select(gates) if not one.run.ended), None):
            raise StateError(f"Run {run_id} is the baseline of {gate.id}, which has not ended.")
        with self._database.writing() as connection:
            # Waits for any promotion of the run, whose name is then found.
            if not connection.scalar(
                sa.select(_runs.c.id).where(_runs.c.id == run_id).with_for_update()
            ):
                raise NotFoundError(f"Run {run_id} has been deleted.")
            if name := connection.scalar(names):
                raise StateError(f"Run {run_id} is the baseline {name!r}. Delete that name first.")
            unchanged = _runs.c.lease_holder.is_not_distinct_from(stored.lease_holder)
            statement = sa.delete(_runs).where(_runs.c.id == run_id, unchanged)
            if not (stored.run.ended and connection.execute(statement).rowcount):
                raise StateError(f"Run {run_id} has not ended. Cancel it first.")
            # The baseline of an interrupted gate has not ended either.
            self._cancel(connection, _runs.c.gate_run == run_id)

    def _cancel(self, connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> list[StoredRun]:
        statement = (
            sa.update(_runs)
            .where(chosen, _runs.c.state.in_(ACTIVE_STATES))
            .values(state="cancelled", activity="", promote_as=None, finished_at=time.time())
            .values(NO_LEASE)
        )
        rows = connection.execute(statement.returning(*_WITHOUT_SLICES))
        return [read_row(row, self._stack_id) for row in rows]

    def _reopen(
        self, connection: sa.Connection, chosen: sa.Update, run: Run, lease: Lease, **notes: Any
    ) -> Lease | None:
        values = result_columns(reopen(run)) | lease.columns() | {"stack_id": self._stack_id}
        if not connection.execute(chosen.values(values | notes)).rowcount:
            return None
        self.series.withdraw(connection, run.id)
        return lease

    def _enter_in_series(self, connection: sa.Connection, run_id: str) -> None:
        """Copy a run as it is now stored, if it has ended with figures."""
        columns = [*_WITHOUT_SLICES, _runs.c.summary_slices.label("slices")]
        query: sa.Select[Any] = sa.select(*columns).where(
            _runs.c.id == run_id, _runs.c.state.in_(STATES_WITH_FIGURES)
        )
        if row := connection.execute(query.with_for_update(key_share=True)).first():
            self.series.enter(connection, read_row(row, self._stack_id).run, row.slices or {})

    def _enter_earlier_runs(self) -> None:
        """For a store that an earlier version wrote. If it is cut short, the next start goes on."""
        query = sa.select(_runs.c.id).where(
            _runs.c.state.in_(STATES_WITH_FIGURES),
            ~sa.exists().where(tables.series_runs.c.run_id == _runs.c.id),
            _runs.c.provenance.is_not(None),
            _runs.c.spec.is_not(None) | (_runs.c.line != ""),
        )
        with self._database.reading() as connection:
            run_ids = connection.scalars(query.order_by(_runs.c.finished_at, _runs.c.id)).all()
        for run_id in run_ids:
            with self._database.writing() as connection:
                self._enter_in_series(connection, run_id)

    def _insert(self, connection: sa.Connection, run: Run, request_id: str, **notes: Any) -> bool:
        spec = run.spec and run.spec.model_dump(mode="json")
        statement = self._database.insert(_runs).values(
            id=run.id,
            request_digest=digest_of(request_id) if request_id else None,
            spec=spec,
            spec_digest=run.spec and run.spec.digest,
            stack_id=self._stack_id,
            full_grid=False,
            line=run.line,
            created_at=run.created_at.timestamp(),
            **result_columns(run),
            **notes,
        )
        inserted = connection.execute(statement.on_conflict_do_nothing().returning(_runs.c.id))
        return inserted.first() is not None

    def _newest_first(self) -> sa.Select[Any]:
        return sa.select(*_WITHOUT_SLICES).order_by(_runs.c.created_at.desc(), _runs.c.id.desc())

    def _select(self, query: sa.Select[Any]) -> list[StoredRun]:
        with self._database.reading() as connection:
            return [read_row(row, self._stack_id) for row in connection.execute(query)]


def reopen(run: Run) -> Run:
    """The run as it is when work on it starts again."""
    summary = run.summary.model_copy(update={"slices": {}, "warnings": (), "illusory_gains": ()})
    ending = dict.fromkeys(("failure", "comparison", "finished_at"))
    return run.model_copy(update={"state": "preparing", "summary": summary, **ending})
