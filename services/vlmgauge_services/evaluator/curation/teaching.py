"""Has a teacher write the rationales of a dataset. Each is cached at once, so work resumes."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import VlmgaugeError
from vlmgauge.core.items import Item
from vlmgauge.core.judges import JudgeSpec
from vlmgauge.core.records import Record
from vlmgauge.curation.teaching.teacher import (
    KINDS,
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
from vlmgauge_services.evaluator.memory import cost_of_showing
from vlmgauge_services.evaluator.peers.faults import cell_fault
from vlmgauge_services.evaluator.peers.model import checkpoint_of, model_identity, parts_of
from vlmgauge_services.evaluator.sweep.images import load_pixels, slots_for
from vlmgauge_services.evaluator.sweep.steps import (
    Admission,
    Job,
    JobRunner,
    Steps,
)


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
    model = await context.model.load(checkpoint_of(teacher))
    for notice in model.notices:
        yield WriteRationalesResponse(warning=f"The teacher: {notice}")
    for warning in panel.warnings_for(model.checkpoint.digest) if panel else ():
        yield WriteRationalesResponse(warning=warning)
    yield WriteRationalesResponse(weights_digest="" if model.unpinned else model.checkpoint.digest)

    # Weights that may change unseen serve one request only, which can then still be resumed.
    scope = (request.request_id or uuid.uuid4().hex) if model.unpinned else ""
    writer = _RationaleWriter(context, teacher, model, scope)
    runner = JobRunner(context, context.settings.cells_in_flight)
    jobs = [
        Job(
            len(KINDS) * slots_for(item.images, teacher.max_side),
            cost_of_showing(item.images, teacher.max_side),
            partial(writer.write, item),
        )
        for item in items
    ]
    async with aclosing(runner.results(jobs)) as results:
        async for rationales in results:
            for rationale in rationales:
                yield to_message({"rationale": rationale}, WriteRationalesResponse)


class _Text(Record):
    text: str
    truncated: bool


class _RationaleWriter:
    def __init__(
        self, context: Context, teacher: Teacher, model: model_pb2.ModelInfo, scope: str
    ) -> None:
        self._context = context
        self._teacher = teacher
        self._model = model
        reading = [teacher.max_side, teacher.max_tokens]
        self._identity = digest_of(["teacher", model_identity(model), scope, reading])

    async def write(self, item: Item, admission: Admission) -> list[TeacherRationale]:
        """An item's rationales are written in turn, so that they share one pass over its image."""
        images: list[RawImage] = []

        async def generate(prompt: str) -> _Text:
            images[:] = images or await asyncio.to_thread(self._images, item)
            request = model_pb2.GenerateRequest(
                checkpoint=self._model.checkpoint,
                images=images,
                prompt=parts_of(prompt, 1),
                max_new_tokens=self._teacher.max_tokens,
            )
            generation = await self._context.model.generate(self._model, request)
            # PostgreSQL cannot store a NUL.
            return _Text(
                text=generation.rationale.replace("\0", ""), truncated=generation.truncated
            )

        rationales = []
        for kind in KINDS:
            steps, prompt = Steps(admission, {}), self._teacher.prompt(item, kind)
            key = [self._identity, item.images[0].sha256, prompt]
            try:
                fields = dict(await steps.take(key, _Text, partial(generate, prompt)))
                await steps.save()
            except VlmgaugeError as error:
                fields = {"error": cell_fault(error)}
            cached = not steps.computed
            rationales.append(TeacherRationale(item=item.id, kind=kind, cached=cached, **fields))
        return rationales

    def _images(self, item: Item) -> list[RawImage]:
        loaded = load_pixels(self._context, item.images, self._teacher.max_side)
        return [pixels_to_message(pixels) for pixels in loaded]
