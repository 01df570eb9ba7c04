"""Which runs there are, by model line and by the baseline that they are gates against."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

import sqlalchemy as sa

from vlmgauge.core.monitors import line_of
from vlmgauge.core.runs import Run
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.database import Database, in_chunks

_ENTRIES = sa.select(*tables.runs.c["id", "state", "spec", "line", "baseline_run", "created_at"])


class Entry(NamedTuple):
    created_at: datetime
    id: str
    line: str
    baseline_run: str | None
    """None unless the run is a gate, and empty until the gate has opened its baseline's run."""


@dataclass(frozen=True)
class Catalog:
    runs: dict[str, Entry]
    """By id. Everything here is newest first."""

    @cached_property
    def lines(self) -> dict[str, list[Entry]]:
        members = defaultdict(list)
        for entry in self.runs.values():
            if entry.line:
                members[entry.line].append(entry)
        return dict(members)

    @cached_property
    def gates(self) -> dict[str, list[str]]:
        """The ids of the gates against each run that has any."""
        gates = defaultdict(list)
        for entry in self.runs.values():
            if entry.baseline_run:
                gates[entry.baseline_run].append(entry.id)
        return dict(gates)


class RunCatalog:
    """A run's row is large, and its entry never changes once it is whole, so it is read once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._catalog = Catalog({})
        self._lock = threading.Lock()

    def read(self) -> Catalog:
        with self._lock, self._database.reading() as connection:
            known = self._catalog.runs
            ids = connection.scalars(sa.select(tables.runs.c.id)).all()
            entries = {it: known[it] for it in ids if it in known and known[it].baseline_run != ""}
            for chunk in in_chunks([it for it in ids if it not in entries]):
                rows = connection.execute(_ENTRIES.where(tables.runs.c.id.in_(chunk)))
                entries |= {row.id: _entry(row) for row in rows}
            if entries != known:
                self._catalog = Catalog({it.id: it for it in sorted(entries.values())[::-1]})
            return self._catalog


def _entry(row: sa.Row[Any]) -> Entry:
    run = Run.model_validate(dict(row._mapping))
    baseline_run = run.baseline_run if run.spec and run.spec.gate else None
    return Entry(run.created_at, run.id, line_of(run), baseline_run)
