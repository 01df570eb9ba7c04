"""The runs that others are compared with: named ones for gates, and pinned ones for drift."""

import time

import sqlalchemy as sa

from vlmgauge.core.errors import NotFoundError
from vlmgauge.core.runs import Baseline
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.database import Database

_baselines = tables.baselines


class BaselineStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def set(self, name: str, run_id: str) -> None:
        with self._database.writing() as connection:
            name_baseline(self._database, connection, name, run_id)

    def page(self, size: int, after: str) -> list[Baseline]:
        query = sa.select(_baselines).where(_baselines.c.name > after).order_by("name").limit(size)
        with self._database.reading() as connection:
            return [Baseline(**row._mapping) for row in connection.execute(query)]

    def delete(self, name: str) -> None:
        with self._database.writing() as connection:
            statement = sa.delete(_baselines).where(_baselines.c.name == name)
            if connection.execute(statement).rowcount == 0:
                raise NotFoundError(f"There is no baseline named {name!r}.")

    def pin(self, series: str, run_id: str) -> None:
        insert = self._database.insert(tables.pins).values(series=series, run_id=run_id)
        upsert = insert.on_conflict_do_update(index_elements=["series"], set_={"run_id": run_id})
        with self._database.writing() as connection:
            connection.execute(upsert)

    def pins(self) -> dict[str, str]:
        with self._database.reading() as connection:
            return {row.series: row.run_id for row in connection.execute(sa.select(tables.pins))}


def name_baseline(database: Database, connection: sa.Connection, name: str, run_id: str) -> None:
    values = {"run_id": run_id, "promoted_at": time.time()}
    insert = database.insert(_baselines).values(name=name, **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_=values))
