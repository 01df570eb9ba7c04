"""Takes one run, or one gate, from its start to its end."""

import asyncio
import logging
from contextlib import suppress

from vlmgauge.core.errors import ServiceError, StorageError, VlmgaugeError
from vlmgauge.core.runs import Run, RunState
from vlmgauge.core.summary import Summary
from vlmgauge.core.verdicts import Comparison
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.runs.gate import GateAttempt
from vlmgauge_services.evaluator.runs.loading import prepare
from vlmgauge_services.evaluator.runs.progress import RunProgress
from vlmgauge_services.evaluator.store.leases import LeaseLostError
from vlmgauge_services.evaluator.sweep.plan import Plan
from vlmgauge_services.evaluator.sweep.steps import first_cause

logger = logging.getLogger(__name__)

_LONGEST_HEARTBEAT_SECONDS = 1.0


class Attempt:
    def __init__(
        self, context: Context, live: RunProgress, *, full_grid: bool, promote_as: str | None
    ) -> None:
        self._context = context
        self._live = live
        self._promote_as = promote_as
        self.held = [live]
        """The run and, for a gate against a checkpoint, the baseline's run."""
        self._gating = live.spec.gate and GateAttempt(context, live, self.held.append, full_grid)

    def view(self, live: RunProgress) -> Run:
        run = live.run
        activity = self._context.model.trouble or self._context.corruption.trouble
        if self._gating and live is self._live:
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
            for live in self.held:
                if not live.run.ended:
                    with suppress(LeaseLostError, StorageError):
                        await asyncio.to_thread(self._context.store.runs.release, live.lease)

    async def _work(self) -> None:
        context, live = self._context, self._live
        items = await asyncio.to_thread(context.store.datasets.items, live.spec.dataset)
        plan = await asyncio.to_thread(Plan, live.spec, items)
        await live.recall_stored_cells()
        comparison = None
        if self._gating:
            comparison = await self._gating.decide(plan)
        else:
            sweep = await prepare(context, live, plan)
            live.update(state="running", activity="Scoring")
            await sweep.compute(plan.visits())
        live.update(activity="Working out the figures")
        # The gate ends last, so that whoever sees it end finds its baseline's run whole.
        for baseline in self.held[1:]:
            summary = await baseline.summarize()
            await baseline.finish(_end_state(summary, comparison), summary)
        await self._finish(await live.summarize(), comparison)

    async def _finish(self, summary: Summary, comparison: Comparison | None) -> None:
        state, name = _end_state(summary, comparison), self._promote_as
        if comparison and comparison.incomplete:
            # Even if only the baseline lacks cells: there is no verdict until it is resumed.
            state = "incomplete"
        if name and (state != "succeeded" or (comparison and comparison.verdict != "pass")):
            refusal = f"Not promoted to {name!r}: the run did not pass on its full grid."
            summary = summary.model_copy(update={"warnings": (refusal, *summary.warnings)})
            name = None
        await self._live.finish(state, summary, comparison=comparison, promote_as=name)

    async def _keep_leases(self) -> None:
        pause = min(self._context.settings.lease_seconds / 3, _LONGEST_HEARTBEAT_SECONDS)
        while True:
            await asyncio.sleep(pause)
            for live in self.held:
                await live.save()

    async def _end_badly(self, errors: ExceptionGroup[Exception]) -> None:
        cause = first_cause(errors)
        if isinstance(cause, LeaseLostError):
            logger.info("Run %s was cancelled or taken over elsewhere.", cause)
            return
        if not isinstance(cause, VlmgaugeError):
            logger.error("Run %s met a bug.", self._live.run.id, exc_info=cause)
            cause = ServiceError(f"The evaluator failed: {type(cause).__name__}: {cause}")
        for live in reversed(self.held):
            if not live.run.ended:
                await live.fail(cause)


def _end_state(summary: Summary, comparison: Comparison | None) -> RunState:
    if summary.cells.complete:
        return "succeeded"
    stopped_early = comparison is not None and comparison.estimated and not summary.cells.failed
    return "stopped_early" if stopped_early else "incomplete"
