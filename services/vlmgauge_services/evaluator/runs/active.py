"""The runs that this process is working on, each taken from its start to its end."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from vlmgauge.core.errors import BusyError, ServiceError, StorageError, VlmgaugeError
from vlmgauge.core.runs import Run, RunState
from vlmgauge.core.summary import Summary
from vlmgauge.core.verdicts import Comparison
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.runs.gate import GateAttempt
from vlmgauge_services.evaluator.runs.loading import prepare
from vlmgauge_services.evaluator.runs.progress import RunProgress
from vlmgauge_services.evaluator.store.leases import Lease, LeaseLostError
from vlmgauge_services.evaluator.store.runs import StoredRun, reopen
from vlmgauge_services.evaluator.sweep.plan import Plan
from vlmgauge_services.evaluator.sweep.quarantine import Quarantine
from vlmgauge_services.evaluator.sweep.steps import first_cause
from vlmgauge_services.hosting.logs import working_on

logger = logging.getLogger(__name__)

_LONGEST_HEARTBEAT_SECONDS = 1.0


class Attempt:
    def __init__(self, context: Context, progress: RunProgress, stored: StoredRun) -> None:
        """`stored` is the run as it was before this attempt took it."""
        self._context = context
        self._progress = progress
        self._stored = stored
        self._quarantine = Quarantine(context)
        self.held = [progress]
        """The run and, for a gate against a checkpoint, the baseline's run."""
        self._gating = progress.spec.gate and GateAttempt(
            context, progress, self.held.append, stored.full_grid, self._quarantine
        )

    def view(self, progress: RunProgress) -> Run:
        run = progress.run
        activity = self._context.model.trouble or self._context.corruption.trouble
        if self._gating and progress is self._progress:
            activity = activity or self._gating.activity()
        return run if run.ended or not activity else run.model_copy(update={"activity": activity})

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                heartbeat = tasks.create_task(self._keep_leases())
                await self._work()
                heartbeat.cancel()
        except ExceptionGroup as errors:
            await self._end_badly(errors)
        finally:
            for progress in self.held:
                if not progress.run.ended:
                    with suppress(LeaseLostError, StorageError):
                        await asyncio.to_thread(self._context.store.runs.release, progress.lease)

    async def _work(self) -> None:
        context, progress, quarantine = self._context, self._progress, self._quarantine
        await quarantine.open(self._stored, progress.lease)
        async with quarantine.stage("reading its dataset and its stored cells"):
            items = await asyncio.to_thread(context.store.datasets.items, progress.spec.dataset)
            plan = await asyncio.to_thread(Plan, progress.spec, items)
            await progress.recall_stored_cells()
        comparison = None
        if self._gating:
            comparison = await self._gating.decide(plan)
        else:
            async with quarantine.stage("preparing"):
                sweep = await prepare(context, progress, plan, quarantine)
            progress.update(state="running", activity="Scoring")
            await sweep.compute(plan.visits())
        progress.update(activity="Working out the figures")
        async with quarantine.stage("working out its figures"):
            # The gate ends last, so that whoever sees it end finds its baseline's run whole.
            for baseline in self.held[1:]:
                summary = await baseline.summarize()
                await baseline.finish(_end_state(summary, comparison), summary)
            summary = await progress.summarize()
        await self._finish(summary, comparison)

    async def _finish(self, summary: Summary, comparison: Comparison | None) -> None:
        state, name = _end_state(summary, comparison), self._stored.promote_as
        if comparison and comparison.incomplete:
            # Even if only the baseline lacks cells: there is no verdict until it is resumed.
            state = "incomplete"
        if name and (state != "succeeded" or (comparison and comparison.verdict != "pass")):
            refusal = f"Not promoted to {name!r}: the run did not pass on its full grid."
            summary = summary.model_copy(update={"warnings": (refusal, *summary.warnings)})
            name = None
        await self._progress.finish(state, summary, comparison=comparison, promote_as=name)

    async def _keep_leases(self) -> None:
        pause = min(self._context.settings.lease_seconds / 3, _LONGEST_HEARTBEAT_SECONDS)
        while True:
            await asyncio.sleep(pause)
            for progress in self.held:
                await progress.save()

    async def _end_badly(self, errors: ExceptionGroup[Exception]) -> None:
        cause = first_cause(errors)
        if isinstance(cause, LeaseLostError):
            logger.info("Run %s was cancelled or taken over elsewhere.", cause)
            return
        if not isinstance(cause, VlmgaugeError):
            logger.error("Run %s met a bug.", self._progress.run.id, exc_info=cause)
            cause = ServiceError(f"The evaluator failed: {type(cause).__name__}: {cause}")
        for progress in reversed(self.held):
            if not progress.run.ended:
                await progress.fail(cause)


