"""One prune, from its first count to the shrinking of the database.

A dry run takes the same path, and leaves out only the deletions. A real one removes a little at a
time, and looks again in each transaction, so it can be killed at any point and holds up no one.
"""

import math
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import sqlalchemy as sa
from filelock import FileLock

from vlmgauge.core.errors import StorageError
from vlmgauge.core.housekeeping import PruneReport, PruneRules
from vlmgauge.core.runs import ACTIVE_STATES
from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.housekeeping import needs
from vlmgauge_services.evaluator.housekeeping.needs import RunRow
from vlmgauge_services.evaluator.housekeeping.tally import Tally, measure, size_on_disk
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.store import Store, tables
from vlmgauge_services.evaluator.store.checkpoints import UploadedCheckpoints
from vlmgauge_services.evaluator.store.claims import Claims, claimed
from vlmgauge_services.evaluator.store.clock import SECONDS_PER_DAY
from vlmgauge_services.evaluator.store.compaction import compact, database_bytes
from vlmgauge_services.evaluator.store.database import in_chunks
from vlmgauge_services.evaluator.store.datasets import scratch_folder
from vlmgauge_services.hosting.checkpoint_copies import copies_folder, remove_copy, trimming_lock

_ROWS_PER_STEP = 500


def prune(settings: Settings, store: Store, series: SeriesIndex, rules: PruneRules) -> PruneReport:
    """Blocks, and first waits for any other prune of the home, or a backup."""
    try:
        with FileLock(settings.home / "prune.lock"):
            return _Prune(settings, store, series, rules).run()
    except OSError as error:
        raise StorageError(f"Cannot prune {settings.home}: {error}") from None


