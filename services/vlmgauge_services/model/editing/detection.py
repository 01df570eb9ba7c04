"""An object detector, and which of its classes a phrase names."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image

from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.instruments.networks import LOCAL, load_network

_LEAST_SCORE = 0.6
# Under DETR's usual 800 and 1333, for less than half the work.
_SHORT_SIDE, _LONG_SIDE, _LEAST_SIDE = 512, 853, 32
_PERSON = re.compile(r"(?:wo)?m[ae]n|people|child(?:ren)?|(?:boy|girl|kid|player|soldier)s?")


class Extent(NamedTuple):
    """A rectangle, in shares of the image's width and height."""

    left: float
    top: float
    right: float
    bottom: float


class Detection(NamedTuple):
    label: str
    extent: Extent


@dataclass(frozen=True)
class Detector:
    network: Any
    processor: Any
    device: torch.device

    def detect(self, image: Pixels) -> list[Detection]:
        picture = Image.fromarray(image)
        scale = min(_SHORT_SIDE / min(picture.size), _LONG_SIDE / max(picture.size))
        width, height = (max(round(side * scale), _LEAST_SIDE) for side in picture.size)
        inputs = self.processor(
            images=picture.resize((width, height)), do_resize=False, return_tensors="pt"
        )
        (found,) = self.processor.post_process_object_detection(
            self.network(**inputs.to(self.device)), threshold=_LEAST_SCORE, target_sizes=[(1, 1)]
        )
        boxes = found["boxes"].clamp(0, 1).tolist()
        return [
            Detection(self.network.config.id2label[label], Extent(*box))
            for label, box in zip(found["labels"].tolist(), boxes, strict=True)
        ]


def load_detector(folder: Path, device: torch.device) -> Detector:
    network = load_network(transformers.AutoModelForObjectDetection, folder, device)
    processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **LOCAL)
    return Detector(network, processor, device)


def names_class(element: str, label: str) -> bool:
    """By the last word: "a phone" names cell phones, and "a bus stop" does not name buses."""
    words, wanted = re.findall(r"\w+", element.lower()), label.lower().split()
    if not words or not wanted:
        return False
    if wanted == ["person"] and _PERSON.fullmatch(words[-1]):
        return True
    return words[-1] in (wanted[-1], f"{wanted[-1]}s", f"{wanted[-1]}es")
