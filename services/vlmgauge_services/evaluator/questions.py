"""Items as the model service's questions, and the probes that find an answer prefix."""

import numpy as np
from PIL import Image, ImageDraw

from vlmgauge.items import ImageRef, Item
from vlmgauge.pixels import pixels_to_message
from vlmgauge.prompts import option_labels, render_prompt
from vlmgauge.v1 import model_pb2

_PROBE_SIDE = 224
_COLOURS = ("red", "green", "blue", "yellow")
# The probes are the same for every dataset, so a filter or a limit never changes the prefix.
_PROBES = (("circle", "red"), ("square", "blue"), ("triangle", "green"))


def question_for(template: str, item: Item, rotation: int) -> model_pb2.Question:
    return model_pb2.Question(
        parts=[
            model_pb2.Part(text=part) if isinstance(part, str) else model_pb2.Part(image=part)
            for part in render_prompt(template, item, rotation)
        ],
        labels=option_labels(len(item.orders[rotation].options)),
    )


def probe_request(
    checkpoint: model_pb2.Checkpoint, template: str
) -> model_pb2.FindAnswerPrefixRequest:
    request = model_pb2.FindAnswerPrefixRequest(checkpoint=checkpoint)
    for number, (shape, colour) in enumerate(_PROBES):
        item = Item(
            id=shape,
            question=f"What color is the {shape}?",
            options=_COLOURS,
            answer=_COLOURS.index(colour),
            images=(ImageRef(sha256="", width=_PROBE_SIDE, height=_PROBE_SIDE, blob=""),),
        )
        probe = question_for(template, item, rotation=0)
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
