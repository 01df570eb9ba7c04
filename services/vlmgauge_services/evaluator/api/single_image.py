"""The evaluator's calls about one image. Each works out one cell, with a run's own code.

They share the cache of results with runs, and store no image, dataset or run.
"""

import asyncio
from collections.abc import Iterator
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

from PIL import Image

from vlmgauge.core.cells import FREE_TEXT_TASK, Cell
from vlmgauge.core.conditions import CLEAN, Condition, check_corruption
from vlmgauge.core.errors import InputError, ModelError
from vlmgauge.core.images import decode_image, describe_image, limit_side, png_of, stored_size
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.records import validate
from vlmgauge.core.single_image import REPLY_TOKENS, ImageReply, ImageScore, ImageSpec
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.tasks import Reply
from vlmgauge.datasets import Example, ReadOptions, check_items, load_dataset
from vlmgauge.metrics.cautions import LOW_MASS
from vlmgauge.metrics.formulas import UNLISTED_TOLERANCE
from vlmgauge.v1 import single_image_pb2 as api
from vlmgauge.v1.corruption_pb2 import Engine
from vlmgauge.wire.messages import from_message, pixels_from_message, pixels_to_message, to_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.memory import cost_of_decoding, cost_of_showing
from vlmgauge_services.evaluator.peers.model import checkpoint_of
from vlmgauge_services.evaluator.store.datasets import ImageStore
from vlmgauge_services.evaluator.sweep.deferred_loads import DeferredLoads
from vlmgauge_services.evaluator.sweep.images import VisitImages
from vlmgauge_services.evaluator.sweep.plan import Plan
from vlmgauge_services.evaluator.sweep.quarantine import Quarantine
from vlmgauge_services.evaluator.sweep.resolved import ResolvedRun
from vlmgauge_services.evaluator.sweep.steps import Admission, Job, JobRunner, Steps
from vlmgauge_services.evaluator.tasks.answer_prefix import find_reading
from vlmgauge_services.evaluator.tasks.reading_check import check_reading
from vlmgauge_services.evaluator.tasks.respondent import CellRespondent


async def score_image(context: Context, request: api.ScoreImageRequest) -> api.ImageScore:
    if not request.options:
        raise InputError("There are no options. For a reply in words, use generate.")
    asked = await _read_request(context, request, request.question)
    item = replace(asked.item, options=tuple(request.options), hint=request.hint or None)
    item = await asyncio.to_thread(_as_a_row, context, item)
    cell, notices = await _cell(context, asked._replace(item=item))
    pick = Reply(probs=cell.probs, margin=cell.margin).pick
    score = ImageScore(
        options=item.options,
        probs=cell.probs,
        pick=pick,
        text=item.options[pick],
        option_mass=cell.option_mass,
        thinking=cell.rationale or "",
        warnings=(*_doubts(cell), *notices),
    )
    return to_message(score, api.ImageScore)


async def generate_reply(context: Context, request: api.GenerateReplyRequest) -> api.ImageReply:
    if not request.prompt.strip():
        raise InputError("The prompt is empty.")
    tokens = request.reply_tokens if request.HasField("reply_tokens") else REPLY_TOKENS
    word_for_word = {"task": FREE_TEXT_TASK, "prompt": "{question}", "reply_tokens": tokens}
    asked = await _read_request(context, request, request.prompt, **word_for_word)
    check_items([asked.item], context.settings)
    cell, notices = await _cell(context, asked)
    reply = ImageReply(
        text=cell.reply or "",
        truncated=bool(cell.reply_truncated),
        thinking=cell.rationale or "",
        warnings=(*_doubts(cell), *notices),
    )
    return to_message(reply, api.ImageReply)


async def corrupt_image(
    context: Context, request: api.CorruptImageRequest
) -> api.CorruptImageResponse:
    shown = from_message(request, ImageSpec)
    if shown.corruption is None:
        raise InputError("Name a corruption, or none for the clean image as it is decoded.")
    condition, file = shown.condition(), _file_of(request)
    size = await asyncio.to_thread(stored_size, file, context.settings)
    async with context.memory.holding(cost_of_showing([size], shown.max_side)):
        return api.CorruptImageResponse(png=await _as_shown(context, file, shown, condition))


async def _as_shown(context: Context, file: bytes, shown: ImageSpec, condition: Condition) -> bytes:
    pixels = await asyncio.to_thread(
        lambda: limit_side(decode_image(file, context.settings), shown.max_side)
    )
    if condition != CLEAN:
        engine = await _engine(context, shown.engine, condition)
        clean = await asyncio.to_thread(pixels_to_message, pixels)
        variants = await context.corruption.corrupt(clean, [condition], shown.seed, engine)
        pixels = pixels_from_message(variants[condition])
    return await asyncio.to_thread(png_of, pixels)


