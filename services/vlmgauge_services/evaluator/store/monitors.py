"""Monitors, and how far each has got."""

import time
import uuid
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from vlmgauge.core.errors import InputError, NotFoundError
from vlmgauge.core.monitors import Monitor
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.clock import CLOCK_SLACK_SECONDS
from vlmgauge_services.evaluator.store.database import Database
from vlmgauge_services.evaluator.store.findings import EVENTS, Event, Finding, FindingStore

_monitors = tables.monitors
# Each is a few series in Prometheus.
_MOST_MONITORS = 1000


class StoredMonitor(NamedTuple):
    monitor: Monitor
    due_at: float
    turn: str
    settled: bool
    """Whether the last run has ended and been judged."""
    standing: Collection[Event]


class MonitorStore:
    """A change to a `StoredMonitor` does nothing if another evaluator has made it first."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.findings = FindingStore(database)

    def set(self, monitor: Monitor) -> Monitor:
        """Makes it due now. One that is replaced keeps its last run, so the two never overlap."""
        now = time.time()
        values = monitor.model_dump(mode="json", include={"spec", "interval_seconds", "policy"})
        values |= {"next_run_at": now, "clock": now, "turn": uuid.uuid4().hex}
        fresh = {"created_at": now, "last_run": "", "trouble": "", "settled": True}
        insert = self._database.insert(_monitors).values(name=monitor.name, **values, **fresh)
        upsert = insert.on_conflict_do_update(index_elements=["name"], set_=values)
        with self._database.writing() as connection:
            rows = connection.execute(upsert.returning(*_monitors.c)).all()
            count = connection.execute(sa.select(sa.func.count()).select_from(_monitors))
            if count.scalar_one() > _MOST_MONITORS:
                raise InputError(f"There are already {_MOST_MONITORS:,} monitors.")
        return self._read(rows)[0].monitor

    def page(self, size: int | None = None, after: str = "") -> list[StoredMonitor]:
        query = sa.select(_monitors).where(_monitors.c.name > after).order_by("name").limit(size)
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        return self._read(rows)

    def unsettled_runs(self) -> Collection[str]:
        query = sa.select(_monitors.c.last_run).where(~_monitors.c.settled)
        with self._database.reading() as connection:
            return frozenset(connection.scalars(query))

    def follow_clock(self) -> None:
        """If the clock has been set back, move each schedule back by as much."""
        is_stale = sa.func.abs(_monitors.c.clock - time.time()) > CLOCK_SLACK_SECONDS
        with self._database.reading() as connection:
            if not connection.scalar(sa.select(_monitors.c.name).where(is_stale).limit(1)):
                return
        with self._database.writing() as connection:
            now, clock = time.time(), _monitors.c.clock
            step = sa.case((clock > now + CLOCK_SLACK_SECONDS, clock - now), else_=0)
            moved = {name: _monitors.c[name] - step for name in ("next_run_at", "succeeded_at")}
            connection.execute(sa.update(_monitors).values(clock=now, **moved))

    def start_turn(self, stored: StoredMonitor, run_id: str) -> None:
        values = _next_turn(stored) | {"last_run": run_id, "settled": False}
        self._change(stored, values, ends=["overdue"])

    def lose_turn(self, stored: StoredMonitor, finding: Finding) -> None:
        """For a run that could not start."""
        values = _next_turn(stored) | {"trouble": ""}
        self._change(stored, values, _monitors.c.turn == stored.turn, ends=EVENTS, found=finding)

    def settle(
        self, stored: StoredMonitor, finding: Finding | None, whole_at: float | None
    ) -> None:
        """Replace what earlier runs found with what the last one did, which for a pass is None."""
        values: dict[str, Any] = {"settled": True, "trouble": ""}
        if whole_at:
            values["succeeded_at"] = whole_at
        ends = [event for event in EVENTS if event != "overdue"]
        self._change(stored, values, ends=ends, found=finding)

    def note_overdue(self, stored: StoredMonitor, finding: Finding) -> None:
        self._change(stored, {"turn": stored.turn}, _monitors.c.turn == stored.turn, found=finding)

    def delete(self, name: str) -> None:
        with self._database.writing() as connection:
            statement = sa.delete(_monitors).where(_monitors.c.name == name)
            if connection.execute(statement).rowcount == 0:
                raise NotFoundError(f"There is no monitor named {name!r}.")
            self.findings.end(connection, name, EVENTS)

    def _change(
        self,
        stored: StoredMonitor,
        values: dict[str, Any],
        *conditions: sa.ColumnElement[bool],
        ends: Collection[Event] = (),
        found: Finding | None = None,
    ) -> None:
        """In one transaction, so that a crash can neither lose a finding nor repeat it."""
        name = stored.monitor.name
        unchanged = sa.update(_monitors).where(
            _monitors.c.name == name,
            _monitors.c.last_run == stored.monitor.last_run,
            _monitors.c.settled == stored.settled,
            *conditions,
        )
        with self._database.writing() as connection:
            if connection.execute(unchanged.values(values)).rowcount:
                self.findings.end(connection, name, ends)
                if found:
                    self.findings.add(connection, name, found)

    def _read(self, rows: Collection[sa.Row[Any]]) -> list[StoredMonitor]:
        standing, refused = self.findings.standing(), self.findings.refused()
        monitors = []
        for row in rows:
            found = standing.get(row.name, {})
            # The column holds only what version 0.1 left there, until the next turn.
            troubles = [row.trouble, *found.values()]
            if row.name in refused:
                count, refusal = refused[row.name]
                troubles.append(f"Findings not yet delivered: {count:,}, because {refusal}")
            trouble = " ".join(filter(None, troubles))
            monitor = Monitor.model_validate(dict(row._mapping) | {"trouble": trouble})
            monitors.append(
                StoredMonitor(monitor, row.next_run_at, row.turn, row.settled, [*found])
            )
        return monitors


def _next_turn(stored: StoredMonitor) -> dict[str, Any]:
    now = time.time()
    next_run_at = now + stored.monitor.interval_seconds
    values = {"turn": uuid.uuid4().hex, "next_run_at": next_run_at, "clock": now}
    # One that has been replaced since it was read stays due.
    return {
        name: sa.case((_monitors.c.turn == stored.turn, value), else_=_monitors.c[name])
        for name, value in values.items()
    }
