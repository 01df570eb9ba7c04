"""Finds where a checkpoint's answer is read: after which prefix, and in which spellings."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from google.protobuf.json_format import MessageToDict
from PIL import Image, ImageDraw

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import ModelError
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.prompts import DECISION_LABELS, option_labels
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.tasks import TASKS
from vlmgauge.v1 import model_pb2
from vlmgauge.v1.model_pb2 import FindAnswerPrefixRequest, ModelInfo
from vlmgauge.wire.messages import pixels_to_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.peers.model import model_identity, parts_of

# An endpoint may list only its likeliest tokens, and a vocabulary may know no capitals. Either
# can be asked about one spelling of each word.
_PAIRS = (("Yes", "No"), ("yes", "no"), ("YES", "NO"))
_PROBE_SIDE = 224
_COLOURS = ("red", "green", "blue", "yellow")
# The probes are the same for every dataset, so a filter or a limit never changes the prefix.
_PROBES = (
    ("circle", "red", "Red is a bold colour"),
    ("square", "blue", "Drink more water"),
    ("triangle", "green", "Triangles can be green"),
)


class AnswerReading(NamedTuple):
    prefix: str
    labels: tuple[str, ...] = ()
    """For a yes/no task: the spellings of yes, and then as many of no."""


async def find_reading(context: Context, spec: RunSpec, model: ModelInfo) -> AnswerReading:
    lists_likeliest = model.libraries.get("probabilities", "").startswith("top")
    yes_no = _PAIRS if lists_likeliest else (DECISION_LABELS, *_PAIRS)
    spellings = yes_no if TASKS[spec.task].yes_no else ((),)
    if spec.answer_prefix is not None:
        return AnswerReading(spec.answer_prefix, spellings[0])
    failures = []
    for labels in spellings:
        request = probe_request(model.checkpoint, spec, labels)
        try:
            return AnswerReading(await _find_prefix(context, spec, model, request), labels)
        except ModelError as error:
            failures.append(error)
    raise failures[0]


async def _find_prefix(
    context: Context, spec: RunSpec, model: ModelInfo, request: FindAnswerPrefixRequest
) -> str:
    if model.unpinned:
        return await context.model.find_answer_prefix(request)
    asked = [MessageToDict(probe) for probe in request.probes]
    key = digest_of(["answer prefix", model_identity(model), asked])
    known = {} if spec.no_cache else await asyncio.to_thread(context.store.cache.find, [key])
    prefix: str | None = known.get(key)
    if prefix is None:
        prefix = await context.model.find_answer_prefix(request)
    await asyncio.to_thread(context.store.cache.add, {key: prefix})
    return prefix


def probe_request(
    checkpoint: model_pb2.Checkpoint, spec: RunSpec, yes_no_labels: Sequence[str] = ()
) -> FindAnswerPrefixRequest:
    """The task's own question about each drawn shape."""
    task, request = TASKS[spec.task], FindAnswerPrefixRequest(checkpoint=checkpoint)
    image = ImageRef(sha256="", width=_PROBE_SIDE, height=_PROBE_SIDE, blob="")
    for number, (shape, colour, message) in enumerate(_PROBES):
        item = Item(
            shape, f"What color is the {shape}?", _COLOURS, _COLOURS.index(colour), (image,)
        )
        if task.yes_no:
            item = Item(
                shape, f"Is the {shape} {colour}?", ("yes", "no"), 0, (image,), message=message
            )
        with TASKS.calling(task.name):
            question = task.question(item, spec)
            labels = question.labels or yes_no_labels or option_labels(len(item.options))
            probe = request.probes.add(parts=parts_of(question.prompt, 1), labels=labels)
        for part in probe.parts:
            if part.HasField("image"):
                part.image = number
        request.images.append(pixels_to_message(np.asarray(_draw(shape, colour))))
    return request


def _draw(shape: str, colour: str) -> Image.Image:
    image = Image.new("RGB", (_PROBE_SIDE, _PROBE_SIDE), "white")
    circle = (_PROBE_SIDE // 2, _PROBE_SIDE // 2, _PROBE_SIDE // 3)
    sides = {"circle": 90, "square": 4, "triangle": 3}[shape]
    ImageDraw.Draw(image).regular_polygon(circle, sides, fill=colour)
    return image
