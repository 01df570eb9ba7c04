"""Monitors, and how far each has got."""

import time
from typing import Any, NamedTuple

import sqlalchemy as sa

from vlmgauge.core.errors import InputError, NotFoundError
from vlmgauge.core.monitors import Monitor
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.database import Database

_monitors = tables.monitors
# Each is a few series in Prometheus.
_MOST_MONITORS = 1000


class StoredMonitor(NamedTuple):
    monitor: Monitor
    due_at: float
    """`next_run_at` exactly as stored. It names the next run's turn."""
    settled: bool
    """Whether the last run has been compared and, if need be, announced."""


class MonitorStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def set(self, monitor: Monitor) -> Monitor:
        """Makes it due now. One that is replaced keeps its last run, so the two never overlap."""
        asked = {"spec", "interval_seconds", "policy"}
        values = monitor.model_dump(mode="json", include=asked) | {"next_run_at": time.time()}
        fresh = {"created_at": time.time(), "last_run": "", "trouble": "", "settled": True}
        insert = self._database.insert(_monitors).values(name=monitor.name, **values, **fresh)
        upsert = insert.on_conflict_do_update(index_elements=["name"], set_=values)
        with self._database.writing() as connection:
            row = connection.execute(upsert.returning(*_monitors.c)).one()
            count = connection.execute(sa.select(sa.func.count()).select_from(_monitors))
            if count.scalar_one() > _MOST_MONITORS:
                raise InputError(f"There are already {_MOST_MONITORS:,} monitors.")
        return _read(row).monitor

    def page(self, size: int | None = None, after: str = "") -> list[StoredMonitor]:
        query = sa.select(_monitors).where(_monitors.c.name > after).order_by("name").limit(size)
        with self._database.reading() as connection:
            return [_read(row) for row in connection.execute(query)]

    def update(self, stored: StoredMonitor, **values: Any) -> None:
        """Does nothing if another evaluator has started a run of it since it was read."""
        monitor = stored.monitor
        unchanged = (_monitors.c.name == monitor.name, _monitors.c.last_run == monitor.last_run)
        if "next_run_at" in values:
            # One that has been replaced since it was read stays due.
            due = _monitors.c.next_run_at
            values["next_run_at"] = sa.case(
                (due == stored.due_at, values["next_run_at"]), else_=due
            )
        with self._database.writing() as connection:
            connection.execute(sa.update(_monitors).where(*unchanged).values(values))

    def delete(self, name: str) -> None:
        with self._database.writing() as connection:
            statement = sa.delete(_monitors).where(_monitors.c.name == name)
            if connection.execute(statement).rowcount == 0:
                raise NotFoundError(f"There is no monitor named {name!r}.")


def _read(row: sa.Row[Any]) -> StoredMonitor:
    return StoredMonitor(Monitor.model_validate(dict(row._mapping)), row.next_run_at, row.settled)
