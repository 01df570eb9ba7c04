"""The connection to SQLite or PostgreSQL: transactions, migrations and plain errors."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy.dialects import postgresql, sqlite

from vlmgauge.core.errors import InputError, SetupError, StorageError

T = TypeVar("T")

BUSY_SECONDS = 120
_LOG_BYTES_KEPT = 16 * 2**20
_MIGRATION_LOCK = 0x766C6D67
_PARAMETERS_PER_QUERY = 500
# Twice the longest pause between two tries of a waiting writer.
_LONGEST_GAP_SECONDS = 0.2


class Database:
    def __init__(self, home: Path, url: str | None) -> None:
        self._engine = _create_engine(url or sa.URL.create("sqlite", database=f"{home}/store.db"))
        self._is_sqlite = self._engine.dialect.name == "sqlite"
        address = self._engine.url
        # The query may hold a password too.
        self._where = address.database if self._is_sqlite else str(address.set(query={}))
        self.file = Path(address.database or "") if self._is_sqlite else None
        """SQLite's."""
        try:
            home.mkdir(parents=True, exist_ok=True)
            # Switching a new file to WAL does not wait for other processes, as writes do.
            with FileLock(home / "store.lock"):
                self._migrate()
        except OSError as error:
            raise SetupError(f"Cannot use {home} as VLMGAUGE_HOME: {error}") from None

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._translating_errors("read"), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._translating_errors("write to"), self._engine.begin() as connection:
            if self._is_sqlite:
                # A transaction that reads first and then writes would fail instead of waiting.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def lock(self, connection: sa.Connection, key: int, *, shared: bool = False) -> None:
        """Holds a lock until a writing transaction ends. SQLite has one writer at a time anyway."""
        if not self._is_sqlite:
            take = sa.func.pg_advisory_xact_lock_shared if shared else sa.func.pg_advisory_xact_lock
            connection.execute(sa.select(take(key)))

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """For one of many writes in a row: afterwards, waits for as long as it took.

        SQLite's waiting writers poll, so without a gap they would never get their turn.
        """
        started = time.monotonic()
        yield
        if self._is_sqlite:
            time.sleep(min(time.monotonic() - started, _LONGEST_GAP_SECONDS))

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that can say what to do on a conflict."""
        return sqlite.insert(table) if self._is_sqlite else postgresql.insert(table)

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        folder = Path(__file__).with_name("migrations")
        config.set_main_option("script_location", str(folder).replace("%", "%%"))
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        with self.writing() as connection:
            self.lock(connection, _MIGRATION_LOCK)
            stored = MigrationContext.configure(connection).get_current_revision()
            if stored is not None and stored not in known:
                raise SetupError(
                    f"The store at {self._where} has format {stored}, and this vlmgauge reads "
                    f"formats up to {known[0]}. Upgrade vlmgauge. The store was not changed."
                )
            config.attributes["connection"] = connection
            command.upgrade(config, "head")

    @contextmanager
    def _translating_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except sa.exc.DataError as error:
            raise InputError(f"The store cannot hold that value: {error.orig}") from None
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).strip().splitlines()[0]
            advice = " Check that the disk is not full." if "disk I/O" in cause else ""
            raise StorageError(
                f"Cannot {action} the store at {self._where}: {cause.rstrip('.')}.{advice}"
            ) from error


def in_chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Pieces that are small enough for one IN clause or one INSERT."""
    for start in range(0, len(values), _PARAMETERS_PER_QUERY):
        yield values[start : start + _PARAMETERS_PER_QUERY]


def _create_engine(url: str | sa.URL) -> sa.Engine:
    try:
        address = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise SetupError("VLMGAUGE_DATABASE_URL is not a database URL.") from None
    if address.get_backend_name() == "sqlite":
        engine = sa.create_engine(address, connect_args={"timeout": BUSY_SECONDS}, max_overflow=64)
        sa.event.listen(engine, "connect", _configure_sqlite)
        return engine
    if address.get_backend_name() not in ("postgresql", "postgres"):
        raise SetupError("VLMGAUGE_DATABASE_URL must start with sqlite:// or postgresql://.")
    try:
        return sa.create_engine(
            address.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            connect_args={"connect_timeout": 10},
        )
    except ImportError:
        raise SetupError("PostgreSQL needs the 'postgres' extra: vlmgauge[postgres].") from None


def _configure_sqlite(connection: Any, record: Any) -> None:
    # `Database.writing` begins transactions itself.
    connection.isolation_level = None
    # Lets a prune shrink the file in steps. It must be set before anything is written.
    if connection.execute("PRAGMA page_count").fetchall() == [(0,)]:
        connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
    connection.execute(f"PRAGMA journal_size_limit={_LOG_BYTES_KEPT}")
    # NORMAL loses nothing when a process dies. A power cut can lose the last few cells, which
    # the resumed run computes again.
    for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
