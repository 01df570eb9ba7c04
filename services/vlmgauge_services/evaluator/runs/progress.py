"""A run that this process holds: its progress in memory, and its writes to the store."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from vlmgauge.core.errors import PluginError, StorageError, VlmgaugeError
from vlmgauge.core.runs import Failure, Run, RunState
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.summary import CellCounts, Summary
from vlmgauge.metrics import RunningMetrics
from vlmgauge_services.evaluator.monitoring.gauges import CELLS
from vlmgauge_services.evaluator.runs.results import summary_of
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.evaluator.store.cells import Result
from vlmgauge_services.evaluator.store.leases import Lease, LeaseLostError
from vlmgauge_services.evaluator.sweep.quarantine import EvaluatorCrashError
from vlmgauge_services.evaluator.sweep.steps import Batcher

logger = logging.getLogger(__name__)

_REFRESH_SECONDS = 0.2
# The figures are worked out on the event loop, and may take a fiftieth of its time.
_PAUSE_PER_CPU_SECOND = 50
_LONGEST_PAUSE_SECONDS = 3.0


class RunProgress:
    def __init__(self, store: Store, lease: Lease, run: Run) -> None:
        assert run.spec is not None
        self.spec: RunSpec = run.spec
        self.lease = lease
        self.saved_end = False
        self._store = store
        self._run = run
        self._counts: dict[str, int] = run.summary.cells.model_dump()
        self._metrics = RunningMetrics(self.spec.seed)
        self._unshown = False
        self._next_refresh = 0.0
        self._pace_start: tuple[float, int] | None = None
        self._pending: list[Result] = []
        self._arrivals: Batcher[Result, Result] = Batcher()
        self._writing = asyncio.Lock()

    @property
    def run(self) -> Run:
        """The run now. However many watch, the figures are refreshed only now and then."""
        if self._unshown and time.monotonic() >= self._next_refresh:
            started = time.thread_time()
            cells = CellCounts(**self._counts)
            summary = Summary(metrics=self._metrics.snapshot(), cells=cells, task=self.spec.task)
            if known := self._run.provenance:
                summary = summary.with_agreement(known.judge_agreement)
            self.update(summary=summary, seconds_left=self._seconds_left())
            earned = _PAUSE_PER_CPU_SECOND * (time.thread_time() - started)
            pause = min(max(earned, _REFRESH_SECONDS), _LONGEST_PAUSE_SECONDS)
            self._unshown, self._next_refresh = False, time.monotonic() + pause
        return self._run

    def update(self, **fields: Any) -> None:
        self._run = self._run.model_copy(update=fields)

    @contextmanager
    def showing(self) -> Iterator[Callable[[str], None]]:
        """Gives a way to show other activity, until the block ends."""
        before = self._run.activity
        yield lambda activity: self.update(activity=activity)
        self.update(activity=before)

    async def recall_stored_cells(self) -> None:
        def recall() -> CellCounts:
            for cell in self._store.cells.stream(self.lease.run_id, light=True):
                self._metrics.add(cell)
            return self._store.cells.counts(self.lease.run_id, self._counts["planned"])

        self._counts = (await asyncio.to_thread(recall)).model_dump()
        self._unshown = True

    async def record(self, result: Result) -> None:
        await self._arrivals.join(result, self._write)

    async def _write(self, results: list[Result]) -> list[Result]:
        """Cells that arrive during a write go together in the next one."""
        self._pending += results
        async with self._writing:
            batch, self._pending = self._pending, []
            if batch:
                await asyncio.to_thread(self._store.cells.add, self.lease, batch)
        for cell, _, cached, _ in batch:
            self._metrics.add(cell)
            outcome = "failed" if cell.error else "cached" if cached else "computed"
            self._counts[outcome] += 1
            CELLS.labels(outcome).inc()
            if not cached and self._pace_start is None:
                self._pace_start = time.monotonic(), self._counts["computed"]
        self._unshown = True
        return results

    async def save(self) -> None:
        """Renew the lease, and store the progress for watchers in other processes."""
        async with self._writing:
            if not self._run.ended:
                await asyncio.to_thread(self._store.runs.save, self.lease, self.run)

    async def hold_baseline(self, run: Run) -> "RunProgress | None":
        """For a gate: take its own run of its baseline. Gives None if it is no longer that."""
        hold = partial(self._store.runs.hold_baseline, is_new=not self._run.baseline_run)
        # A save in between would store the gate without its baseline again.
        async with self._writing:
            lease = await asyncio.to_thread(hold, self.lease, run)
            self.update(baseline_run=run.id)
        return RunProgress(self._store, lease, run) if lease else None

    async def summarize(self) -> Summary:
        """All the figures, from what is stored and nothing else."""
        return await asyncio.to_thread(summary_of, self._store, self._run)

    async def finish(
        self, state: RunState, summary: Summary, *, promote_as: str | None = None, **fields: Any
    ) -> None:
        ended = self._ended(state, summary=summary, **fields)
        async with self._writing:
            ended = await asyncio.to_thread(self._store.runs.finish, self.lease, ended, promote_as)
            self._run, self._unshown, self.saved_end = ended, False, True
        logger.info("Run %s ended: %s.", ended.id, state)

    async def fail(self, error: VlmgaugeError) -> None:
        """End the run. If even that cannot be stored, watchers still learn why from memory."""
        logger.warning("Run %s failed: %s", self._run.id, error)
        summary = self.run.summary
        # Working out the figures may be the very thing that kills the evaluator.
        if not isinstance(error, EvaluatorCrashError):
            with suppress(StorageError, PluginError):
                summary = await self.summarize()
        failure = Failure(kind=type(error).__name__, message=str(error))
        async with self._writing:
            ended = self._ended("failed", summary=summary, failure=failure)
            try:
                await self._save_end(ended)
            finally:
                self._run, self._unshown = ended, False

    async def retry_saving_end(self) -> None:
        await self._save_end(self._run)

    async def _save_end(self, ended: Run) -> None:
        with suppress(StorageError):
            with suppress(LeaseLostError):
                await asyncio.to_thread(self._store.runs.finish, self.lease, ended)
            self.saved_end = True

    def _ended(self, state: RunState, **fields: Any) -> Run:
        ending = {"activity": "", "seconds_left": None, "finished_at": datetime.now(UTC)}
        return self._run.model_copy(update={"state": state, **ending, **fields})

    def _seconds_left(self) -> float | None:
        if self._pace_start is None:
            return None
        # Cached cells take no time, so the pace is that of the computed ones.
        started_at, computed_then = self._pace_start
        if (computed := self._counts["computed"] - computed_then) < 1:
            return None
        counts = CellCounts(**self._counts)
        return (counts.planned - counts.done) * (time.monotonic() - started_at) / computed