class _Asked(NamedTuple):
    spec: RunSpec
    item: Item
    file: bytes
    condition: Condition


class _RequestImage(ImageStore):
    """Stands in for the folder of images, which would keep every photo that anyone asked about."""

    def __init__(self, file: bytes) -> None:
        self._file = file

    def read(self, image: ImageRef) -> bytes:
        return self._file


def _file_of(request: Any) -> bytes:
    if not request.image:
        raise InputError("The request has no image. With curl, send it as -F image=@FILE.")
    return bytes(request.image)


async def _read_request(context: Context, request: Any, question: str, **fixed: object) -> _Asked:
    fields, file = from_message(request, dict[str, Any]), _file_of(request)
    condition = validate(fields, ImageSpec).condition()
    given = {name: value for name, value in fields.items() if name in RunSpec.model_fields}
    grid = {"dataset": "unset", "corruptions": [condition.corruption or "none"]}
    spec = validate(given | grid | fixed, RunSpec)
    size = await asyncio.to_thread(stored_size, file, context.settings)
    async with context.memory.holding(cost_of_decoding([size])):
        image = await asyncio.to_thread(describe_image, file, context.settings)
    return _Asked(spec, Item("image", question, (), None, (image,)), file, condition)


def _as_a_row(context: Context, item: Item) -> Item:
    """A dataset's reader tidies text, as in "A. cat", and a run's prompt holds the tidied text."""
    # First, since the reader's errors speak of rows and columns.
    check_items([item], context.settings)
    # The words do not depend on the pixels, so the real image is not decoded again.
    dot = Image.new("RGB", (1, 1))
    row = Example(image=dot, question=item.question, options=item.options, hint=item.hint)
    with load_dataset([row], ReadOptions(unlabelled=True), limits=context.settings) as dataset:
        return replace(dataset.items[0], id=item.id, images=item.images)


async def _engine(context: Context, name: str, condition: Condition) -> Engine:
    if condition.corruption is None:
        return Engine()
    engine = await context.corruption.engine(name)
    check_corruption(condition.corruption, engine.corruptions)
    return engine


async def _cell(context: Context, asked: _Asked) -> tuple[Cell, tuple[str, ...]]:
    """The cell, and the notices that a run of it would give."""
    spec, store = asked.spec, copy(context.store)
    store.images = _RequestImage(asked.file)
    context = replace(context, store=store)
    plan = Plan(spec, [asked.item])
    if spec.has_rationales:
        raise InputError(f"The {spec.task} task asks for rationales, and so needs a run.")
    (item,) = plan.items
    (empty,) = plan.empty_cells(item, 0, asked.condition)
    engine = await _engine(context, spec.engine, asked.condition)
    # Nobody watches a single call, so news of a load goes nowhere.
    loads = DeferredLoads(context, lambda: nullcontext(lambda _: None), no_cache=spec.no_cache)
    quarantine = Quarantine(context)

    async def examine(admission: Admission) -> tuple[Cell, tuple[str, ...]]:
        model = await loads.checkpoint(checkpoint_of(spec))
        reading = await find_reading(context, loads, spec, model)
        resolved = ResolvedRun(spec, model, engine, *reading)
        prefix, notices = await check_reading(context, loads, resolved, plan.items, quarantine)
        resolved = replace(resolved, answer_prefix=prefix)
        images = VisitImages(context, resolved, item.images)
        steps = Steps(admission, {}, loads.wait)
        cell = await CellRespondent(context.model, resolved, item, empty, images, steps).examined()
        await steps.save()
        return cell, (*model.notices, *notices)

    runner = JobRunner(context, slots=1, no_cache=spec.no_cache)
    cost = cost_of_showing(item.images, spec.max_side)
    job = Job(1, cost, lambda admission: loads.during(examine(admission)))
    ((cell, notices),) = [result async for result in runner.results([job])]
    if cell.unanswered:
        raise ModelError(
            f"{spec.model} was still thinking after {spec.thinking_tokens} tokens, so it has no "
            "answer. --thinking-tokens allows more."
        )
    return cell, notices


def _doubts(cell: Cell) -> Iterator[str]:
    if cell.option_mass is not None and cell.option_mass < LOW_MASS:
        yield (
            f"The option labels hold only {cell.option_mass:.2g} of the probability, so the result "
            "may be noise. Check the prompt and the answer prefix."
        )
    if cell.bounded:
        yield (
            "The endpoint did not list every option, so the probabilities are right only to "
            f"within {UNLISTED_TOLERANCE}."
        )
    if cell.reply_truncated:
        yield "The reply was cut short. --reply-tokens allows a longer one."
