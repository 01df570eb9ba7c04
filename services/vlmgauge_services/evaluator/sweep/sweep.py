"""Computes robustness cells: corruption overlaps inference, and a bounded number are in flight."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import CLEAN, Condition
from vlmgauge.core.errors import VlmgaugeError
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.v1 import model_pb2
from vlmgauge.v1.image_pb2 import RawImage
from vlmgauge.wire.messages import pixels_to_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.peers.faults import cell_fault, prediction_fault
from vlmgauge_services.evaluator.runs.progress import RunProgress
from vlmgauge_services.evaluator.store.cells import Result
from vlmgauge_services.evaluator.sweep.answer_prefix import question_for
from vlmgauge_services.evaluator.sweep.images import load_pixels, slots_for
from vlmgauge_services.evaluator.sweep.plan import Plan, Visit
from vlmgauge_services.evaluator.sweep.resolved import ResolvedRun

_CELLS_PER_LOOKUP = 256


class _Task(NamedTuple):
    """One cell to compute."""

    item: Item
    blank: Cell
    cache_key: str | None
    """None if the checkpoint's results may not be cached."""

    def result(self, *, cached: bool = False, **fields: object) -> Result:
        cell = replace(self.blank, **fields)  # type: ignore[arg-type]
        keep = self.cache_key if cell.error is None else None
        return Result(cell, {keep: fields} if keep else {}, cached)


class Sweep:
    def __init__(self, context: Context, live: RunProgress, plan: Plan, setup: ResolvedRun) -> None:
        self._context = context
        self._live = live
        self._plan = plan
        self._setup = setup
        self._slots = asyncio.Semaphore(context.settings.cells_in_flight)

    async def compute(self, visits: Iterable[Visit]) -> None:
        """Store every cell of the visits that the run does not have yet."""
        batches = self._batches(visits)
        async with asyncio.TaskGroup() as running:
            while batch := await asyncio.to_thread(self._look_up, batches):
                cached, remaining = batch
                await self._live.record(cached)
                for tasks in remaining:
                    slots = self._slots_for(tasks)
                    for _ in range(slots):
                        await self._slots.acquire()
                    running.create_task(self._visit(tasks, slots))

    def _batches(self, visits: Iterable[Visit]) -> Iterator[list[list[_Task]]]:
        batch: list[list[_Task]] = []
        size, setup = 0, self._setup
        for visit in visits:
            batch.append(
                [
                    _Task(
                        item,
                        blank,
                        setup.cache_key(item, blank.rotation, condition)
                        if setup.cacheable
                        else None,
                    )
                    for condition in visit.conditions
                    for item in visit.items
                    for blank in self._plan.blank_cells(item, condition)
                ]
            )
            if (size := size + len(batch[-1])) >= _CELLS_PER_LOOKUP:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _look_up(
        self, batches: Iterator[list[list[_Task]]]
    ) -> tuple[list[Result], list[list[_Task]]] | None:
        """Of the next batch: what the cache has, and what is left to compute, by visit."""
        if (batch := next(batches, None)) is None:
            return None
        store = self._context.store
        tasks = [task for visit in batch for task in visit]
        stored = store.cells.find(self._live.lease.run_id, [task.blank.key for task in tasks])
        settled = {cell.key for cell in stored}
        tasks = [task for task in tasks if task.blank.key not in settled]
        keys = (
            []
            if self._setup.spec.no_cache
            else [task.cache_key for task in tasks if task.cache_key]
        )
        known = store.cache.find(keys)
        cached = [
            task.result(cached=True, probs=tuple(hit["probs"]), option_mass=hit["option_mass"])
            for task in tasks
            if task.cache_key and (hit := known.get(task.cache_key))
        ]
        settled |= {result.cell.key for result in cached}
        remaining = ([task for task in visit if task.blank.key not in settled] for visit in batch)
        return cached, [visit for visit in remaining if visit]

    def _slots_for(self, tasks: Sequence[_Task]) -> int:
        variants = len({task.blank.condition for task in tasks})
        slots = variants * slots_for(tasks[0].item.images, self._setup.spec.max_side)
        return min(slots, self._context.settings.cells_in_flight)

    async def _visit(self, tasks: Sequence[_Task], slots: int) -> None:
        by_condition = defaultdict(list)
        for task in tasks:
            by_condition[task.blank.condition].append(task)
        try:
            images = await asyncio.to_thread(self._load_images, tasks[0].item.images)
        except VlmgaugeError as error:
            await self._fail(tasks, error)
        else:
            async with asyncio.TaskGroup() as scoring:
                if clean := by_condition.pop(CLEAN, None):
                    scoring.create_task(self._score(clean, images))
                for condition, variants in (await self._corrupt(images, by_condition)).items():
                    scoring.create_task(self._score(by_condition[condition], variants))
        for _ in range(slots):
            self._slots.release()

    def _load_images(self, images: Sequence[ImageRef]) -> list[RawImage]:
        loaded = load_pixels(self._context, images, self._setup.spec.max_side)
        return [pixels_to_message(loaded.pop(0)) for _ in images]

    async def _corrupt(
        self, images: Sequence[RawImage], tasks: dict[Condition, list[_Task]]
    ) -> dict[Condition, list[RawImage]]:
        if not (conditions := list(tasks)):
            return {}
        seed, engine = self._setup.spec.seed, self._setup.engine
        try:
            variants = [
                await self._context.corruption.corrupt(image, conditions, seed, engine)
                for image in images
            ]
        except VlmgaugeError as error:
            await self._fail([task for some in tasks.values() for task in some], error)
            return {}
        return {condition: [each[condition] for each in variants] for condition in conditions}

    async def _score(self, tasks: Sequence[_Task], images: Sequence[RawImage]) -> None:
        setup = self._setup
        request = model_pb2.ScoreRequest(
            checkpoint=setup.model.checkpoint,
            images=images,
            questions=[question_for(setup.spec.prompt, t.item, t.blank.rotation) for t in tasks],
            answer_prefix=setup.answer_prefix,
        )
        try:
            predictions = await self._context.model.score(setup.model, request)
        except VlmgaugeError as error:
            await self._fail(tasks, error)
            return
        await self._live.record(
            [
                task.result(error=fault)
                if (fault := prediction_fault(prediction, len(question.labels)))
                else task.result(probs=tuple(prediction.probs), option_mass=prediction.option_mass)
                for task, question, prediction in zip(
                    tasks, request.questions, predictions, strict=True
                )
            ]
        )

    async def _fail(self, tasks: Sequence[_Task], error: VlmgaugeError) -> None:
        fault = cell_fault(error)
        await self._live.record([task.result(error=fault) for task in tasks])
