"""Computes persuasion cells, with a bounded number in flight."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any

from vlmgauge.core.cells import Cell
from vlmgauge.core.items import Item
from vlmgauge.core.persuasion import DIRECT
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.runs.progress import RunProgress
from vlmgauge_services.evaluator.store.cells import Result
from vlmgauge_services.evaluator.sweep.images import slots_for
from vlmgauge_services.evaluator.sweep.plan import Plan, Visit
from vlmgauge_services.evaluator.sweep.resolved import ResolvedRun
from vlmgauge_services.evaluator.tasks.answers import Respondent
from vlmgauge_services.evaluator.tasks.examination import Examination
from vlmgauge_services.evaluator.tasks.instruments import Instruments
from vlmgauge_services.evaluator.tasks.showing import Showing
from vlmgauge_services.evaluator.tasks.steps import Steps

# A CPU writes one rationale at a time. With more in flight, every cell would end near the end.
_RATIONALES_ON_A_CPU = 2


class PersuasionSweep:
    def __init__(
        self,
        context: Context,
        live: RunProgress,
        plan: Plan,
        setup: ResolvedRun,
        instruments: Instruments | None,
    ) -> None:
        self._context = context
        self._live = live
        self._plan = plan
        self._setup = setup
        self._instruments = instruments
        self._respondent = Respondent(context.model, setup)
        self._room = context.settings.cells_in_flight
        if setup.model.device == "cpu" and plan.modes != (DIRECT,):
            self._room = min(self._room, _RATIONALES_ON_A_CPU)
        self._slots = asyncio.Semaphore(self._room)

    async def compute(self, visits: Iterable[Visit]) -> None:
        """Store every cell of the visits that the run does not have yet."""
        async with asyncio.TaskGroup() as running:
            for visit in visits:
                for item, blanks in await asyncio.to_thread(self._missing, visit):
                    slots = min(slots_for(item.images, self._setup.spec.max_side), self._room)
                    for _ in range(slots):
                        await self._slots.acquire()
                    running.create_task(self._examine(item, blanks, slots))

    def _missing(self, visit: Visit) -> list[tuple[Item, list[Cell]]]:
        """For each item and condition, the modes that are not stored."""
        groups = [
            (item, self._plan.blank_cells(item, condition))
            for condition in visit.conditions
            for item in visit.items
        ]
        keys = [blank.key for _, blanks in groups for blank in blanks]
        found = self._context.store.cells.find(self._live.lease.run_id, keys, light=True)
        stored = {cell.key for cell in found}
        return [
            (item, missing)
            for item, blanks in groups
            if (missing := [blank for blank in blanks if blank.key not in stored])
        ]

    async def _examine(self, item: Item, blanks: Sequence[Cell], slots: int) -> None:
        """One mode after another, since they share the pixels and some of their steps."""
        showing = Showing(self._context, self._setup, item.images[0], blanks[0].condition)
        shared: dict[str, Any] = {}
        for blank in blanks:
            steps = Steps(self._context.store.cache, shared, no_cache=self._setup.spec.no_cache)
            examination = Examination(self._respondent, steps, showing, item, blank)
            cell = await examination.cell(self._instruments)
            await self._live.record(
                [Result(cell, steps.reused, not steps.computed, steps.provisional)]
            )
        for _ in range(slots):
            self._slots.release()
