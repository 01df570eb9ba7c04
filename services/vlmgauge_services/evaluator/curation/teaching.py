"""Has a teacher write the rationales of a dataset. Each is cached at once, so work resumes."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Sequence
from itertools import islice
from typing import Any

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import VlmgaugeError
from vlmgauge.core.items import Item
from vlmgauge.core.judges import JudgeSpec
from vlmgauge.curation.teaching.teacher import (
    KINDS,
    Kind,
    Teacher,
    TeacherRationale,
    check_teachable,
)
from vlmgauge.v1 import model_pb2
from vlmgauge.v1.image_pb2 import RawImage
from vlmgauge.v1.teaching_pb2 import WriteRationalesRequest, WriteRationalesResponse
from vlmgauge.wire.messages import from_message, pixels_to_message, to_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.judges import Panel
from vlmgauge_services.evaluator.peers.faults import cell_fault
from vlmgauge_services.evaluator.peers.model import model_identity
from vlmgauge_services.evaluator.sweep.answer_prefix import with_image
from vlmgauge_services.evaluator.sweep.images import load_pixels


async def write_rationales(
    context: Context, request: WriteRationalesRequest
) -> AsyncIterator[WriteRationalesResponse]:
    teacher = from_message(request.teacher, Teacher)
    await asyncio.to_thread(context.store.datasets.get, request.dataset)
    items = await asyncio.to_thread(context.store.datasets.items, request.dataset)
    check_teachable(items)
    panel = None
    if request.HasField("judges"):
        judges = from_message(request.judges, JudgeSpec)
        yield WriteRationalesResponse(activity="Loading the judges")
        panel = await Panel.open(context.model, judges, teacher.prompts)
    yield WriteRationalesResponse(activity=f"Loading {teacher.model}")
    checkpoint = model_pb2.Checkpoint(
        name=teacher.model,
        revision=teacher.revision,
        adapter=teacher.adapter,
        backend=teacher.backend,
        dtype=teacher.dtype,
        processor_options=teacher.processor_options,
    )
    model = await context.model.load(checkpoint)
    for notice in model.notices:
        yield WriteRationalesResponse(warning=f"The teacher: {notice}")
    for warning in panel.warnings_for(model.checkpoint.digest) if panel else ():
        yield WriteRationalesResponse(warning=warning)
    yield WriteRationalesResponse(weights_digest="" if model.unpinned else model.checkpoint.digest)

    # Weights that may change unseen serve one request only, which can then still be resumed.
    scope = (request.request_id or uuid.uuid4().hex) if model.unpinned else ""
    lesson = _Lesson(context, teacher, model, scope)
    waiting = iter(items)
    running: set[asyncio.Task[list[TeacherRationale]]] = set()
    # An item's rationales are written in turn, so that they share one pass over its image.
    at_once = max(1, context.settings.cells_in_flight // len(KINDS))
    try:
        while True:
            more = islice(waiting, at_once - len(running))
            running |= {asyncio.create_task(lesson.write(item)) for item in more}
            if not running:
                return
            done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                for rationale in task.result():
                    yield to_message({"rationale": rationale}, WriteRationalesResponse)
                running.remove(task)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


class _Lesson:
    def __init__(
        self, context: Context, teacher: Teacher, model: model_pb2.ModelInfo, scope: str
    ) -> None:
        self._context = context
        self._teacher = teacher
        self._model = model
        reading = [teacher.max_side, teacher.max_tokens]
        self._identity = digest_of(["teacher", model_identity(model), scope, reading])

    async def write(self, item: Item) -> list[TeacherRationale]:
        cache = self._context.store.cache
        keys = {kind: self._key(item, kind) for kind in KINDS}
        known = await asyncio.to_thread(cache.find, list(keys.values()))
        # Marks them as used, so that pruning spares them.
        await asyncio.to_thread(cache.add, known)
        images: Sequence[RawImage] = ()
        rationales = []
        for kind, key in keys.items():
            fields: dict[str, Any] | None = known.get(key)
            if fields is None:
                try:
                    images = images or await asyncio.to_thread(self._images, item)
                    fields = await self._generate(item, kind, images)
                    await asyncio.to_thread(cache.add, {key: fields})
                except VlmgaugeError as error:
                    fields = {"error": cell_fault(error)}
            rationales.append(
                TeacherRationale(item=item.id, kind=kind, cached=key in known, **fields)
            )
        return rationales

    def _key(self, item: Item, kind: Kind) -> str:
        return digest_of([self._identity, item.images[0].sha256, self._teacher.prompt(item, kind)])

    def _images(self, item: Item) -> list[RawImage]:
        loaded = load_pixels(self._context, item.images, self._teacher.max_side)
        return [pixels_to_message(pixels) for pixels in loaded]

    async def _generate(self, item: Item, kind: Kind, images: Sequence[RawImage]) -> dict[str, Any]:
        request = model_pb2.GenerateRequest(
            checkpoint=self._model.checkpoint,
            images=images,
            prompt=with_image(self._teacher.prompt(item, kind)),
            max_new_tokens=self._teacher.max_tokens,
        )
        generation = await self._context.model.generate(self._model, request)
        # PostgreSQL cannot store a NUL.
        return {"text": generation.rationale.replace("\0", ""), "truncated": generation.truncated}
