"""What a run was doing when its evaluator died. A run that has met no death has no row."""

import sqlalchemy as sa

from vlmgauge.core.records import Record
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.database import Database
from vlmgauge_services.evaluator.store.leases import Lease

_deaths = tables.deaths


class Deaths(Record):
    in_hand: str | None = None
    """What a death would be counted against now."""
    counts: dict[str, int] = {}  # noqa: RUF012
    """The deaths during each piece of work, since it last passed."""


class DeathStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, run_id: str) -> Deaths | None:
        with self._database.reading() as connection:
            record = connection.scalar(sa.select(_deaths.c.record).filter_by(run_id=run_id))
        return None if record is None else Deaths.model_validate(record)

    def save(self, lease: Lease, deaths: Deaths) -> None:
        changed = {"record": deaths.model_dump(mode="json")}
        insert = self._database.insert(_deaths).values(run_id=lease.run_id, **changed)
        with self._database.writing() as connection:
            lease.update_run(connection)
            connection.execute(
                insert.on_conflict_do_update(index_elements=["run_id"], set_=changed)
            )
