"""Works through the cells of any task: skips those that are stored, and stores the rest."""

import asyncio
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import CLEAN, Condition
from vlmgauge.core.items import Item
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.memory import cost_of_showing
from vlmgauge_services.evaluator.peers.crashes import blaming
from vlmgauge_services.evaluator.store.cells import Result
from vlmgauge_services.evaluator.sweep.deferred_loads import DeferredLoads
from vlmgauge_services.evaluator.sweep.images import VisitImages, slots_for
from vlmgauge_services.evaluator.sweep.plan import Plan, Visit
from vlmgauge_services.evaluator.sweep.quarantine import Quarantine
from vlmgauge_services.evaluator.sweep.resolved import ResolvedRun
from vlmgauge_services.evaluator.sweep.steps import (
    LOOKUPS_AT_ONCE,
    Admission,
    Job,
    JobRunner,
    Rehearsal,
    Steps,
)

Examine: TypeAlias = Callable[[Item, Cell, VisitImages, Steps], Awaitable[Cell]]
"""Fills in an empty cell. A fault that costs only this cell goes in its `error`."""

# On a CPU, more cells in flight delay the first results and lose more work to an interruption. That
# pays only where the model writes its replies in batches, which is several times as fast.
_GENERATING_ON_A_CPU = 16
_GENERATING_ONE_BY_ONE = 2


class _Modes(NamedTuple):
    """The cells of one item, rotation and condition, which share some of their steps."""

    item: Item
    cells: Sequence[Cell]


_Wanted: TypeAlias = dict["Sweep", list[_Modes]]
"""The cells of one visit that each run lacks."""


