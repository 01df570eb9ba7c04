"""A dry run: all of a run's checks, and a few of its cells to time, with no run or cell stored."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import nullcontext
from statistics import fmean

from vlmgauge.comparison import check_comparable
from vlmgauge.comparison.grounds import same_results, set_up_caveats, too_many_bad_rows
from vlmgauge.comparison.policy import default_rules, idle_limits
from vlmgauge.comparison.power import rule_powers
from vlmgauge.core.errors import RunError, StateError
from vlmgauge.core.forecasts import Forecast, Workload
from vlmgauge.core.provenance import Provenance, left_out_warnings
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.tasks import TASKS
from vlmgauge.core.verdicts import Rule
from vlmgauge.metrics import METRICS, Metric
from vlmgauge.metrics.cautions import LOW_MASS
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.runs.loading import prepare
from vlmgauge_services.evaluator.runs.progress import RunProgress
from vlmgauge_services.evaluator.runs.sides import (
    blaming_baseline,
    check_checkpoint,
    check_grid,
    checked_baseline,
    stored_baseline,
)
from vlmgauge_services.evaluator.store.leases import Lease
from vlmgauge_services.evaluator.store.runs import new_run
from vlmgauge_services.evaluator.sweep.plan import Plan, Visit
from vlmgauge_services.evaluator.sweep.quarantine import Quarantine
from vlmgauge_services.evaluator.sweep.sweep import Sweep

_NEWS_SECONDS = 1.0
# Batches grow until one takes this long, since a GPU shows its pace only when it has enough to do.
_TIMED_SECONDS = 3.0
_FIRST_BATCH, _GROWTH = 6, 4


async def dry_run(
    context: Context, spec: RunSpec, plan: Plan, promote_as: str
) -> AsyncGenerator[str | Forecast]:
    """What is being done, now and then, and last the forecast."""
    rehearsal = _DryRun(context, spec, plan)
    task = asyncio.create_task(rehearsal.forecast(promote_as))
    try:
        while not task.done():
            yield rehearsal.activity
            await asyncio.wait([task], timeout=_NEWS_SECONDS)
        yield task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


class _Unstored(RunProgress):
    def __init__(self, context: Context, spec: RunSpec) -> None:
        run = new_run(state="preparing", spec=spec)
        super().__init__(context.store, Lease.draw(run.id, 0), run)

    async def save(self) -> None:
        """There is no stored run to bring up to date."""

    def show(self, activity: str) -> None:
        self.update(activity=activity)

    @property
    def provenance(self) -> Provenance:
        assert self.run.provenance is not None
        return self.run.provenance


class _DryRun:
    def __init__(self, context: Context, spec: RunSpec, plan: Plan) -> None:
        self._context = context
        self._spec = spec
        self._plan = plan
        self._candidate = self._busy = _Unstored(context, spec)
        self._warnings: list[str] = []

    @property
    def activity(self) -> str:
        return self._busy.run.activity or "Checking"

    async def forecast(self, promote_as: str) -> Forecast:
        context, spec, candidate = self._context, self._spec, self._candidate
        stored = await asyncio.to_thread(stored_baseline, context.store, spec)
        if stored and not stored.provenance:
            await asyncio.to_thread(check_grid, context.store, stored, self._plan)
        await check_checkpoint(context, spec, candidate.showing)
        baseline, workloads = stored.provenance if stored else None, []
        if spec.gate and not stored:
            side = _Unstored(context, await checked_baseline(context, spec, candidate.showing))
            workloads.append(await self._workload(side))
            baseline = side.provenance
        if spec.gate and promote_as:
            named = await asyncio.to_thread(context.store.runs.find, promote_as)
            if named and named.run != stored and not same_results(named.run.provenance, baseline):
                raise StateError(
                    f"The gate could not be promoted: the baseline {promote_as!r} is "
                    f"{named.run.id}, which it would not be judged against. "
                    f"Use --baseline {promote_as}."
                )
        workloads.append(await self._workload(candidate, scored=baseline if workloads else None))
        if baseline:
            check_comparable(baseline, candidate.provenance)
        rules = _rules(spec, unlabelled=not self._plan.items[0].is_labelled)
        warnings = (
            *(
                one.warning
                for one in set_up_caveats(baseline or Provenance(), candidate.provenance)
            ),
            *self._warnings,
            *left_out_warnings(candidate.provenance.left_out),
            *(f"{why} No gate can pass." for why in too_many_bad_rows(candidate.provenance)),
            *(warning for rule in rules for warning in idle_limits(rule)),
        )
        return Forecast(
            items=len(self._plan.items),
            workloads=tuple(workloads),
            seconds=sum(one.loading_seconds + one.scoring_seconds for one in workloads),
            rules=tuple(rule_powers(rules, self._plan.grid_items())),
            warnings=tuple(dict.fromkeys(warnings)),
        )

    async def _workload(self, side: _Unstored, scored: Provenance | None = None) -> Workload:
        """`scored` is of the run that will have filled the cache before this one."""
        self._busy, started = side, time.monotonic()
        with nullcontext() if side is self._candidate else blaming_baseline(side.spec.model):
            sweep = await prepare(self._context, side, self._plan, Quarantine(self._context))
        loading = time.monotonic() - started
        self._warnings += side.provenance.notices

        side.show(f"Finding the cells of {side.spec.model} in the cache")
        shares_cells = not side.spec.no_cache and same_results(scored, side.provenance)
        results = [] if shares_cells else await sweep.rehearse(self._plan.visits(), "count")
        missing = [result.cell for result in results if not result.cached]
        visits = list(_visits_of(self._plan, {(cell.item, cell.condition) for cell in missing}))
        visits = self._fitting(sweep, visits)
        random.Random(side.spec.seed).shuffle(visits)
        # As in the run. Left to the first timed cell, the load would be counted nowhere.
        if missing:
            started = time.monotonic()
            await sweep.load_models()
            loading += time.monotonic() - started

        side.show(f"Timing a few cells of {side.spec.model}")
        timed, seconds = await self._time(sweep, visits)
        return Workload(
            model=side.spec.model,
            to_compute=len(missing),
            cached=self._plan.cell_count - len(missing),
            timed=timed,
            loading_seconds=loading,
            scoring_seconds=seconds * len(missing) / timed if timed else 0.0,
        )

    def _fitting(self, sweep: Sweep, visits: Sequence[Visit]) -> list[Visit]:
        """Those that the evaluator has the memory for. A warning tells of all the others."""
        fitting = []
        refused: dict[str, str] = {}
        for visit in visits:
            parts = self._plan.by_photo(visit)
            faults = {i.id: why for part in parts for i in part.items if (why := sweep.refusal(i))}
            if items := [item for item in visit.items if item.id not in faults]:
                fitting.append(Visit(items, visit.conditions))
            refused |= faults
        if refused:
            first = min(refused)
            told = (
                f"Cells of {len(refused):,} of the {len(self._plan.items):,} items would fail, "
                f"such as those of {first!r}. {refused[first]}"
            )
            if len(refused) == len(self._plan.items) and not fitting:
                raise RunError(told)
            self._warnings.append(told)
        return fitting

    async def _time(self, sweep: Sweep, visits: Sequence[Visit]) -> tuple[int, float]:
        """The cells of the last batch, and its seconds. The first visit only warms things up."""
        size, timed, seconds = 1, 0, 0.0
        masses: list[float] = []
        while visits:
            batch, visits, started = visits[:size], visits[size:], time.monotonic()
            results = await sweep.rehearse(batch, "time")
            elapsed = time.monotonic() - started
            errors = [result.cell.error for result in results if result.cell.error]
            if len(errors) == len(results) and size > 1:
                raise RunError(f"Every cell that was timed failed. The first cause: {errors[0]}")
            if errors:
                self._warnings.append(
                    f"A cell that was timed failed, as it would in the run: {errors[0]}"
                )
            masses += [one.cell.option_mass for one in results if one.cell.option_mass is not None]
            # The end of a small grid can be a smaller batch than the one before, and so say less.
            if (computed := sum(not result.cached for result in results)) >= timed:
                timed, seconds = computed, elapsed
            if size > 1 and elapsed >= _TIMED_SECONDS:
                break
            size = max(size * _GROWTH, _FIRST_BATCH)
        if masses and fmean(masses) < LOW_MASS:
            self._warnings.append(
                f"In the timed cells of {self._busy.spec.model}, the option labels hold only "
                f"{fmean(masses):.2g} of the probability. No gate passes under {LOW_MASS}."
            )
        return timed, seconds


def _visits_of(plan: Plan, wanted: set[tuple[str, object]]) -> Iterator[Visit]:
    """One for each image and condition, so that a few of them cover many images."""
    for visit in plan.visits():
        for condition in visit.conditions:
            if items := [item for item in visit.items if (item.id, condition) in wanted]:
                yield Visit(items, [condition])


def _rules(spec: RunSpec, *, unlabelled: bool) -> tuple[Rule, ...]:
    """The gate's own, or those that the default policy would have for such a run."""
    if spec.gate and spec.gate.policy and spec.gate.policy.rules:
        return spec.gate.policy.rules
    measured = [
        name
        for name, metric in METRICS.items()
        if (spec.corrupts or metric.cells != "corrupted")
        and (
            metric.rests_on in spec.faithfulness
            if metric.rests_on
            else metric.only_with in (None, "baseline", spec.task)
        )
        and not (unlabelled and _needs_answers(metric))
        and not (name == "divergence" and TASKS[spec.task].free_text)
    ]
    return default_rules(measured, unlabelled=unlabelled)


def _needs_answers(metric: Metric) -> bool:
    """Faithfulness aside, every built-in one that the policy guards in a labelled run does."""
    return metric.needs == "answers" if metric.rests_on else metric.default_drop is not None
