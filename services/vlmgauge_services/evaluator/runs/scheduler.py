"""Starts the runs of monitors when they are due, judges each, and records all that is no pass."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta

from vlmgauge.core.errors import StorageError, UnavailableError, VlmgaugeError
from vlmgauge.core.monitors import Monitor
from vlmgauge.core.runs import Run
from vlmgauge.core.verdicts import Policy
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.monitoring.findings import describe, finding_in
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.monitoring.webhook import deliver_findings
from vlmgauge_services.evaluator.runs.manager import RunManager
from vlmgauge_services.evaluator.runs.results import compare_runs
from vlmgauge_services.evaluator.store.findings import Finding
from vlmgauge_services.evaluator.store.monitors import StoredMonitor
from vlmgauge_services.evaluator.store.runs import StoredRun

logger = logging.getLogger(__name__)

_TICK_SECONDS = 1.0
# A monitor is overdue once it is late by its own interval, held within these two.
_LEAST_GRACE_SECONDS, _MOST_GRACE_SECONDS = 10.0, 900.0
_OWN_BASELINE = (
    "This run's line and grid had no baseline, so it was compared with itself and can show no "
    "drift. If it passed, it is now the baseline. Other items, prompts, judges or a new corruption "
    "engine start a new grid."
)


class Scheduler:
    def __init__(self, context: Context, manager: RunManager, index: SeriesIndex) -> None:
        self._settings = context.settings
        self._store = context.store
        self._manager = manager
        self._index = index
        self._hindrances: dict[str, str] = {}
        """By monitor, why its run could not start at the last tick."""

    async def run(self) -> None:
        findings, url = self._store.monitors.findings, self._settings.webhook_url
        # Apart, so that a slow webhook delays no run.
        await asyncio.gather(_repeat(self._tick), _repeat(lambda: deliver_findings(findings, url)))

    async def _tick(self) -> None:
        await asyncio.to_thread(self._store.monitors.follow_clock)
        for stored in await asyncio.to_thread(self._store.monitors.page):
            try:
                await self._tend(stored)
            except Exception:
                logger.exception("The monitor %s could not be tended.", stored.monitor.name)

    async def _tend(self, stored: StoredMonitor) -> None:
        late = time.time() - stored.due_at
        if stored.settled and late < 0:
            return
        last = await asyncio.to_thread(self._store.runs.find, stored.monitor.last_run)
        if last and not last.run.ended:
            await self._tell_if_overdue(
                stored, late, f"Its last run, {last.run.id}, has not ended."
            )
        elif not stored.settled:
            await asyncio.to_thread(self._settle, stored, last)
        else:
            cause = self._hindrances.pop(stored.monitor.name, "No evaluator was there to start it.")
            await self._tell_if_overdue(stored, late, cause)
            await self._start(stored)

    async def _tell_if_overdue(self, stored: StoredMonitor, late: float, cause: str) -> None:
        monitor = stored.monitor
        grace = min(max(monitor.interval_seconds, _LEAST_GRACE_SECONDS), _MOST_GRACE_SECONDS)
        if late > grace and "overdue" not in stored.standing:
            words = f"missed its turn by {timedelta(seconds=round(late))}. {cause}"
            finding = describe(monitor, "overdue", words)
            await asyncio.to_thread(self._store.monitors.note_overdue, stored, finding)

    async def _start(self, stored: StoredMonitor) -> None:
        monitor = stored.monitor
        # The same turn makes the same run, after a crash and in every evaluator of one store.
        turn = f"monitor {monitor.name} {stored.turn}"
        try:
            run = await self._manager.find_created(turn)
            run = run or await self._manager.create(monitor.spec, turn, resume=False)
        except (UnavailableError, StorageError) as error:
            # These pass, as when the evaluator is full, so the turn is kept for the next tick.
            self._hindrances[monitor.name] = str(error)
        except Exception as error:  # noqa: BLE001 - even a bug must be told
            finding = describe(monitor, "not_started", f"could not start a run. {_cause(error)}")
            await asyncio.to_thread(self._store.monitors.lose_turn, stored, finding)
        else:
            await asyncio.to_thread(self._store.monitors.start_turn, stored, run.id)

    def _settle(self, stored: StoredMonitor, last: StoredRun | None) -> None:
        whole_at = last.finished_at if last and last.run.state == "succeeded" else None
        self._store.monitors.settle(stored, self._find(stored.monitor, last), whole_at)

    def _find(self, monitor: Monitor, last: StoredRun | None) -> Finding | None:
        if last is None:
            words = f"had its run deleted before it was judged ({monitor.last_run})."
            return describe(monitor, "run_deleted", words)
        run = last.run
        if run.state == "succeeded" and not run.comparison:
            try:
                run = self._judge(monitor, last)
            except StorageError:
                raise  # The next tick tries again.
            except Exception as error:  # noqa: BLE001 - even a bug must be told
                self._store.runs.series.set_inconclusive(run.id)
                words = f"could not compare its run with the baseline ({run.id}). {_cause(error)}"
                return describe(monitor, "not_compared", words, run)
        return finding_in(monitor, run)

    def _judge(self, monitor: Monitor, last: StoredRun) -> Run:
        """Only the finished run tells which grid it is on, and so which baseline is its own."""
        series = self._index.of(run := last.run)
        # A run that is compared with itself is still held to the policy's floors.
        baseline = series.baseline.id if series and series.baseline else run.id
        policy = monitor.policy or Policy()
        comparison = compare_runs(self._store, baseline, run.id, policy, False, monitor.spec.seed)
        if baseline == run.id:
            warnings = (_OWN_BASELINE, *comparison.warnings)
            comparison = comparison.model_copy(update={"warnings": warnings})
        return self._store.runs.amend(last, baseline_run=baseline, comparison=comparison)


async def _repeat(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        try:
            await step()
        except StorageError as error:
            logger.warning("%s", error)
        except Exception:
            logger.exception("Tending the monitors failed.")


def _cause(error: Exception) -> str:
    if isinstance(error, VlmgaugeError):
        return str(error)
    logger.error("A monitor met a bug.", exc_info=error)
    return f"The evaluator failed: {type(error).__name__}: {error}"
