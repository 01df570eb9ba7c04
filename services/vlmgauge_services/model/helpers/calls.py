"""The Entail, Classify, Embed, Locate and EditImage calls of the model service."""

import asyncio
import base64
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from vlmgauge.core.errors import ImageError, InputError, SetupError
from vlmgauge.core.images import decode_image, encode_png
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.records import is_endpoint
from vlmgauge.core.settings import Limits, Settings
from vlmgauge.v1 import editing_pb2 as pb
from vlmgauge.v1.instruments_pb2 import (
    ClassifyRequest,
    ClassifyResponse,
    Embedding,
    EmbedRequest,
    EmbedResponse,
    EntailRequest,
    EntailResponse,
    Instrument,
)
from vlmgauge.wire.messages import pixels_from_message, pixels_to_message
from vlmgauge_services.model.backends.endpoint.client import BadReplyError, Endpoints, RemoteModel
from vlmgauge_services.model.helpers.pool import HelperPool
from vlmgauge_services.model.threads import in_daemon_thread

if TYPE_CHECKING:
    from vlmgauge_services.model.helpers.editing import EditPipeline
    from vlmgauge_services.model.helpers.networks import Embedder

_MOST_INPUTS = 1024


class InstrumentCalls:
    def __init__(self, settings: Settings, helpers: HelperPool) -> None:
        self._settings = settings
        self._helpers = helpers

    async def entail(self, request: EntailRequest) -> EntailResponse:
        self._check_texts([request.premise, *request.hypotheses])
        await in_daemon_thread(_import_models)
        from vlmgauge_services.model.helpers.networks import load_entailer

        pinned, entailments = await self._helpers.run(
            request.model,
            load_entailer,
            lambda entailer: entailer.entail(request.premise, request.hypotheses),
        )
        return EntailResponse(model=pinned, entailments=entailments)

    async def classify(self, request: ClassifyRequest) -> ClassifyResponse:
        self._check_texts([request.text])
        await in_daemon_thread(_import_models)
        from vlmgauge_services.model.helpers.classification import load_classifier

        pinned, probabilities = await self._helpers.run(
            request.model, load_classifier, lambda classifier: classifier.classify(request.text)
        )
        return ClassifyResponse(model=pinned, probabilities=probabilities)

    async def embed(self, request: EmbedRequest) -> EmbedResponse:
        self._check_texts(list(request.texts), len(request.images))
        most = self._settings.max_image_pixels
        if any(image.width * image.height > most for image in request.images):
            raise InputError(f"An image has more than VLMGAUGE_MAX_IMAGE_PIXELS, {most} pixels.")
        images = [pixels_from_message(image) for image in request.images]
        await in_daemon_thread(_import_models)
        from vlmgauge_services.model.helpers.networks import load_embedder

        def work(embedder: "Embedder") -> EmbedResponse:
            seen = embedder.images(images).tolist() if images else []
            read = embedder.texts(request.texts).tolist() if request.texts else []
            return EmbedResponse(
                images=[Embedding(values=vector) for vector in seen],
                texts=[Embedding(values=vector) for vector in read],
                takes_images=embedder.image_processor is not None,
                takes_texts=embedder.tokenizer is not None,
            )

        pinned, response = await self._helpers.run(request.model, load_embedder, work)
        response.model.CopyFrom(pinned)
        return response

    def _check_texts(self, texts: list[str], images: int = 0) -> None:
        if len(texts) + images > _MOST_INPUTS:
            raise InputError(f"One call takes at most {_MOST_INPUTS} images and texts.")
        most = self._settings.max_question_chars
        if (longest := max(map(len, texts), default=0)) > most:
            raise InputError(
                f"A text has {longest} characters, and VLMGAUGE_MAX_QUESTION_CHARS is {most}."
            )


def _import_models() -> None:
    """Importing torch takes seconds, which the event loop must not spend."""
    import_module(f"{__package__}.networks")


_ENDPOINT_VERSION = "1"


class EditingCalls:
    def __init__(self, settings: Settings, helpers: HelperPool) -> None:
        self._settings = settings
        self._helpers = helpers
        self._endpoints = Endpoints(settings)

    async def locate(self, request: pb.LocateRequest) -> pb.LocateResponse:
        image = self._image_of(request, request.element)
        await in_daemon_thread(lambda: import_module(f"{__package__}.locating"))
        from vlmgauge_services.model.helpers.locating import locate

        return await locate(self._helpers, request, image)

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
        await in_daemon_thread(lambda: import_module(f"{__package__}.editing"))
        from vlmgauge_services.model.helpers.editing import load_pipeline

        def work(pipeline: "EditPipeline") -> tuple[str, Image.Image | None]:
            if image is None:
                pipeline.arguments(request.options)
                return pipeline.version, None
            picture = pipeline.edit(image, request.instruction, request.seed, request.options)
            return pipeline.version, picture

        pinned, (version, picture) = await self._helpers.run(request.model, load_pipeline, work)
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


_OWN_FIELDS = frozenset({"image", "model", "prompt", "n", "stream"})


def check_fields(options: Mapping[str, str]) -> None:
    if taken := sorted(_OWN_FIELDS & options.keys()):
        raise InputError(f"The editor's options may not set {', '.join(taken)}.")


async def edit_at_endpoint(
    remote: RemoteModel, image: Pixels, instruction: str, options: Mapping[str, str], limits: Limits
) -> Image.Image:
    png = await asyncio.to_thread(encode_png, Image.fromarray(image), limits)
    # No response_format: OpenAI's current models always send base64, and refuse that field.
    reply = await remote.client.post(
        "images/edits",
        data={**options, "model": remote.model, "prompt": instruction},
        files={"image": ("image.png", png, "image/png")},
    )
    try:
        encoded = reply["data"][0]["b64_json"]
        file = base64.b64decode(encoded, validate=True)
    except (LookupError, TypeError, ValueError):
        # A link is never followed, since it could lead anywhere.
        raise BadReplyError(
            f"{remote.client.url} sent no image in base64. If it sends links, give the editor the "
            "option response_format=b64_json."
        ) from None
    try:
        return Image.fromarray(await asyncio.to_thread(decode_image, file, limits))
    except InputError as error:
        raise BadReplyError(f"{remote.client.url} sent a bad image: {error}") from None
