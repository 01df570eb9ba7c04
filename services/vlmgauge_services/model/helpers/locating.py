"""The Locate call: it takes turns with a detector, a searcher and a segmenter."""

import asyncio
import math
from collections.abc import Callable
from functools import reduce
from typing import TypeVar

import numpy as np

from vlmgauge.core.edits import Mask, box_around
from vlmgauge.core.pixels import Pixels
from vlmgauge.v1 import editing_pb2 as pb
from vlmgauge.wire.messages import to_message
from vlmgauge_services.model.helpers import outlining
from vlmgauge_services.model.helpers.detection import (
    Detection,
    Detector,
    Extent,
    check_searcher,
    load_detector,
    names_class,
    says_more,
    search,
)
from vlmgauge_services.model.helpers.networks import load_embedder
from vlmgauge_services.model.helpers.outlining import Inside
from vlmgauge_services.model.helpers.pool import HelperPool
from vlmgauge_services.model.helpers.segmentation import load_segmenter

_VERSION = "3"

_R = TypeVar("_R")


async def locate(
    helpers: HelperPool, request: pb.LocateRequest, image: Pixels | None
) -> pb.LocateResponse:
    def detect(model: Detector) -> list[Detection]:
        return [] if image is None else model.detect(image)

    detector, objects = await helpers.run(request.detector, load_detector, detect)
    searcher, _ = await helpers.run(request.searcher, load_embedder, check_searcher)
    response = pb.LocateResponse(detector=detector, searcher=searcher, version=_VERSION)
    if request.HasField("segmenter"):
        segmenter, _ = await helpers.run(request.segmenter, load_segmenter, lambda model: None)
        response.segmenter.CopyFrom(segmenter)
    if image is None:
        return response

    finder = _Finder(helpers, response, image, request.element)
    named = [one for one in objects if names_class(request.element, one.label)]
    if request.HasField("segmenter"):
        if named:
            instances = await finder.outline(named, request.whole_class)
        else:
            instances = await finder.search_outlines(objects)
        await asyncio.to_thread(_describe, instances, response)
    else:
        extents = [extent for _, extent in named] or await finder.search_boxes(objects)
        boxes = (_box(extent, image) for extent in extents)
        response.boxes.extend(box for box in boxes if box.left < box.right and box.top < box.bottom)
    if response.boxes:
        response.found_by = "detector" if named else "search"
    return response


class _Finder:
    """Looks for one element in one image, with the weights that `pinned` names."""

    def __init__(
        self, helpers: HelperPool, pinned: pb.LocateResponse, image: Pixels, element: str
    ) -> None:
        self._helpers = helpers
        self._pinned = pinned
        self._image = image
        self._element = element

    async def outline(self, named: list[Detection], whole_class: bool) -> list[Inside]:
        extents = [extent for _, extent in named]
        instances = await self._segmenter(outlining.outline_instances, extents)
        is_narrower = any(says_more(self._element, label) for label, _ in named)
        if is_narrower and len(instances) > 1 and not whole_class:
            return await self._searcher(outlining.as_described, instances)
        return instances

    async def search_outlines(self, objects: list[Detection]) -> list[Inside]:
        hints = await self._searcher(outlining.find_hints, objects)
        candidates = await self._segmenter(outlining.propose, hints, objects)
        return await self._searcher(outlining.choose, candidates)

    async def search_boxes(self, objects: list[Detection]) -> list[Extent]:
        return await self._searcher(search, [extent for _, extent in objects])

    async def _searcher(self, work: Callable[..., _R], *given: object) -> _R:
        _, result = await self._helpers.run(
            self._pinned.searcher,
            load_embedder,
            lambda model: work(model, self._image, self._element, *given),
        )
        return result

    async def _segmenter(self, work: Callable[..., _R], *given: object) -> _R:
        _, result = await self._helpers.run(
            self._pinned.segmenter, load_segmenter, lambda model: work(model, self._image, *given)
        )
        return result


def _describe(instances: list[Inside], response: pb.LocateResponse) -> None:
    if instances:
        response.boxes.extend(to_message(box_around(one), pb.Box) for one in instances)
        response.mask.CopyFrom(to_message(Mask.of(reduce(np.logical_or, instances)), pb.Mask))


def _box(extent: Extent, image: Pixels) -> pb.Box:
    height, width = image.shape[:2]
    return pb.Box(
        left=math.floor(extent.left * width),
        top=math.floor(extent.top * height),
        right=math.ceil(extent.right * width),
        bottom=math.ceil(extent.bottom * height),
    )
