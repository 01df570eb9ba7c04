"""Gives the space of deleted rows back to the disk."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from vlmgauge.core.errors import StorageError
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.database import BUSY_SECONDS, Database

_PAGES_PER_STEP = 2000
# Well below what any disk does, so that a rewrite takes a small part of a lease.
_REWRITTEN_BYTES_PER_LEASE_SECOND = 2_000_000
_LOG_TRIES = 5


def database_bytes(database: Database) -> int:
    if file := database.file:
        return sum(path.stat().st_size for path in (file, Path(f"{file}-wal")) if path.exists())
    with database.reading() as connection:
        size = sa.func.pg_database_size(sa.func.current_database())
        return int(connection.execute(sa.select(size)).scalar_one())


def compact(database: Database, lease_seconds: float) -> list[str]:
    """Gives a note for each part that has to wait. PostgreSQL's autovacuum needs no help."""
    if database.file is None:
        return []
    # Its own connection, since SQLAlchemy would stop `incremental_vacuum` after its first page.
    try:
        with closing(sqlite3.connect(database.file, BUSY_SECONDS, isolation_level=None)) as sqlite:
            if _pragma(sqlite, "auto_vacuum"):
                return _free_pages(database, sqlite) + _empty_log(database, sqlite)
            return _rewrite(database, sqlite, lease_seconds) + _empty_log(database, sqlite)
    except sqlite3.Error as error:
        raise StorageError(
            f"The store at {database.file} was pruned, but its file could not be shrunk: {error}. "
            "Check that the disk is not full."
        ) from None


def _free_pages(database: Database, sqlite: sqlite3.Connection) -> list[str]:
    for _ in range(0, _pragma(sqlite, "freelist_count"), _PAGES_PER_STEP):
        with database.giving_way():
            sqlite.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")
    return []


def _rewrite(database: Database, sqlite: sqlite3.Connection, lease_seconds: float) -> list[str]:
    """A file from before format 5 shrinks in steps only once it has been written anew.

    No one else can write meanwhile, so no run could renew its lease.
    """
    if not (free := _pragma(sqlite, "freelist_count")):
        return []
    size = (_pragma(sqlite, "page_count") - free) * _pragma(sqlite, "page_size")
    if size > lease_seconds * _REWRITTEN_BYTES_PER_LEASE_SECOND and _has_live_run(database):
        return [
            "The database's file has not shrunk: it must be rewritten once, which would hold up "
            "the runs in progress. Prune again when there are none. Its free space is reused."
        ]
    sqlite.executescript("PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
    return []


def _empty_log(database: Database, sqlite: sqlite3.Connection) -> list[str]:
    # Writers wait for as long as a checkpoint waits for readers.
    sqlite.execute("PRAGMA busy_timeout=500")
    for _ in range(_LOG_TRIES):
        with database.giving_way():
            if not _pragma(sqlite, "wal_checkpoint(TRUNCATE)"):
                return []
    return ["The database's log is in use. It and the file will shrink once the readers are done."]


def _has_live_run(database: Database) -> bool:
    live = sa.select(tables.runs.c.id).where(tables.runs.c.lease_expires_at > time.time())
    with database.reading() as connection:
        return connection.scalar(live.limit(1)) is not None


def _pragma(sqlite: sqlite3.Connection, name: str) -> int:
    return int(sqlite.execute(f"PRAGMA {name}").fetchall()[0][0])
