"""A gate: the candidate and its baseline on the same cells, and the verdict on the two."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from vlmgauge.comparison import GridItem, SequentialGate, check_comparable, compare
from vlmgauge.comparison.paired import SIDES
from vlmgauge.comparison.pairing import attributed
from vlmgauge.core.errors import ModelError, StateError
from vlmgauge.core.records import is_endpoint
from vlmgauge.core.runs import Run
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.summary import CellCounts, Summary
from vlmgauge.core.verdicts import Comparison
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.runs.loading import prepare
from vlmgauge_services.evaluator.runs.progress import RunProgress
from vlmgauge_services.evaluator.runs.results import predictions_of
from vlmgauge_services.evaluator.store.runs import new_run, reopen
from vlmgauge_services.evaluator.sweep.plan import Plan, Visit
from vlmgauge_services.evaluator.sweep.sweep import Sweep


def baseline_spec(spec: RunSpec) -> RunSpec:
    """The run of a baseline checkpoint: all as for the candidate, but for the checkpoint."""
    assert spec.gate is not None
    prefix = spec.gate.baseline_answer_prefix
    # A model at an endpoint runs as it was deployed.
    deployed = is_endpoint(spec.gate.baseline)
    return spec.model_copy(
        update={
            "dtype": "" if deployed else spec.dtype,
            "backend": "" if deployed else spec.backend,
            "model": spec.gate.baseline,
            "revision": spec.gate.baseline_revision,
            # The adapter is part of the candidate, and a baseline with it would be the same model.
            "adapter": "",
            "answer_prefix": spec.answer_prefix if prefix is None else prefix,
            # Its figures are not the latest of the candidate's line.
            "line": "",
            "gate": None,
        }
    )


class GateAttempt:
    def __init__(
        self,
        context: Context,
        progress: RunProgress,
        hold: Callable[[RunProgress], None],
        full_grid: bool,
    ) -> None:
        assert progress.spec.gate is not None
        self._context = context
        self._store = context.store
        self._progress = progress
        self._gate = progress.spec.gate
        self._hold = hold
        self._early_stop = self._gate.early_stop and not full_grid
        self._busy = progress

    def activity(self) -> str | None:
        """What the gate is doing, while that is work on its baseline."""
        if self._busy is self._progress:
            return None
        run = self._busy.run
        cells = run.summary.cells
        progress = f" ({cells.done:,} of {cells.planned:,} cells)" if cells.done else ""
        return f"Baseline: {run.activity}{progress}"

    async def decide(self, plan: Plan) -> Comparison:
        baseline = await self._open_baseline(plan)
        sides = (
            [baseline, self._progress] if isinstance(baseline, RunProgress) else [self._progress]
        )
        sweeps = {side: await self._prepare(side, plan) for side in sides}
        baseline_run = baseline.run if isinstance(baseline, RunProgress) else baseline
        if baseline_run.provenance and self._progress.run.provenance:
            check_comparable(baseline_run.provenance, self._progress.run.provenance)
        for side in sides:
            side.update(state="running", activity="Scoring")

        # A baseline with no provenance can be checked against the grid only by its cells, which
        # takes all of the candidate's.
        if self._early_stop and baseline_run.provenance:
            return await self._sample(plan, sweeps, baseline_run.id)
        await self._compute(sweeps, plan.visits)
        return await asyncio.to_thread(self._compare, baseline_run, self._progress.run)

    async def _compute(
        self, sweeps: dict[RunProgress, Sweep], visits: Callable[[], Iterable[Visit]]
    ) -> None:
        for side, sweep in sweeps.items():
            self._busy = side
            await sweep.compute(visits())

    async def _prepare(self, side: RunProgress, plan: Plan) -> Sweep:
        self._busy = side
        try:
            return await prepare(self._context, side, plan)
        except ModelError as error:
            if side is self._progress:
                raise
            raise ModelError(
                f"The baseline {self._gate.baseline!r} names no file, baseline or run, so it was "
                f"taken as a checkpoint. {error}"
            ) from None

    async def _open_baseline(self, plan: Plan) -> Run | RunProgress:
        """The baseline as a whole run, or as one that this gate has to compute."""
        runs, gate_run = self._store.runs, self._progress.run
        if gate_run.baseline_run:
            stored = await asyncio.to_thread(runs.get, gate_run.baseline_run)
            if stored.run.state == "succeeded":
                return stored.run
            free = stored.gate_run == gate_run.id and (stored.abandoned or stored.run.ended)
            lease = await asyncio.to_thread(runs.take, stored) if free else None
            run = reopen(stored.run)
            if lease and not stored.abandoned:
                await asyncio.to_thread(self._store.cells.start_attempt, lease)
        else:
            summary = Summary(
                cells=CellCounts(planned=plan.cell_count), task=self._progress.spec.task
            )
            run = new_run(
                state="preparing", spec=baseline_spec(self._progress.spec), summary=summary
            )
            lease = await asyncio.to_thread(runs.create, run, gate_run=gate_run.id)
        if lease is None:
            raise StateError(f"The baseline, run {run.id}, is not whole. Let it finish first.")
        baseline = RunProgress(self._store, lease, run)
        self._hold(baseline)
        self._progress.update(baseline_run=run.id)
        await self._progress.save()
        await baseline.recall_stored_cells()
        return baseline

    async def _sample(
        self, plan: Plan, sweeps: dict[RunProgress, Sweep], baseline_id: str
    ) -> Comparison:
        items = {item.id: item for item in plan.items}
        grid = [
            GridItem(
                id=item.id,
                rotations=plan.views(item),
                weight=item.weight,
                category=item.category,
                cluster=plan.clusters[item.id],
            )
            for item in plan.items
        ]
        provenance = self._progress.run.provenance
        assert provenance is not None
        sampler = await asyncio.to_thread(
            SequentialGate,
            grid,
            plan.conditions,
            self._gate.policy,
            self._progress.spec.seed,
            judges=provenance.judges,
        )
        # The batches are the same on every attempt, so a resumed gate replays its stored cells.
        while batch := await asyncio.to_thread(sampler.next_batch):
            visits = [Visit([items[item]], [condition]) for item, condition in batch]
            await self._compute(sweeps, visits.copy)
            await asyncio.to_thread(self._observe, sampler, plan, visits, baseline_id)
        comparison = await asyncio.to_thread(sampler.comparison)
        baseline = await asyncio.to_thread(self._store.runs.get, baseline_id)
        sides = zip(SIDES, (baseline.run.provenance, provenance), strict=True)
        notices = attributed({name: side.notices for name, side in sides if side})
        return comparison.model_copy(update={"warnings": (*notices, *comparison.warnings)})

    def _observe(
        self, sampler: SequentialGate, plan: Plan, visits: Sequence[Visit], baseline_id: str
    ) -> None:
        keys = [
            blank.key
            for (item,), (condition,) in visits
            for rotation in range(len(item.orders))
            for blank in plan.blank_cells(item, rotation, condition)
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
