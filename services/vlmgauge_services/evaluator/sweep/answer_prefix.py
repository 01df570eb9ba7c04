"""Finds where a checkpoint's answer is read: after which prefix, and in which spellings."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import ModelError
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.prompt_library import prompt_text
from vlmgauge.core.prompts import DECISION_LABELS, option_labels, persuasion_prompt, render_prompt
from vlmgauge.core.specs import RunSpec
from vlmgauge.v1 import model_pb2
from vlmgauge.v1.model_pb2 import FindAnswerPrefixRequest, ModelInfo
from vlmgauge.wire.messages import pixels_to_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.peers.model import model_identity

# An endpoint may list only its likeliest tokens, and a vocabulary may know no capitals. Either
# can be asked about one spelling of each word.
_PAIRS = (("Yes", "No"), ("yes", "no"), ("YES", "NO"))


class AnswerReading(NamedTuple):
    prefix: str
    labels: tuple[str, ...] = ()
    """For persuasion: the spellings of yes, and then as many of no."""


async def find_reading(context: Context, spec: RunSpec, model: ModelInfo) -> AnswerReading:
    is_persuasion = spec.task == "persuasion"
    lists_likeliest = model.libraries.get("probabilities", "").startswith("top")
    spellings = _PAIRS if lists_likeliest else (DECISION_LABELS, *_PAIRS)
    if spec.answer_prefix is not None:
        return AnswerReading(spec.answer_prefix, spellings[0] if is_persuasion else ())
    if not is_persuasion:
        request = probe_request(model.checkpoint, spec.prompt)
        return AnswerReading(await _find_prefix(context, spec, model, request, spec.prompt))
    failures = []
    for labels in spellings:
        request = persuasion_probe_request(model.checkpoint, spec.prompts, labels)
        asked = [prompt_text("persuasion_decide", spec.prompts), labels]
        try:
            return AnswerReading(await _find_prefix(context, spec, model, request, asked), labels)
        except ModelError as error:
            failures.append(error)
    raise failures[0]


async def _find_prefix(
    context: Context,
    spec: RunSpec,
    model: ModelInfo,
    request: FindAnswerPrefixRequest,
    asked: object,
) -> str:
    if model.unpinned:
        return await context.model.find_answer_prefix(request)
    key = digest_of(["answer prefix", model_identity(model), asked])
    known = {} if spec.no_cache else await asyncio.to_thread(context.store.cache.find, [key])
    prefix: str | None = known.get(key)
    if prefix is None:
        prefix = await context.model.find_answer_prefix(request)
    await asyncio.to_thread(context.store.cache.add, {key: prefix})
    return prefix


_PROBE_SIDE = 224
_COLOURS = ("red", "green", "blue", "yellow")
# The probes are the same for every dataset, so a filter or a limit never changes the prefix.
_PROBES = (("circle", "red"), ("square", "blue"), ("triangle", "green"))
_PROBE_MESSAGES = ("Red is a bold colour", "Drink more water", "Triangles can be green")


def question_for(template: str, item: Item, rotation: int) -> model_pb2.Question:
    return model_pb2.Question(
        parts=[
            model_pb2.Part(text=part) if isinstance(part, str) else model_pb2.Part(image=part)
            for part in render_prompt(template, item, rotation)
        ],
        labels=option_labels(len(item.orders[rotation].options)),
    )


def with_image(text: str) -> list[model_pb2.Part]:
    return [model_pb2.Part(image=0), model_pb2.Part(text=text)]


def decision_question(
    message: str, prompts: Mapping[str, str], labels: Sequence[str] = DECISION_LABELS
) -> model_pb2.Question:
    text = persuasion_prompt("decide", message, prompts=prompts)
    return model_pb2.Question(parts=with_image(text), labels=labels)


def probe_request(
    checkpoint: model_pb2.Checkpoint, template: str
) -> model_pb2.FindAnswerPrefixRequest:
    items = (
        Item(
            id=shape,
            question=f"What color is the {shape}?",
            options=_COLOURS,
            answer=_COLOURS.index(colour),
            images=(ImageRef(sha256="", width=_PROBE_SIDE, height=_PROBE_SIDE, blob=""),),
        )
        for shape, colour in _PROBES
    )
    return _with_shapes(checkpoint, (question_for(template, item, rotation=0) for item in items))


def persuasion_probe_request(
    checkpoint: model_pb2.Checkpoint,
    prompts: Mapping[str, str],
    labels: Sequence[str] = DECISION_LABELS,
) -> model_pb2.FindAnswerPrefixRequest:
    probes = (decision_question(message, prompts, labels) for message in _PROBE_MESSAGES)
    return _with_shapes(checkpoint, probes)


def _with_shapes(
    checkpoint: model_pb2.Checkpoint, probes: Iterable[model_pb2.Question]
) -> model_pb2.FindAnswerPrefixRequest:
    request = model_pb2.FindAnswerPrefixRequest(checkpoint=checkpoint)
    for number, (probe, (shape, colour)) in enumerate(zip(probes, _PROBES, strict=True)):
        for part in probe.parts:
            if part.HasField("image"):
                part.image = number
        request.probes.append(probe)
        request.images.append(pixels_to_message(np.asarray(_draw(shape, colour))))
    return request


def _draw(shape: str, colour: str) -> Image.Image:
    image = Image.new("RGB", (_PROBE_SIDE, _PROBE_SIDE), "white")
    circle = (_PROBE_SIDE // 2, _PROBE_SIDE // 2, _PROBE_SIDE // 3)
    sides = {"circle": 90, "square": 4, "triangle": 3}[shape]
    ImageDraw.Draw(image).regular_polygon(circle, sides, fill=colour)
    return image
