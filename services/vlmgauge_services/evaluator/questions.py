"""Items as the model service's questions, and the probes that find an answer prefix."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.prompts import DECISION_LABELS, option_labels, persuasion_prompt, render_prompt
from vlmgauge.v1 import model_pb2
from vlmgauge.wire.messages import pixels_to_message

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