class Sweep:
    def __init__(
        self,
        context: Context,
        run_id: str,
        plan: Plan,
        resolved: ResolvedRun,
        loads: DeferredLoads,
        examine: Examine,
        record: Callable[[Result], Awaitable[None]],
        quarantine: Quarantine,
    ) -> None:
        self._context = context
        self._run_id = run_id
        self._plan = plan
        self._resolved = resolved
        self._loads = loads
        self._examine = examine
        self._record = record
        self._quarantine = quarantine
        task, model = resolved.task, resolved.model
        self._generates = any(
            (task.generates, task.free_text, resolved.thinks, resolved.spec.has_rationales)
        )
        slots = context.settings.cells_in_flight
        if self._generates and model.device == "cpu":
            batches = model.backend == "vllm" or model.libraries.get("feed") == "reusing"
            slots = min(slots, _GENERATING_ON_A_CPU if batches else _GENERATING_ONE_BY_ONE)
        self._runner = JobRunner(context, slots, no_cache=resolved.spec.no_cache)

    def shares_weights_with(self, other: "Sweep") -> bool:
        """Whether the model service holds both checkpoints together, as a base and its adapter."""
        own, theirs = self._resolved.model, other._resolved.model
        return (
            own.shared_weights != ""
            and own.shared_weights == theirs.shared_weights
            and own.checkpoint.digest != theirs.checkpoint.digest
            # Otherwise neither could be shown the pixels that were made for the other.
            and self._resolved.engine == other._resolved.engine
        )

    async def compute(self, visits: Iterable[Visit], *others: "Sweep") -> None:
        """Store every cell of the visits that the run does not have yet.

        `others` are runs of the same plan that share this one's weights. They make each visit
        straight after it, with the same pixels and under the same limit on memory.
        """
        sweeps = (self, *others)
        visits = (part for visit in visits for part in self._plan.by_photo(visit))
        # Writing text takes far longer than decoding an image, so several conditions would gain
        # nothing from a visit, and would keep their pixels for all that time.
        generates = any(sweep._generates for sweep in sweeps)
        visits = (part for visit in visits for part in self._split(visit, singly=generates))
        work = self._work(filter(None, self._windows(visits, sweeps)), sweeps)
        for sweep in sweeps:
            work = sweep._loads.during(work)
        await work

    def refusal(self, item: Item) -> str | None:
        """Why the item's images are too large for the evaluator's memory, even alone."""
        return self._context.memory.refusal(self._cost([item], 1))

    async def load_models(self) -> None:
        """Load now what would otherwise be loaded at the first step that misses the cache."""
        await self._loads.during(self._loads.wait())

    async def rehearse(self, visits: Iterable[Visit], rehearsal: Rehearsal) -> list[Result]:
        """The results of the visits, with nothing stored or cached."""
        results: list[Result] = []

        async def keep(result: Result) -> None:
            results.append(result._replace(cache_entries={}))

        dry, runner = copy(self), self._runner
        dry._record = keep
        dry._runner = JobRunner(
            self._context, runner.slots, no_cache=runner.no_cache, rehearsal=rehearsal
        )
        await dry.compute(visits)
        return results

    async def _work(self, windows: Iterator[list[_Wanted]], sweeps: Sequence["Sweep"]) -> None:
        runner = min((sweep._runner for sweep in sweeps), key=lambda one: one.slots)
        quarantine = self._quarantine
        visits: deque[_Wanted] = deque()
        while quarantine.one_by_one:
            if not visits:
                async with quarantine.stage(f"finding the cells that {self._run_id} lacks"):
                    visits += await asyncio.to_thread(lambda: next(windows, []))
            if not visits:
                return
            # Or the first item would be in hand for as long as a load takes.
            for sweep in sweeps:
                await sweep._loads.wait()
            for item_id, wanted in _by_item(visits.popleft()).items():
                async with quarantine.examining(item_id):
                    await runner.run(iter([[self._job(wanted)]]))
        async with quarantine.scoring():
            await runner.run(list(map(self._job, window)) for window in chain([visits], windows))

    def _split(self, visit: Visit, *, singly: bool) -> Iterator[Visit]:
        """Into visits that each fit in the evaluator's memory, as far as that can be done."""
        size = 1 if singly else self._most_requests(visit.items, len(visit.conditions))
        for start in range(0, len(visit.conditions), size):
            yield Visit(visit.items, visit.conditions[start : start + size])

    def _most_requests(self, items: Sequence[Item], wanted: int) -> int:
        """How many requests about the items' images fit in memory at once. At least one."""
        limit, cost = self._context.memory.limit, partial(self._cost, items)
        if cost(wanted) <= limit:
            return wanted
        return max(1, bisect_right(range(1, wanted), limit, key=cost))

    def _cost(self, items: Sequence[Item], requests: int) -> int:
        spec, edits = self._resolved.spec, None
        if spec.checks_faithfulness and "sensitivity" in spec.faithfulness:
            of_each = (
                [image for edit in item.edits for image in (edit.edited, edit.control) if image]
                for item in items
            )
            edits = max(of_each, key=lambda own: cost_of_showing(own, spec.max_side))
        judged = spec.checks_faithfulness
        return cost_of_showing(
            items[0].images, spec.max_side, requests=requests, judged=judged, edits=edits
        )

    def _windows(
        self, visits: Iterable[Visit], sweeps: Sequence["Sweep"]
    ) -> Iterator[list[_Wanted]]:
        window: list[list[_Modes]] = []
        size = 0
        for visit in visits:
            window.append(
                [
                    _Modes(
                        item.rotated(rotation), self._plan.empty_cells(item, rotation, condition)
                    )
                    for condition in visit.conditions
                    for item in visit.items
                    for rotation in range(len(item.orders))
                ]
            )
            if (size := size + len(window[-1])) >= LOOKUPS_AT_ONCE:
                yield list(self._wanted(window, sweeps))
                window, size = [], 0
        yield list(self._wanted(window, sweeps))

    def _wanted(self, window: list[list[_Modes]], sweeps: Sequence["Sweep"]) -> Iterator[_Wanted]:
        for of_each in zip(*(sweep._missing(window) for sweep in sweeps), strict=True):
            if wanted := {sweep: it for sweep, it in zip(sweeps, of_each, strict=True) if it}:
                yield wanted

    def _job(self, wanted: _Wanted) -> Job:
        return Job(
            max(sweep._slots_for(cells) for sweep, cells in wanted.items()),
            max(sweep._bytes_for(cells) for sweep, cells in wanted.items()),
            partial(self._visit, wanted),
        )

    def _missing(self, window: list[list[_Modes]]) -> Iterator[list[_Modes]]:
        """For each visit, the cells that the run does not have yet."""
        keys = [empty.key for visit in window for _, cells in visit for empty in cells]
        found = self._context.store.cells.find(self._run_id, keys, light=True)
        stored = {cell.key for cell in found}
        for visit in window:
            yield [
                _Modes(item, missing)
                for item, cells in visit
                if (missing := [empty for empty in cells if not stored or empty.key not in stored])
            ]

    def _slots_for(self, wanted: Sequence[_Modes]) -> int:
        # Questions about the same pixels go in one request, but each written text needs its own.
        requests = {
            (cells[0].condition, item.id if self._generates else None) for item, cells in wanted
        }
        return len(requests) * slots_for(wanted[0].item.images, self._resolved.spec.max_side)

    def _bytes_for(self, wanted: Sequence[_Modes]) -> int:
        conditions = len({cells[0].condition for _, cells in wanted})
        requests = self._at_once(wanted) if self._generates else conditions
        return self._cost([item for item, _ in wanted], requests)

    def _at_once(self, wanted: Sequence[_Modes]) -> int:
        if not self._generates:
            return len(wanted)
        # One image may have more items than the limits have room for.
        size = slots_for(wanted[0].item.images, self._resolved.spec.max_side)
        most = min(len(wanted), max(1, self._runner.slots // size))
        return self._most_requests([item for item, _ in wanted], most)

    async def _visit(self, wanted: _Wanted, admission: Admission) -> None:
        refs = next(iter(wanted.values()))[0].item.images
        suspect = self._quarantine.suspects[refs]
        images = VisitImages(self._context, self._resolved, refs, suspect=suspect)
        # In turn, so that the second finds the features that the model service made for the first.
        for sweep, cells in wanted.items():
            seen = images.seen_by(sweep._resolved)
            left = await sweep._fill_all(cells, seen, admission)
            for of_item in _by_item({sweep: left}).values():
                await sweep._fill_all(of_item[sweep], seen, admission)
        await self._quarantine.passed(max(map(len, wanted.values())))

    async def _fill_all(
        self, wanted: Sequence[_Modes], images: VisitImages, admission: Admission
    ) -> list[_Modes]:
        """Several items share their requests. So if those crash the model service, any item may be
        the cause, and their cells are given back to be filled an item at a time.
        """
        item_id, *others = {item.id for item, _ in wanted}
        model = self._resolved.model.checkpoint.digest
        suspect = self._quarantine.suspects[model, images.refs if others else item_id]
        turns = asyncio.Semaphore(self._at_once(wanted))
        left: list[_Modes] = []

        async def fill(modes: _Modes) -> None:
            shared: dict[str, Any] = {}
            async with turns:
                for done, empty in enumerate(modes.cells):
                    steps = Steps(admission, shared, self._loads.wait)
                    cell = await self._filled(modes.item, empty, images, steps)
                    if others and suspect.cause:
                        left.append(_Modes(modes.item, modes.cells[done:]))
                        return
                    cached = not steps.computed
                    await self._record(Result(cell, steps.entries, cached, steps.provisional))

        with blaming(suspect):
            async with asyncio.TaskGroup() as cells:
                for modes in wanted:
                    cells.create_task(fill(modes))
        return left

    async def _filled(self, item: Item, empty: Cell, images: VisitImages, steps: Steps) -> Cell:
        if verdict := self._quarantine.verdict(item.id):
            return replace(empty, error=verdict)
        # A real photo is examined as a clean one is, and so is cached by its own pixels.
        shown = CLEAN if empty.corruption in self._plan.variants else empty.condition
        cell = await self._examine(item, _under(empty, shown), images, steps)
        return _under(cell, empty.condition)


def _by_item(wanted: _Wanted) -> dict[str, _Wanted]:
    split: dict[str, _Wanted] = defaultdict(lambda: defaultdict(list))
    for sweep, cells in wanted.items():
        for modes in cells:
            split[modes.item.id][sweep].append(modes)
    return split


def _under(cell: Cell, condition: Condition) -> Cell:
    if cell.condition == condition:
        return cell
    return replace(cell, corruption=condition.corruption, severity=condition.severity)
