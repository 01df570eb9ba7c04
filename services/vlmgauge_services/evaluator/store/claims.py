"""A claim says that an image, dataset, run or checkpoint is about to be used.

A prune keeps what the store refers to. Between finding a thing and storing the reference to it,
only a claim protects it: a prune spares whatever was claimed within its grace period.
"""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import sqlalchemy as sa

from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.database import Database, in_chunks

_claims = tables.claims

_PRUNING_LOCK = 0x766C6D68
_NAME = re.compile(r"[0-9a-f]{64}|ds-[0-9a-f]{24}|run-[0-9a-f]{12}")


def names_in(text: str) -> set[str]:
    """The digests and ids in a request or a stored record, whichever field holds them.

    So a new field, or a plug-in's, needs no code here. A false match only keeps something longer.
    """
    return set(_NAME.findall(text))


class Claims:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, names: Collection[str]) -> None:
        """Whatever is found in the store after this call will outlast the grace period."""
        for chunk in in_chunks(sorted(names)):
            with self.claiming() as connection:
                self.write(connection, chunk)

    @contextmanager
    def claiming(self) -> Iterator[sa.Connection]:
        """A transaction during which no prune removes anything."""
        with self._database.writing() as connection:
            self._database.lock(connection, _PRUNING_LOCK, shared=True)
            yield connection

    @contextmanager
    def removing(self) -> Iterator[sa.Connection]:
        """A transaction during which nothing is claimed."""
        with self._database.giving_way(), self._database.writing() as connection:
            self._database.lock(connection, _PRUNING_LOCK)
            yield connection

    def write(self, connection: sa.Connection, names: Collection[str]) -> None:
        if not names:
            return
        now, insert = time.time(), self._database.insert(_claims)
        connection.execute(
            insert.on_conflict_do_update(index_elements=["name"], set_={"claimed_at": now}),
            # In one order, or two callers could deadlock on PostgreSQL.
            [{"name": name, "claimed_at": now} for name in sorted(names)],
        )


def claimed(connection: sa.Connection, names: Sequence[str], since: float) -> set[str]:
    query = sa.select(_claims.c.name).where(_claims.c.claimed_at > since)
    return {
        name
        for chunk in in_chunks(names)
        for name in connection.scalars(query.where(_claims.c.name.in_(chunk)))
    }
