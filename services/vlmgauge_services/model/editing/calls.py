"""The Locate and EditImage calls of the model service."""

import asyncio
import math
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from vlmgauge.core.errors import ImageError, InputError, SetupError
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.records import is_endpoint
from vlmgauge.core.settings import Settings
from vlmgauge.v1 import editing_pb2 as pb
from vlmgauge.v1.instruments_pb2 import Instrument
from vlmgauge.wire.messages import pixels_from_message, pixels_to_message
from vlmgauge_services.model.editing.endpoint import check_fields, edit_at_endpoint
from vlmgauge_services.model.endpoints import Endpoints
from vlmgauge_services.model.instruments.shelf import Shelf
from vlmgauge_services.model.threads import in_daemon_thread

if TYPE_CHECKING:
    from vlmgauge_services.model.editing.detection import Detection, Detector, Extent
    from vlmgauge_services.model.editing.pipeline import EditPipeline
    from vlmgauge_services.model.instruments.embedding import Embedder

_LOCATOR_VERSION = "2"
_ENDPOINT_VERSION = "1"


class EditingCalls:
    def __init__(self, settings: Settings, shelf: Shelf) -> None:
        self._settings = settings
        self._shelf = shelf
        self._endpoints = Endpoints(settings)

    async def locate(self, request: pb.LocateRequest) -> pb.LocateResponse:
        element = request.element
        image = self._image_of(request, element)
        await in_daemon_thread(lambda: import_module(f"{__package__}.search"))
        from vlmgauge_services.model.editing.detection import load_detector, names_class
        from vlmgauge_services.model.editing.search import check_searcher, search
        from vlmgauge_services.model.instruments.embedding import load_embedder

        def detect(model: "Detector") -> list["Detection"]:
            return [] if image is None else model.detect(image)

        detector, objects = await self._shelf.run(request.detector, load_detector, detect)
        named = [extent for label, extent in objects if names_class(element, label)]

        def look_further(embedder: "Embedder") -> list["Extent"]:
            check_searcher(embedder)
            if image is None or named:
                return []
            return search(embedder, image, element, [extent for _, extent in objects])

        searcher, searched = await self._shelf.run(request.searcher, load_embedder, look_further)
        boxes = [_box(one, request.image.width, request.image.height) for one in named or searched]
        return pb.LocateResponse(
            detector=detector,
            searcher=searcher,
            boxes=[box for box in boxes if box.left < box.right and box.top < box.bottom],
            found_by="detector" if named else "search" if searched else "",
            version=_LOCATOR_VERSION,
        )

    async def edit_image(self, request: pb.EditImageRequest) -> pb.EditImageResponse:
        image = self._image_of(request, request.instruction)
        edit = self._at_endpoint if is_endpoint(request.model.name) else self._in_pipeline
        response, picture = await edit(request, image)
        if picture is not None:
            size = request.image.width, request.image.height
            scaled = await asyncio.to_thread(picture.resize, size, Image.Resampling.LANCZOS)
            response.image.CopyFrom(pixels_to_message(np.asarray(scaled)))
        return response

    async def close(self) -> None:
        await self._endpoints.close()

    async def _at_endpoint(
        self, request: pb.EditImageRequest, image: Pixels | None
    ) -> tuple[pb.EditImageResponse, Image.Image | None]:
        remote = self._endpoints.find(request.model.name, request.model.revision)
        check_fields(request.options)
        pinned = Instrument(name=request.model.name, revision=remote.revision, digest=remote.digest)
        response = pb.EditImageResponse(model=pinned, version=_ENDPOINT_VERSION)
        if image is None:
            return response, None
        return response, await edit_at_endpoint(
            remote, image, request.instruction, request.options, self._settings
        )

    async def _in_pipeline(
        self, request: pb.EditImageRequest, image: Pixels | None
    ) -> tuple[pb.EditImageResponse, Image.Image | None]:
        if find_spec("diffusers") is None:
            raise SetupError(
                "The diffusers editor needs vlmgauge[diffusers] on the model service's machine."
            )
        await in_daemon_thread(lambda: import_module(f"{__package__}.pipeline"))
        from vlmgauge_services.model.editing.pipeline import load_pipeline

        def work(pipeline: "EditPipeline") -> tuple[str, Image.Image | None]:
            if image is None:
                pipeline.arguments(request.options)
                return pipeline.version, None
            picture = pipeline.edit(image, request.instruction, request.seed, request.options)
            return pipeline.version, picture

        pinned, (version, picture) = await self._shelf.run(request.model, load_pipeline, work)
        return pb.EditImageResponse(model=pinned, version=version), picture

    def _image_of(
        self, request: pb.LocateRequest | pb.EditImageRequest, text: str
    ) -> Pixels | None:
        if not request.HasField("image"):
            return None
        most_chars, most_pixels = self._settings.max_question_chars, self._settings.max_image_pixels
        if not text.strip() or len(text) > most_chars:
            raise InputError(f"The element or instruction needs 1 to {most_chars} characters.")
        if request.image.width * request.image.height > most_pixels:
            raise ImageError(f"The image has more than VLMGAUGE_MAX_IMAGE_PIXELS, {most_pixels}.")
        return pixels_from_message(request.image)


def _box(extent: "Extent", width: int, height: int) -> pb.Box:
    return pb.Box(
        left=math.floor(extent.left * width),
        top=math.floor(extent.top * height),
        right=math.ceil(extent.right * width),
        bottom=math.ceil(extent.bottom * height),
    )
