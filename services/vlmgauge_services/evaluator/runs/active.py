"""The runs that this process is working on."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

from vlmgauge.core.errors import BusyError, StorageError
from vlmgauge.core.runs import Run
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.runs.attempt import Attempt
from vlmgauge_services.evaluator.runs.progress import RunProgress
from vlmgauge_services.evaluator.store.leases import Lease
from vlmgauge_services.evaluator.store.run_rows import StoredRun
from vlmgauge_services.evaluator.store.runs import reopen
from vlmgauge_services.hosting.logs import working_on

logger = logging.getLogger(__name__)

_WATCH_SECONDS = 0.2
_WATCH_HEARTBEAT_SECONDS = 1.5
_ADOPTION_SECONDS = 2.0


class ActiveRuns:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._executions: dict[Attempt, asyncio.Task[None]] = {}
        self._starting = 0
        self._housekeeping = asyncio.create_task(self._keep_house())

    @property
    def active_runs(self) -> int:
        return sum(not one.held[0].run.ended for one in list(self._executions))

    @contextmanager
    def room(self) -> Iterator[None]:
        """Holds a place for a run that is about to start, or raises `BusyError`."""
        if not self._has_room():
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
        live = RunProgress(self._store, lease, reopen(stored.run))
        execution = Attempt(
            self._context, live, full_grid=stored.full_grid, promote_as=stored.promote_as
        )
        with working_on(live.run.id):
            task = self._executions[execution] = asyncio.create_task(execution.run())
            logger.info("Run %s started: %s.", live.run.id, live.spec.model)
        task.add_done_callback(lambda _: self._forget(execution))
        return live.run

    async def stop(self, run_id: str) -> None:
        """Stop work on a run, if it is being done here."""
        await self._cancel(
            [task for one, task in self._executions.items() if one.held[0].run.id == run_id]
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
        for execution in reversed(self._executions):
            for live in execution.held:
                if live.lease.run_id == run_id and not live.saved_end:
                    return execution.view(live)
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
        for execution, task in list(self._executions.items()):
            if task.done():
                for live in execution.held:
                    if live.run.ended and not live.saved_end:
                        await live.retry_saving_end()
                self._forget(execution)

    async def close(self) -> None:
        """Leaves unfinished runs free for the next process to take."""
        await self._cancel([self._housekeeping, *self._executions.values()])

    def _has_room(self) -> bool:
        return self.active_runs + self._starting < self._context.settings.max_active_runs

    def _forget(self, execution: Attempt) -> None:
        if all(live.saved_end or not live.run.ended for live in execution.held):
            self._executions.pop(execution, None)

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
        for stored in await asyncio.to_thread(self._store.runs.abandoned_here):
            if self.find(stored.run.id) or not self._has_room():
                continue
            if lease := await asyncio.to_thread(self._store.runs.take, stored):
                self.start(stored, lease)

    @staticmethod
    async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
