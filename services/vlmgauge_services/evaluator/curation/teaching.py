"""Has a teacher write the rationales of a dataset. Each is cached at once, so work resumes."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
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
from vlmgauge_services.evaluator.peers.faults import cell_fault
from vlmgauge_services.evaluator.peers.model import checkpoint_of, model_identity, parts_of
from vlmgauge_services.evaluator.sweep.images import load_pixels, slots_for
from vlmgauge_services.evaluator.sweep.steps import (
    LOOKUPS_AT_ONCE,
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
    runner = JobRunner(context.store.cache, context.settings.cells_in_flight)
    writing = asyncio.create_task(runner.run(writer.windows(items)))
    writing.add_done_callback(lambda _: writer.written.put_nowait(None))
    try:
        while rationale := await writer.written.get():
            yield to_message({"rationale": rationale}, WriteRationalesResponse)
        await writing
    finally:
        writing.cancel()
        await asyncio.gather(writing, return_exceptions=True)


class _Text(Record):
    text: str
    truncated: bool


class _RationaleWriter:
    def __init__(
        self, context: Context, teacher: Teacher, model: model_pb2.ModelInfo, scope: str
    ) -> None:
        self.written: asyncio.Queue[TeacherRationale | None] = asyncio.Queue()
        self._context = context
        self._teacher = teacher
        self._model = model
        reading = [teacher.max_side, teacher.max_tokens]
        self._identity = digest_of(["teacher", model_identity(model), scope, reading])

    def windows(self, items: Sequence[Item]) -> Iterator[list[Job]]:
        for start in range(0, len(items), LOOKUPS_AT_ONCE):
            yield [
                Job(
                    len(KINDS) * slots_for(item.images, self._teacher.max_side),
                    partial(self._write, item),
                )
                for item in items[start : start + LOOKUPS_AT_ONCE]
            ]

    async def _write(self, item: Item, admission: Admission) -> None:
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

        for kind in KINDS:
            steps, prompt = Steps(admission, {}), self._teacher.prompt(item, kind)
            key = [self._identity, item.images[0].sha256, prompt]
            try:
                fields = dict(await steps.take(key, _Text, partial(generate, prompt)))
                await steps.save()
            except VlmgaugeError as error:
                fields = {"error": cell_fault(error)}
            self.written.put_nowait(
                TeacherRationale(item=item.id, kind=kind, cached=not steps.computed, **fields)
            )

    def _images(self, item: Item) -> list[RawImage]:
        loaded = load_pixels(self._context, item.images, self._teacher.max_side)
        return [pixels_to_message(pixels) for pixels in loaded]