def _end_state(summary: Summary, comparison: Comparison | None) -> RunState:
    if summary.cells.complete:
        return "succeeded"
    stopped_early = comparison is not None and comparison.estimated and not summary.cells.failed
    return "stopped_early" if stopped_early else "incomplete"


_WATCH_SECONDS = 0.2
_WATCH_HEARTBEAT_SECONDS = 1.5
_ADOPTION_SECONDS = 2.0


class ActiveRuns:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._attempts: dict[Attempt, asyncio.Task[None]] = {}
        self._starting = 0
        self._awaiting_adoption = 0
        self._housekeeping = asyncio.create_task(self._keep_house())

    @property
    def active_runs(self) -> int:
        return sum(not one.held[0].run.ended for one in list(self._attempts))

    @contextmanager
    def room(self) -> Iterator[None]:
        """Holds a place for a run that is about to start, or raises `BusyError`."""
        # Interrupted runs come first, or callers who keep asking would take every place that frees.
        if self._free_places() <= self._awaiting_adoption:
            raise BusyError(
                f"The evaluator is working on {self._context.settings.max_active_runs} runs, "
                "which is VLMGAUGE_MAX_ACTIVE_RUNS. Try again when one has ended."
            )
        self._starting += 1
        try:
            yield
        finally:
            self._starting -= 1

    def start(self, stored: StoredRun, lease: Lease) -> Run:
        progress = RunProgress(self._store, lease, reopen(stored.run))
        attempt = Attempt(self._context, progress, stored)
        with working_on(progress.run.id):
            task = self._attempts[attempt] = asyncio.create_task(attempt.run())
            logger.info("Run %s started: %s.", progress.run.id, progress.spec.model)
        task.add_done_callback(lambda _: self._forget(attempt))
        return progress.run

    async def stop(self, run_id: str) -> None:
        """Stop work on a run, if it is being done here."""
        await self._cancel(
            [task for one, task in self._attempts.items() if one.held[0].run.id == run_id]
        )

    async def get(self, reference: str) -> Run:
        if run := self.find(reference):
            return run
        run = (await asyncio.to_thread(self._store.runs.get, reference)).run
        if run.state not in ("interrupted", "cancelled"):
            return run
        # Such a run was stopped between two saves of its progress, so its counts can lag.
        cells = await asyncio.to_thread(self._store.cells.counts, run.id, run.summary.cells.planned)
        return run.model_copy(update={"summary": run.summary.model_copy(update={"cells": cells})})

    def find(self, run_id: str) -> Run | None:
        """A run, if this process knows more of it than the store does."""
        for attempt in reversed(self._attempts):
            for progress in attempt.held:
                if progress.lease.run_id == run_id and not progress.saved_end:
                    return attempt.view(progress)
        return None

    async def watch(self, reference: str) -> AsyncIterator[Run]:
        """Each watcher reads the run for itself, so a slow one holds up no one."""
        run = await self.get(reference)
        clock = asyncio.get_running_loop().time
        while True:
            yield run
            if run.ended:
                return
            sent, sent_at = run, clock()
            while run == sent and clock() - sent_at < _WATCH_HEARTBEAT_SECONDS:
                await asyncio.sleep(_WATCH_SECONDS)
                run = await self.get(run.id)

    async def save_ends(self) -> None:
        """Store the failures that could not be stored when they happened, as on a full disk."""
        for attempt, task in list(self._attempts.items()):
            if task.done():
                for progress in attempt.held:
                    if progress.run.ended and not progress.saved_end:
                        await progress.retry_saving_end()
                self._forget(attempt)

    async def close(self) -> None:
        """Leaves unfinished runs free for the next process to take."""
        await self._cancel([self._housekeeping, *self._attempts.values()])

    def _free_places(self) -> int:
        return self._context.settings.max_active_runs - self.active_runs - self._starting

    def _forget(self, attempt: Attempt) -> None:
        if all(progress.saved_end or not progress.run.ended for progress in attempt.held):
            self._attempts.pop(attempt, None)

    async def _keep_house(self) -> None:
        while True:
            try:
                await self.save_ends()
                await self._adopt()
            except StorageError as error:
                logger.warning("%s", error)
            except Exception:
                logger.exception("Looking for unfinished runs failed.")
            await asyncio.sleep(_ADOPTION_SECONDS)

    async def _adopt(self) -> None:
        found = await asyncio.to_thread(self._store.runs.abandoned_here)
        waiting = [stored for stored in found if not self.find(stored.run.id)]
        self._awaiting_adoption = len(waiting)
        for stored in waiting:
            if self._free_places() < 1:
                return
            if lease := await asyncio.to_thread(self._store.runs.take, stored):
                self.start(stored, lease)
            self._awaiting_adoption -= 1

    @staticmethod
    async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
