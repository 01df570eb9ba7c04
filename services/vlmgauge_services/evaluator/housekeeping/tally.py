"""Counts what there is of each kind, and what a prune removes of it."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from vlmgauge.core.housekeeping import Usage
from vlmgauge_services.evaluator.store import tables


class Tally:
    def __init__(self) -> None:
        self._found: dict[str, tuple[int, int]] = {}
        self._removed = Counter[str]()
        self._removed_bytes = Counter[str]()

    def found(self, kind: str, count: int, size: int) -> None:
        self._found[kind] = count, size

    def removed(self, kind: str, count: int, size: int) -> None:
        self._removed[kind] += count
        self._removed_bytes[kind] += size

    def removed_rows(
        self, connection: sa.Connection, key: sa.Column[Any], names: Sequence[str]
    ) -> None:
        """Call it before they go. It counts the rows that their deletion cascades to as well."""
        for column in (key, *_referring_to(key)):
            self.removed(column.table.name, *measure(connection, column.table, column.in_(names)))

    def usage(self) -> tuple[Usage, ...]:
        """The largest first."""
        kinds = (
            Usage(
                kind=kind,
                count=count,
                size_bytes=size,
                removed=self._removed[kind],
                removed_bytes=self._removed_bytes[kind],
            )
            for kind, (count, size) in self._found.items()
        )
        return tuple(sorted(kinds, key=lambda one: (-one.size_bytes, one.kind)))


def measure(
    connection: sa.Connection, table: sa.Table, *chosen: sa.ColumnElement[bool]
) -> tuple[int, int]:
    """The number of rows, and the length of all their values."""
    values = (
        column if isinstance(column.type, sa.LargeBinary) else sa.cast(column, sa.Text)
        for column in table.c
    )
    lengths = (sa.func.sum(sa.func.length(value)) for value in values)
    count, *sizes = connection.execute(sa.select(sa.func.count(), *lengths).where(*chosen)).one()
    return count, sum(size or 0 for size in sizes)


def size_on_disk(paths: Collection[Path]) -> int:
    """Of these files, and of the files in these folders. One that has just gone counts nothing."""
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            is_folder = path.is_dir() and not path.is_symlink()
            total += size_on_disk(list(path.iterdir())) if is_folder else path.lstat().st_size
    return total


def _referring_to(key: sa.Column[Any]) -> Iterator[sa.Column[Any]]:
    for table in tables.metadata.tables.values():
        for reference in table.foreign_keys:
            if reference.column is key and reference.ondelete == "CASCADE":
                yield reference.parent
