"""What callers can do to runs: create, cancel, resume, promote and delete them."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from vlmgauge.comparison import check_policy
from vlmgauge.core.conditions import BUILT_IN, expand_corruptions
from vlmgauge.core.errors import InputError, ModelError, PluginError, StateError
from vlmgauge.core.names import check_lengths
from vlmgauge.core.runs import Run, check_baseline_name
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.summary import CellCounts, Summary
from vlmgauge.core.tasks import default_task
from vlmgauge.core.verdicts import Policy
from vlmgauge.v1 import run_pb2
from vlmgauge.wire.messages import from_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.peers.model import checkpoint_of
from vlmgauge_services.evaluator.runs.active import ActiveRuns
from vlmgauge_services.evaluator.runs.results import summary_of
from vlmgauge_services.evaluator.runs.sides import stored_baseline
from vlmgauge_services.evaluator.store.leases import LeaseLostError
from vlmgauge_services.evaluator.store.runs import StoredRun, new_run
from vlmgauge_services.evaluator.sweep.plan import Plan

# Failures that say nothing against the run itself.
_PASSING_FAULTS = ("BusyError", "StorageError", "UnavailableError")


class RunManager:
    def __init__(self, context: Context, active: ActiveRuns, series: SeriesIndex) -> None:
        self._context = context
        self._store = context.store
        self._active = active
        self._series = series

    async def create(self, spec: RunSpec, request_id: str, resume: bool) -> Run:
        check_lengths(request_id=request_id)
        await self._active.save_ends()
        key = request_id and _creation_key(request_id)
        if key and (earlier := await asyncio.to_thread(self._store.runs.find_request, key)):
            return await self._repeat(earlier, spec, resume)
        # Planning reads the whole dataset, so a full evaluator refuses before it.
        with self._active.room():
            plan = await self.checked_plan(spec, spec.gate.policy if spec.gate else None)
            run = await asyncio.to_thread(self._new_run, spec, plan)
        if resume and (continued := await self._continue_like(run, key)):
            return continued
        with self._active.room():
            if lease := await asyncio.to_thread(self._store.runs.create, run, request_id=key):
                return self._active.start(StoredRun(run), lease)
        # The same request arrived twice at once, and the other one won.
        return await self.create(spec, request_id, resume=False)

    async def find_created(self, request_id: str) -> Run | None:
        stored = await asyncio.to_thread(self._store.runs.find_request, _creation_key(request_id))
        return stored.run if stored else None

    async def cancel(self, run_id: str) -> Run:
        stored = await self._read(run_id)
        gate = await asyncio.to_thread(self._store.runs.find, stored.gate_run or "")
        if gate and not (gate.run.ended or stored.run.ended):
            raise StateError(f"Run {run_id} is the baseline of {gate.run.id}. Cancel that one.")
        await asyncio.to_thread(self._end_as_cancelled, stored.run.id)
        await self._active.stop(stored.run.id)
        return await self._active.get(stored.run.id)

    async def resume(self, run_id: str) -> Run:
        stored = await self._read(run_id)
        run = stored.run
        if run.state == "succeeded" or not run.ended:
            return await self._active.get(run.id)
        if run.spec is None:
            raise StateError(f"Run {run.id} was imported, so it cannot be continued here.")
        full_grid = stored.full_grid or run.state == "stopped_early"
        return await self._go_on(stored, full_grid=full_grid) or await self.resume(run.id)

    async def promote(self, run_id: str, name: str, unless_moved: bool = False) -> Run:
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
        baselines = self._store.baselines
        if run.state == "succeeded":
            await asyncio.to_thread(baselines.promote, name, run, unless_moved=unless_moved)
            return run
        if run.spec is None:
            raise StateError(f"Run {run.id} was imported, so its grid cannot be completed here.")
        # Completing the grid can take hours, so what would be refused at its end is refused now.
        await asyncio.to_thread(baselines.check, name, run, unless_moved=unless_moved)
        completing = await self._go_on(stored, full_grid=True, promote_as=name)
        return completing or await self.promote(run.id, name, unless_moved)

    async def delete(self, run_id: str) -> None:
        stored = await self._read(run_id)
        await asyncio.to_thread(self._series.check_dispensable, stored.run)
        await asyncio.to_thread(self._store.runs.delete, stored)

    async def spec_of(self, message: run_pb2.RunSpec) -> RunSpec:
        """A request's spec. If it names no task, its dataset decides."""
        message.task = message.task  # Makes an absent one empty, and so not the record's default.
        spec = from_message(message, RunSpec)
        check_lengths(spec=spec)
        if spec.task:
            return spec
        dataset = await asyncio.to_thread(self._store.datasets.get, spec.dataset)
        (first,) = await asyncio.to_thread(self._store.datasets.items, dataset.id, 1)
        return spec.with_task(default_task(first))

    async def checked_plan(self, spec: RunSpec, policy: Policy | None) -> Plan:
        """Refuses all that can be refused without the model service."""
        known: Collection[str] = BUILT_IN
        if not set(expand_corruptions(spec.corruptions)) <= set(BUILT_IN):
            known = (await self._context.corruption.engine(spec.engine)).corruptions
        return await asyncio.to_thread(self._plan, spec, policy, known)

    def _plan(self, spec: RunSpec, policy: Policy | None, corruptions: Collection[str]) -> Plan:
        dataset = self._store.datasets.get(spec.dataset)
        plan = Plan(spec, self._store.datasets.items(dataset.id))
        plan.check_corruptions(corruptions)
        if policy:
            categories = {item.category for item in plan.items}
            check_policy(
                policy, conditions=plan.conditions, categories=categories, modes=plan.modes
            )
        return plan

    async def _read(self, run_id: str) -> StoredRun:
        await self._active.save_ends()
        return await asyncio.to_thread(self._store.runs.get, run_id)

    async def _repeat(self, stored: StoredRun, spec: RunSpec, resume: bool) -> Run:
        """Answer a request that has been made before."""
        run = stored.run
        if run.spec != spec:
            raise InputError(f"That request_id made run {run.id}, which has another spec.")
        try:
            changed = await self._overwritten(run)
        except ModelError as error:
            raise ModelError(
                f"That request_id made run {run.id}, whose checkpoint can no longer be checked. "
                f"{error}"
            ) from None
        if changed:
            raise InputError(
                f"That request_id made run {run.id}, and {changed} has been overwritten since. "
                "Use a new request_id."
            )
        continued = resume and _was_cut_off(stored) and await self._go_on(stored)
        return continued or await self._active.get(run.id)

    def _new_run(self, spec: RunSpec, plan: Plan) -> Run:
        # A name is looked up now, so that a promotion in mid-run does not move the baseline.
        baseline = stored_baseline(self._store, spec)
        return new_run(
            state="preparing",
            spec=spec,
            summary=Summary(cells=CellCounts(planned=plan.cell_count), task=spec.task),
            baseline_run=baseline.id if baseline else "",
        )

    async def _continue_like(self, wanted: Run, request_id: str) -> Run | None:
        assert wanted.spec is not None
        for stored in await asyncio.to_thread(self._store.runs.unfinished_like, wanted.spec):
            run = stored.run
            if not _was_cut_off(stored) or stored.promote_as:
                continue
            # The baseline's name may have come to mean something else in the meantime.
            own_baseline = await self._own_baseline(run)
            if wanted.baseline_run != ("" if own_baseline else run.baseline_run):
                continue
            # If the checkpoint is gone, the new run fails with this very error, and keeps it.
            with suppress(ModelError):
                if not await self._overwritten(run):
                    return await self._go_on(stored, request_id)
        return None

    async def _own_baseline(self, run: Run) -> Run | None:
        """The run that a gate made of its baseline checkpoint."""
        baseline = await asyncio.to_thread(self._store.runs.find, run.baseline_run)
        return baseline.run if baseline and baseline.gate_run == run.id else None

    async def _overwritten(self, run: Run) -> str | None:
        """The name of a checkpoint of the run that no longer holds the weights that it scored."""
        for side in (run, await self._own_baseline(run)):
            if side and side.spec and side.provenance:
                checkpoint = await self._context.model.resolve(checkpoint_of(side.spec))
                if checkpoint.digest != side.provenance.weights_digest:
                    return side.spec.model
        return None

    async def _check_can_complete(self, run: Run) -> None:
        """Going on clears an early verdict, so what would doom the attempt is refused first."""
        sides = [run]
        if run.baseline_run:
            if not (baseline := await asyncio.to_thread(self._store.runs.find, run.baseline_run)):
                raise StateError(f"Run {run.id} cannot go on: its baseline has been deleted.")
            sides += [baseline.run] if baseline.run.state != "succeeded" else []
        for side in sides:
            assert side.spec is not None
            await self._context.model.resolve(checkpoint_of(side.spec, side.provenance))

    async def _go_on(self, stored: StoredRun, request_id: str = "", **notes: Any) -> Run | None:
        """Start a new attempt at a run. Gives None if someone else got there first."""
        if stored.run.state == "stopped_early":
            await self._check_can_complete(stored.run)
        take = self._store.runs.take
        with self._active.room():
            lease = await asyncio.to_thread(take, stored, request_id, gate_run=None, **notes)
            if lease is None:
                return None
            try:
                await asyncio.to_thread(self._store.cells.start_attempt, lease)
            except LeaseLostError:
                return await self._active.get(stored.run.id)  # It has been cancelled again.
            return self._active.start(replace(stored, **notes), lease)

    def _end_as_cancelled(self, run_id: str) -> None:
        for stored in self._store.runs.cancel(run_id):
            # A metric that fails must not keep a run from being cancelled.
            with suppress(PluginError):
                self._store.runs.amend(stored, summary=summary_of(self._store, stored.run))


def _creation_key(request_id: str) -> str:
    return f"create {request_id}"


def _was_cut_off(stored: StoredRun) -> bool:
    failure = stored.run.failure
    return stored.abandoned or (failure is not None and failure.kind in _PASSING_FAULTS)
