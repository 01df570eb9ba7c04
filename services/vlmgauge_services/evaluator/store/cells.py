"""The cells of runs."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from vlmgauge.cells import Cell, CellKey
from vlmgauge.summary import CellCounts
from vlmgauge_services.evaluator.digests import digest_of
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.cache import remember
from vlmgauge_services.evaluator.store.database import Database, in_chunks
from vlmgauge_services.evaluator.store.leases import Lease

_cells = tables.cells
_FIELDS = [field.name for field in dataclasses.fields(Cell)]


class Result(NamedTuple):
    cell: Cell
    cache_key: str
    cached: bool


class CellStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, lease: Lease, results: Sequence[Result]) -> None:
        """Store cells in their run and, unless they failed, in the cache."""
        rows = [cell_row(lease.run_id, result.cell, cached=result.cached) for result in results]
        answers = {
            cache_key: {"probs": cell.probs, "option_mass": cell.option_mass}
            for cell, cache_key, _ in results
            if cell.error is None
        }
        with self._database.writing() as connection:
            lease.update_run(connection)
            connection.execute(sa.insert(_cells), rows)
            remember(self._database, connection, answers)

    def start_attempt(self, lease: Lease) -> None:
        """For a run that is asked to go on: failed cells are tried again, the rest are reused."""
        mine = _cells.c.run_id == lease.run_id
        with self._database.writing() as connection:
            lease.update_run(connection)
            connection.execute(sa.delete(_cells).where(mine, _cells.c.failed))
            connection.execute(sa.update(_cells).where(mine, ~_cells.c.cached).values(cached=True))

    def find(self, run_id: str, keys: Sequence[CellKey]) -> list[Cell]:
        query = sa.select(_cells.c.cell).where(_cells.c.run_id == run_id)
        with self._database.reading() as connection:
            return [
                _read_cell(fields)
                for chunk in in_chunks(keys)
                for fields in connection.scalars(
                    query.where(_cells.c.key.in_([_row_key(key) for key in chunk]))
                )
            ]

    def page(self, run_id: str, size: int, after: str) -> tuple[list[Cell], str]:
        """Some cells, and where the next page starts if there may be one."""
        query = (
            sa.select(_cells.c.key, _cells.c.cell)
            .where(_cells.c.run_id == run_id, _cells.c.key > after)
            .order_by(_cells.c.key)
            .limit(size)
        )
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
        return [_read_cell(row.cell) for row in rows], rows[-1].key if len(rows) == size else ""

    def stream(self, run_id: str) -> Iterator[Cell]:
        after = ""
        while True:
            cells, after = self.page(run_id, 2000, after)
            yield from cells
            if not after:
                return

    def counts(self, run_id: str, planned: int) -> CellCounts:
        query = (
            sa.select(_cells.c.failed, _cells.c.cached, sa.func.count())
            .where(_cells.c.run_id == run_id)
            .group_by(_cells.c.failed, _cells.c.cached)
        )
        counts = {"planned": planned, "computed": 0, "cached": 0, "failed": 0}
        with self._database.reading() as connection:
            for failed, cached, count in connection.execute(query):
                counts["failed" if failed else "cached" if cached else "computed"] += count
        return CellCounts(**counts)


def cell_row(run_id: str, cell: Cell, *, cached: bool) -> dict[str, Any]:
    return {
        "run_id": run_id,
        "key": _row_key(cell.key),
        "cached": cached,
        "failed": cell.error is not None,
        "cell": {name: value for name in _FIELDS if (value := getattr(cell, name)) is not None},
    }


def _row_key(key: CellKey) -> str:
    return digest_of(key)[:32]


def _read_cell(fields: Any) -> Cell:
    return Cell(**{**fields, "probs": tuple(fields["probs"])})
