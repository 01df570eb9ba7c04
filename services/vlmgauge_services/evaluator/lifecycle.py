"""What callers can do to runs: create, cancel, resume, promote and delete them."""

import asyncio
from dataclasses import replace
from typing import Any

from vlmgauge.comparison import check_policy
from vlmgauge.errors import InputError, ModelError, StateError
from vlmgauge.runs import Run, RunSpec, check_baseline_name
from vlmgauge.summary import CellCounts, Summary
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.live_run import LiveRun
from vlmgauge_services.evaluator.plan import Plan
from vlmgauge_services.evaluator.preparation import checkpoint_of
from vlmgauge_services.evaluator.runner import Runner
from vlmgauge_services.evaluator.store.run_rows import StoredRun
from vlmgauge_services.evaluator.store.runs import new_run, reopen

# Failures that say nothing against the run itself.
_PASSING_FAULTS = ("StorageError", "UnavailableError")


class Lifecycle:
    def __init__(self, context: Context, runner: Runner) -> None:
        self._context = context
        self._store = context.store
        self._runner = runner

    async def create(self, spec: RunSpec, request_id: str, resume: bool) -> Run:
        request_id = request_id and f"create {request_id}"
        if earlier := await self._earlier_request(spec, request_id):
            return earlier
        run = await asyncio.to_thread(self._new_run, spec)
        if resume and (continued := await self._continue_like(run, request_id)):
            return continued
        if lease := await asyncio.to_thread(self._store.runs.create, run, request_id=request_id):
            return self._runner.start(StoredRun(run), lease)
        # The same request arrived twice at once, and the other one won.
        return await self.create(spec, request_id.removeprefix("create "), resume=False)

    async def cancel(self, run_id: str) -> Run:
        stored = await self._read(run_id)
        if stored.gate_run and not stored.run.ended:
            raise StateError(f"Run {run_id} is the baseline of {stored.gate_run}. Cancel that one.")
        await self._end_as_cancelled(stored.run.id)
        return await self._runner.get(stored.run.id)

    async def resume(self, run_id: str) -> Run:
        stored = await self._read(run_id)
        run = stored.run
        if run.state == "succeeded" or not run.ended:
            return await self._runner.get(run.id)
        if run.spec is None:
            raise StateError(f"Run {run.id} was imported, so it cannot be continued here.")
        full_grid = stored.full_grid or run.state == "stopped_early"
        return await self._go_on(stored, full_grid=full_grid) or await self.resume(run.id)

    async def promote(self, run_id: str, name: str) -> Run:
        check_baseline_name(name)
        stored = await self._read(run_id)
        run = stored.run
        if run.state not in ("succeeded", "stopped_early"):
            raise StateError(f"Run {run.id} is {run.state}, so it cannot be a baseline.")
        if run.comparison and run.comparison.verdict != "pass":
            raise StateError(
                f"The verdict on run {run.id} was {run.comparison.verdict!r}, so it cannot be "
                "promoted. To accept it all the same, repeat it with `run`, which takes its cells "
                "from the cache, and promote that."
            )
        if run.state == "succeeded":
            await asyncio.to_thread(self._store.baselines.set, name, run.id)
            return run
        completing = await self._go_on(stored, full_grid=True, promote_as=name)
        return completing or await self.promote(run.id, name)

    async def delete(self, run_id: str) -> None:
        await asyncio.to_thread(self._store.runs.delete, await self._read(run_id))

    async def _read(self, run_id: str) -> StoredRun:
        await self._runner.save_ends()
        return await asyncio.to_thread(self._store.runs.get, run_id)

    async def _earlier_request(self, spec: RunSpec, request_id: str) -> Run | None:
        if not request_id:
            return None
        run = await asyncio.to_thread(self._store.runs.find_request, request_id)
        if run and run.spec != spec:
            raise InputError(f"That request_id made run {run.id}, which has another spec.")
        return run and await self._runner.get(run.id)

    def _new_run(self, spec: RunSpec) -> Run:
        """Refuses all that can be refused without the model service."""
        dataset = self._store.datasets.get(spec.dataset)
        plan = Plan(spec, self._store.datasets.items(dataset.id))
        if spec.gate and spec.gate.policy:
            categories = {item.category for item in plan.items}
            check_policy(spec.gate.policy, conditions=plan.conditions, categories=categories)
        # A name is looked up now, so that a promotion in mid-run does not move the baseline.
        baseline = self._store.runs.find(spec.gate.baseline) if spec.gate else None
        if baseline and baseline.run.state != "succeeded":
            raise StateError(
                f"The baseline, run {baseline.run.id}, is {baseline.run.state}. A baseline needs "
                "its whole grid: resume it first."
            )
        return new_run(
            state="preparing",
            spec=spec,
            summary=Summary(cells=CellCounts(planned=plan.cell_count)),
            baseline_run=baseline.run.id if baseline else "",
        )

    async def _continue_like(self, wanted: Run, request_id: str) -> Run | None:
        assert wanted.spec is not None
        await self._runner.save_ends()
        for stored in await asyncio.to_thread(self._store.runs.unfinished_like, wanted.spec):
            failure = stored.run.failure
            interrupted = stored.abandoned or (failure and failure.kind in _PASSING_FAULTS)
            if interrupted and not stored.promote_as and await self._is_current(stored.run, wanted):
                return await self._go_on(stored, request_id=request_id)
        return None

    async def _is_current(self, run: Run, wanted: Run) -> bool:
        """Whether the names in a run's spec still mean what they meant when it started."""
        sides = [run]
        if wanted.baseline_run:
            if run.baseline_run != wanted.baseline_run:
                return False
        elif run.baseline_run:
            baseline = await asyncio.to_thread(self._store.runs.find, run.baseline_run)
            if baseline is None or baseline.gate_run != run.id:
                return False
            sides.append(baseline.run)
        for side in sides:
            if side.spec and side.provenance:
                try:
                    checkpoint = await self._context.model.resolve(checkpoint_of(side.spec))
                except ModelError:
                    # The new run will fail with this very error, and keep it.
                    return False
                if checkpoint.digest != side.provenance.weights_digest:
                    return False
        return True

    async def _go_on(self, stored: StoredRun, request_id: str = "", **notes: Any) -> Run | None:
        """Start a new attempt at a run. Gives None if someone else got there first."""
        take = self._store.runs.take
        lease = await asyncio.to_thread(take, stored, request_id, gate_run=None, **notes)
        if lease is None:
            return None
        await asyncio.to_thread(self._store.cells.start_attempt, lease)
        return self._runner.start(replace(stored, **notes), lease)

    async def _end_as_cancelled(self, run_id: str) -> None:
        lease = None
        while lease is None:
            stored = await self._read(run_id)
            if stored.run.ended and not stored.abandoned:
                return
            # Taking the lease stops the run wherever it is: its holder can store nothing more.
            lease = await asyncio.to_thread(self._store.runs.take, stored)
        await self._runner.stop(run_id)
        run = (await self._read(run_id)).run
        baseline = await asyncio.to_thread(self._store.runs.find, run.baseline_run)
        if baseline and baseline.gate_run == run_id:
            await self._end_as_cancelled(baseline.run.id)
        live = LiveRun(self._store, lease, reopen(run))
        await live.finish("cancelled", await live.summarize())
