"""A red ball on a green lawn, with a judge and a locator that go by colour."""

import re
from types import SimpleNamespace

import numpy as np

from vlmgauge.core.edits import Mask, box_around
from vlmgauge.v1 import editing_pb2
from vlmgauge.v1.instruments_pb2 import Instrument
from vlmgauge.wire.messages import to_message
from vlmgauge_services.corruption.servicer import CorruptionServicer

BALL = np.s_[30:50, 40:70]
RATIONALE = "A kite flies over a red ball, which makes the image playful."


def lawn(ball=BALL):
    image = np.random.default_rng(0).integers(0, 60, (96, 128, 3), np.uint8)
    image[..., 1] += 120
    if ball:
        image[ball] = (250, 0, 0)
    return image


def mask_of(*windows):
    mask = np.zeros((96, 128), bool)
    for window in windows:
        mask[window] = True
    return mask


def is_red(image):
    return (image[..., 0] > 200) & (image[..., 1] < 60)


class ColourJudge:
    identity = "colours"

    def __init__(self, favourite="ball"):
        self.info = SimpleNamespace(unpinned=False)
        self.favourite = favourite
        self.prompts = []

    async def ask(self, image, questions):
        (question,) = questions
        self.prompts.append(question)
        if "ball" in question:
            return [0.99 if is_red(image).any() else 0.01]
        if "vivid" in question:
            return [0.99 if np.ptp(image, axis=2).mean() > 50 else 0.01]
        return [0.99 if "park" in question else 0.01]

    async def choose(self, image, question, labels):
        """Likes its favourite, and likes the first letter even more."""
        self.prompts.append(question)
        options = re.findall(r"^[A-Z]\. (.*)$", question, re.MULTILINE)
        assert len(options) == len(labels)
        weights = np.array([1.0 + 8 * (self.favourite in option) for option in options])
        weights[0] += 9
        return list(weights / weights.sum())


class Services:
    """Stands for both peers. Region edits and any generative editor are the real ones."""

    def __init__(self, editing=None):
        self.corruption = CorruptionServicer()
        self.editing = editing
        self.outlines = [mask_of(BALL)]
        """What each search finds in turn. The last is found again and again."""
        self.found_by = "detector"
        self.searches = []
        self.version = "1"
        self.faults = {}

    async def call(self, rpc, request, **options):
        if rpc in self.faults:
            raise self.faults[rpc]
        if rpc == "EditRegion":
            return await self.corruption.EditRegion(request, None)
        if rpc == "EditImage":
            return await self.editing.edit_image(request)
        found = mask_of()
        if request.HasField("image"):
            self.searches.append(request)
            found = self.outlines.pop(0) if len(self.outlines) > 1 else self.outlines[0]
        return editing_pb2.LocateResponse(
            detector=Instrument(name=request.detector.name, digest="d" * 64),
            searcher=Instrument(name=request.searcher.name, digest="5" * 64),
            segmenter=Instrument(name=request.segmenter.name, digest="6" * 64),
            boxes=[to_message(box_around(found), editing_pb2.Box)] if found.any() else [],
            mask=to_message(Mask.of(found), editing_pb2.Mask) if found.any() else None,
            found_by=self.found_by,
            version=self.version,
        )