class _Prune:
    def __init__(
        self, settings: Settings, store: Store, series: SeriesIndex, rules: PruneRules
    ) -> None:
        self._settings = settings
        self._store = store
        self._series = series
        self._rules = rules
        self._now = time.time()
        self._grace_start = self._now - settings.prune_grace_seconds
        """Nothing goes that was made, used or claimed after this, however long the prune takes."""
        self._unused_since = self._cutoff(rules.unused_days)
        self._tally = Tally()
        self._notes: list[str] = []
        self._removed: set[str] = set()
        """The ids of runs and datasets."""

    def run(self) -> PruneReport:
        database, dry_run = self._store.database, self._rules.dry_run
        before = database_bytes(database)
        with database.reading() as connection:
            for table in set(tables.metadata.tables.values()) - {tables.claims, tables.totals}:
                self._tally.found(table.name, *measure(connection, table))
        # Files first: on a full disk, deleting rows needs the room that these leave.
        self._prune_scratch()
        self._prune_copies()
        # Then each kind before those that it refers to.
        self._prune_runs()
        self._prune_checkpoints()
        self._prune_datasets()
        self._prune_cache()
        self._prune_images()
        if not dry_run:
            claims = tables.claims.c
            self._remove_stale(claims.name, claims.claimed_at <= self._grace_start)
            self._notes += compact(database, self._settings.lease_seconds)
        return PruneReport(
            usage=self._tally.usage(),
            database_bytes_before=before,
            database_bytes_after=database_bytes(database),
            notes=tuple(self._notes),
            dry_run=dry_run,
        )

    def _prune_scratch(self) -> None:
        uploads = scratch_folder(self._settings.home).glob("*/")
        folders = [*uploads, *self._store.images.scratch_folders()]
        self._tally.found("scratch folders", len(folders), size_on_disk(folders))
        for folder in folders:
            with suppress(FileNotFoundError):  # Its writer has just finished.
                written_at = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
                if written_at <= self._grace_start:
                    self._tally.removed("scratch folders", 1, size_on_disk([folder]))
                    if not self._rules.dry_run:
                        shutil.rmtree(folder)

    def _prune_copies(self) -> None:
        with trimming_lock(root := copies_folder(self._settings.home)):
            sizes = {folder: size_on_disk([folder]) for folder in root.glob("*/")}
            self._tally.found("checkpoint copies", len(sizes), sum(sizes.values()))
            for folder, size in sizes.items():
                since = self._grace_start if folder.suffix else self._unused_since
                if remove_copy(folder, since, dry_run=self._rules.dry_run):
                    self._tally.removed("checkpoint copies", 1, size)

    def _prune_runs(self) -> None:
        rules = self._rules
        if not rules.removes_runs:
            return
        runs, ended_before = self._kept_runs(), self._cutoff(rules.older_than_days or 0)
        old = [run for run in runs[rules.keep_runs :] if run.last_active_at <= ended_before]
        needed = needs.runs_of_lines(self._series) | needs.named_by_monitors(self._store)
        unfinished = {
            run.id
            for run in old
            if run.state in ACTIVE_STATES or (run.resumable and not rules.include_unfinished)
        }
        waiting = {run.id: run for run in old if run.id not in needed and run.id not in unfinished}
        # A run may go once every run that was compared with it has gone.
        while ready := waiting.keys() - self._compared_with(runs):
            for run_id in sorted(ready):
                self._remove_run(waiting.pop(run_id))
        if unfinished:
            self._notes.append(f"Old runs kept since they can be resumed: {len(unfinished):,}.")
        if count := len(old) - len(unfinished) - len(self._removed):
            self._notes.append(
                f"Old runs kept for a baseline, a line, a monitor or another run: {count:,}."
            )

    def _compared_with(self, runs: Collection[RunRow]) -> set[str]:
        kept = (run for run in runs if run.id not in self._removed)
        return {run.baseline_run for run in kept if run.baseline_run != run.id}

    def _remove_run(self, run: RunRow) -> None:
        with self._transaction() as connection:
            # The row's lock waits for whoever is just resuming, promoting or pinning the run.
            is_unchanged = needs.read_runs(connection, run.id) == [run]
            if is_unchanged and run.id not in needs.baseline_runs(connection):
                self._removed.update(self._remove_unclaimed(connection, tables.runs.c.id, [run.id]))

    def _prune_checkpoints(self) -> None:
        uploads = UploadedCheckpoints(self._settings)
        in_use = needs.named_by_monitors(self._store) | needs.named_by_runs(
            [run for run in self._kept_runs() if run.resumable or self._is_recent(run)]
        )
        with self._store.database.reading() as connection:
            in_use |= claimed(connection, uploads.digests(), self._grace_start)
        before, removed = uploads.prune(
            self._unused_since, in_use, stalled_since=self._grace_start, dry_run=self._rules.dry_run
        )
        self._tally.found("uploaded checkpoints", *before)
        self._tally.removed("uploaded checkpoints", *removed)

    def _is_recent(self, run: RunRow) -> bool:
        return run.last_active_at > self._unused_since

    def _prune_datasets(self) -> None:
        needed = needs.named_by_monitors(self._store) | needs.named_by_runs(self._kept_runs())
        key = tables.datasets.c.id
        with self._store.database.reading() as connection:
            unused = set(connection.scalars(sa.select(key))) - needed
        for dataset in sorted(unused):
            with self._transaction() as connection:
                self._removed.update(self._remove_unclaimed(connection, key, [dataset]))

    def _prune_cache(self) -> None:
        if self._rules.unused_days is not None:
            self._remove_stale(tables.cache.c.key, tables.cache.c.used_at <= self._unused_since)

    def _prune_images(self) -> None:
        images = self._store.images
        self._tally.found("image files", *images.measure())
        with self._store.database.reading() as connection:
            unused = needs.unused_images(connection, self._removed, self._unused_since)
        for chunk in in_chunks(sorted(unused)):
            # The files go inside the transaction, or one that was sent again meanwhile could.
            with self._transaction() as connection:
                blobs = self._remove_unclaimed(connection, tables.images.c.blob, chunk)
                files = [path for path in map(images.path, blobs) if path.exists()]
                self._tally.removed("image files", len(files), size_on_disk(files))
                for file in () if self._rules.dry_run else files:
                    file.unlink()
        if not self._rules.dry_run:
            images.recount()

    def _remove_stale(self, key: sa.Column[Any], is_stale: sa.ColumnElement[bool]) -> None:
        page = sa.select(key).where(is_stale).order_by(key).limit(_ROWS_PER_STEP)
        after = ""
        while True:
            with self._store.database.reading() as connection:
                names = connection.scalars(page.where(key > after)).all()
            if not names:
                return
            chosen, after = (key.in_(names), is_stale), names[-1]
            with self._transaction() as connection:
                self._tally.removed(key.table.name, *measure(connection, key.table, *chosen))
                if not self._rules.dry_run:
                    # A row that is being written is no longer stale, and waiting for it could
                    # deadlock on PostgreSQL.
                    idle = sa.select(key).where(*chosen).with_for_update(skip_locked=True)
                    connection.execute(sa.delete(key.table).where(key.in_(idle)))

    def _remove_unclaimed(
        self, connection: sa.Connection, key: sa.Column[Any], names: Sequence[str]
    ) -> list[str]:
        free = sorted(set(names) - claimed(connection, names, self._grace_start))
        self._tally.removed_rows(connection, key, free)
        if not self._rules.dry_run:
            connection.execute(sa.delete(key.table).where(key.in_(free)))
        return free

    def _transaction(self) -> AbstractContextManager[sa.Connection]:
        database = self._store.database
        return database.reading() if self._rules.dry_run else Claims(database).removing()

    def _kept_runs(self) -> list[RunRow]:
        with self._store.database.reading() as connection:
            return [run for run in needs.read_runs(connection) if run.id not in self._removed]

    def _cutoff(self, days: float | None) -> float:
        """The time before which a thing is old enough. With no age given, nothing is."""
        if days is None:
            return -math.inf
        return min(self._now - days * SECONDS_PER_DAY, self._grace_start)
