"""A gate: the candidate and its baseline on the same cells, and the verdict on the two."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TypeVar

from vlmgauge.comparison import SequentialGate, check_comparable, compare
from vlmgauge.comparison.grounds import with_grounds
from vlmgauge.comparison.paired import SIDES
from vlmgauge.core.errors import StateError
from vlmgauge.core.runs import Run
from vlmgauge.core.summary import CellCounts, Summary
from vlmgauge.core.verdicts import Comparison
from vlmgauge.predictions import Predictions
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.runs.loading import prepare
from vlmgauge_services.evaluator.runs.progress import RunProgress
from vlmgauge_services.evaluator.runs.results import predictions_of
from vlmgauge_services.evaluator.runs.sides import (
    blaming_baseline,
    check_checkpoint,
    check_grid,
    checked_baseline,
)
from vlmgauge_services.evaluator.store.runs import new_run, reopen
from vlmgauge_services.evaluator.sweep.plan import Plan, Visit
from vlmgauge_services.evaluator.sweep.quarantine import Quarantine
from vlmgauge_services.evaluator.sweep.sweep import Sweep

T = TypeVar("T")

_SCORING = "Scoring"


class GateAttempt:
    def __init__(
        self,
        context: Context,
        progress: RunProgress,
        hold: Callable[[RunProgress], None],
        full_grid: bool,
        quarantine: Quarantine,
    ) -> None:
        assert progress.spec.gate is not None
        self._context = context
        self._store = context.store
        self._progress = progress
        self._gate = progress.spec.gate
        self._hold = hold
        self._quarantine = quarantine
        self._comparisons = 0
        self._early_stop = self._gate.early_stop and not full_grid
        self._busy = progress
        self._together = False

    def activity(self) -> str | None:
        """What the gate is doing, while that is work on its baseline."""
        run = self._busy.run
        # Where both sides are scored together, the gate's own progress tells of both.
        if self._busy is self._progress or (self._together and run.activity == _SCORING):
            return None
        cells = run.summary.cells
        progress = f" ({cells.done:,} of {cells.planned:,} cells)" if cells.done else ""
        return f"Baseline: {run.activity}{progress}"

    async def decide(self, plan: Plan) -> Comparison:
        async with self._quarantine.stage("preparing"):
            sweeps, baseline_run = await self._prepare_sides(plan)
        # With no provenance, only pairing every cell shows that the two were asked the same.
        if self._early_stop and baseline_run.provenance:
            return await self._sample(plan, sweeps, baseline_run.id)
        await self._compute(sweeps, plan.visits)
        return await self._comparing(partial(self._compare, baseline_run, self._progress.run))

    async def _prepare_sides(self, plan: Plan) -> tuple[dict[RunProgress, Sweep], Run]:
        earlier = self._progress.run.provenance
        await check_checkpoint(self._context, self._progress.spec, self._progress.showing, earlier)
        baseline = await self._open_baseline(plan)
        if isinstance(baseline, Run) and not baseline.provenance:
            await asyncio.to_thread(check_grid, self._store, baseline, plan)
        sides = (
            [baseline, self._progress] if isinstance(baseline, RunProgress) else [self._progress]
        )
        sweeps = {side: await self._prepare(side, plan) for side in sides}
        baseline_run = baseline.run if isinstance(baseline, RunProgress) else baseline
        if baseline_run.provenance and self._progress.run.provenance:
            check_comparable(baseline_run.provenance, self._progress.run.provenance)
        for side in sides:
            side.update(state="running", activity=_SCORING)
        return sweeps, baseline_run

    async def _comparing(self, step: Callable[[], T]) -> T:
        """Each step is a stage of its own, so that one which passes does not clear a later one."""
        self._comparisons += 1
        async with self._quarantine.stage(f"comparing its two sides (step {self._comparisons})"):
            return await asyncio.to_thread(step)

    async def _compute(
        self, sweeps: dict[RunProgress, Sweep], visits: Callable[[], Iterable[Visit]]
    ) -> None:
        first, *others = sweeps.values()
        self._together = any(map(first.shares_weights_with, others))
        if self._together:
            self._busy = next(iter(sweeps))
            await first.compute(visits(), *others)
            self._busy = self._progress
            return
        # Two checkpoints that do not fit in memory together would evict each other at every visit.
        for side, sweep in sweeps.items():
            self._busy = side
            await sweep.compute(visits())

    async def _prepare(self, side: RunProgress, plan: Plan) -> Sweep:
        self._busy = side
        with nullcontext() if side is self._progress else blaming_baseline(self._gate.baseline):
            return await prepare(self._context, side, plan, self._quarantine)

    async def _open_baseline(self, plan: Plan) -> Run | RunProgress:
        """The baseline as a whole run, or as one that this gate has to compute."""
        spec, tried_before = self._progress.spec, False
        if reference := self._progress.run.baseline_run:
            stored = await asyncio.to_thread(self._store.runs.get, reference)
            if stored.run.state == "succeeded":
                return stored.run
            run, tried_before = reopen(stored.run), stored.finished_at is not None
        else:
            run = new_run(
                state="preparing",
                spec=await checked_baseline(self._context, spec, self._progress.showing),
                summary=Summary(cells=CellCounts(planned=plan.cell_count), task=spec.task),
            )
        if (baseline := await self._progress.hold_baseline(run)) is None:
            raise StateError(f"The baseline, run {run.id}, is not whole. Let it finish first.")
        self._hold(baseline)
        if tried_before:
            await asyncio.to_thread(self._store.cells.start_attempt, baseline.lease)
        await baseline.recall_stored_cells()
        return baseline

    async def _sample(
        self, plan: Plan, sweeps: dict[RunProgress, Sweep], baseline_id: str
    ) -> Comparison:
        items = {item.id: item for item in plan.items}
        provenance = self._progress.run.provenance
        assert provenance is not None
        grid = plan.grid_items(), plan.conditions
        policy, seed = self._gate.policy, self._progress.spec.seed
        sampler = await self._comparing(
            lambda: SequentialGate(*grid, policy, seed, judges=provenance.judges)
        )
        # The batches are the same on every attempt, so a resumed gate replays its stored cells.
        while batch := await self._comparing(sampler.next_batch):
            visits = [Visit([items[item]], [condition]) for item, condition in batch]
            await self._compute(sweeps, visits.copy)
            await self._comparing(partial(self._observe, sampler, plan, visits, baseline_id))
        comparison = await self._comparing(sampler.comparison)
        baseline = await asyncio.to_thread(self._store.runs.get, baseline_id)
        sides = Predictions((), baseline.run.provenance), Predictions((), provenance)
        return with_grounds(comparison, dict(zip(SIDES, sides, strict=True)))

    def _observe(
        self, sampler: SequentialGate, plan: Plan, visits: Sequence[Visit], baseline_id: str
    ) -> None:
        keys = [
            empty.key
            for (item,), (condition,) in visits
            for rotation in range(len(item.orders))
            for empty in plan.empty_cells(item, rotation, condition)
        ]
        find = partial(self._store.cells.find, light=True)
        sampler.observe(find(baseline_id, keys), find(self._progress.lease.run_id, keys))

    def _compare(self, baseline: Run, candidate: Run) -> Comparison:
        return compare(
            predictions_of(self._store, baseline, light=True),
            predictions_of(self._store, candidate, light=True),
            self._gate.policy,
            seed=self._progress.spec.seed,
        )
