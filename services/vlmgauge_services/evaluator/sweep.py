"""Computes cells: corruption overlapped with inference, with a bounded number in flight."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from vlmgauge.cells import Cell
from vlmgauge.conditions import CLEAN, Condition
from vlmgauge.errors import (
    ImageError,
    ModelError,
    SetupError,
    StateError,
    StorageError,
    UnavailableError,
    VlmgaugeError,
)
from vlmgauge.images import decode_image, limit_side
from vlmgauge.items import ImageRef, Item
from vlmgauge.pixels import pixels_to_message
from vlmgauge.v1 import model_pb2
from vlmgauge.v1.image_pb2 import RawImage
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.live_run import LiveRun
from vlmgauge_services.evaluator.plan import Plan, Visit
from vlmgauge_services.evaluator.questions import question_for
from vlmgauge_services.evaluator.setup import Setup
from vlmgauge_services.evaluator.store.cells import Result

# These would strike every cell alike, so they end the run. Any other error fails its cells alone.
_FATAL = (ModelError, SetupError, StateError, StorageError, UnavailableError)

_CELLS_PER_LOOKUP = 256
# A larger image counts as several cells in flight, which bounds the memory that they hold.
_PIXELS_PER_SLOT = 2_000_000
# Three bytes each, in a message of at most 2 GiB.
_MAX_PIXELS_PER_QUESTION = 700_000_000


class _Task(NamedTuple):
    """One cell to compute."""

    item: Item
    blank: Cell
    cache_key: str

    def result(self, *, cached: bool = False, **fields: object) -> Result:
        return Result(replace(self.blank, **fields), self.cache_key, cached)  # type: ignore[arg-type]


class Sweep:
    def __init__(self, context: Context, live: LiveRun, plan: Plan, setup: Setup) -> None:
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
        size = 0
        for visit in visits:
            batch.append(
                [
                    _Task(
                        item,
                        self._plan.blank_cell(item, rotation, condition),
                        self._setup.cache_key(item, rotation, condition),
                    )
                    for condition in visit.conditions
                    for item in visit.items
                    for rotation in range(len(item.orders))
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
        keys = [] if self._setup.spec.no_cache else [task.cache_key for task in tasks]
        known = store.cache.find(keys)
        cached = [
            task.result(cached=True, probs=tuple(hit["probs"]), option_mass=hit["option_mass"])
            for task in tasks
            if (hit := known.get(task.cache_key))
        ]
        settled |= {result.cell.key for result in cached}
        remaining = ([task for task in visit if task.blank.key not in settled] for visit in batch)
        return cached, [visit for visit in remaining if visit]

    def _slots_for(self, tasks: Sequence[_Task]) -> int:
        side = self._setup.spec.max_side or math.inf
        images = tasks[0].item.images
        pixels = sum(min(image.width * image.height, side * side) for image in images)
        variants = len({task.blank.condition for task in tasks})
        slots = variants * max(1, math.ceil(pixels / _PIXELS_PER_SLOT))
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
        messages, total = [], 0
        for image in images:
            pixels = decode_image(self._context.store.images.read(image), self._context.settings)
            pixels = limit_side(pixels, self._setup.spec.max_side)
            if (total := total + pixels.size // 3) > _MAX_PIXELS_PER_QUESTION:
                raise ImageError("The item's images are too large together. Use --max-side.")
            messages.append(pixels_to_message(pixels))
        return messages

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
                if (fault := _fault(prediction, len(question.labels)))
                else task.result(probs=tuple(prediction.probs), option_mass=prediction.option_mass)
                for task, question, prediction in zip(
                    tasks, request.questions, predictions, strict=True
                )
            ]
        )

    async def _fail(self, tasks: Sequence[_Task], error: VlmgaugeError) -> None:
        if isinstance(error, _FATAL):
            raise error
        await self._live.record([task.result(error=str(error) or repr(error)) for task in tasks])


def _fault(prediction: model_pb2.Prediction, option_count: int) -> str | None:
    """Why a prediction cannot be used. Whatever passes here is cached for good."""
    if prediction.error:
        return prediction.error
    probs = list(prediction.probs)
    is_distribution = abs(sum(probs) - 1) < 1e-6 and min(probs) >= 0
    if len(probs) != option_count or not is_distribution or not prediction.option_mass >= 0:
        return f"The model service sent {probs} as the probabilities of {option_count} options."
    return None
