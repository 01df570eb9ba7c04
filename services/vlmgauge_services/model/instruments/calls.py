"""The Entail and Embed calls of the model service."""

from importlib import import_module
from typing import TYPE_CHECKING

from vlmgauge.core.errors import InputError
from vlmgauge.core.settings import Settings
from vlmgauge.v1.instruments_pb2 import (
    Embedding,
    EmbedRequest,
    EmbedResponse,
    EntailRequest,
    EntailResponse,
)
from vlmgauge.wire.messages import pixels_from_message
from vlmgauge_services.model.instruments.shelf import Shelf
from vlmgauge_services.model.threads import in_daemon_thread

if TYPE_CHECKING:
    from vlmgauge_services.model.instruments.embedding import Embedder

_MOST_INPUTS = 1024


class InstrumentCalls:
    def __init__(self, settings: Settings, shelf: Shelf) -> None:
        self._settings = settings
        self._shelf = shelf

    async def entail(self, request: EntailRequest) -> EntailResponse:
        self._check_texts([request.premise, *request.hypotheses])
        await in_daemon_thread(_import_models)
        from vlmgauge_services.model.instruments.entailment import load_entailer

        pinned, entailments = await self._shelf.run(
            request.model,
            load_entailer,
            lambda entailer: entailer.entail(request.premise, request.hypotheses),
        )
        return EntailResponse(model=pinned, entailments=entailments)

    async def embed(self, request: EmbedRequest) -> EmbedResponse:
        self._check_texts(list(request.texts), len(request.images))
        most = self._settings.max_image_pixels
        if any(image.width * image.height > most for image in request.images):
            raise InputError(f"An image has more than VLMGAUGE_MAX_IMAGE_PIXELS, {most} pixels.")
        images = [pixels_from_message(image) for image in request.images]
        await in_daemon_thread(_import_models)
        from vlmgauge_services.model.instruments.embedding import load_embedder

        def work(embedder: "Embedder") -> EmbedResponse:
            seen = embedder.images(images).tolist() if images else []
            read = embedder.texts(request.texts).tolist() if request.texts else []
            return EmbedResponse(
                images=[Embedding(values=vector) for vector in seen],
                texts=[Embedding(values=vector) for vector in read],
                takes_images=embedder.image_processor is not None,
                takes_texts=embedder.tokenizer is not None,
            )

        pinned, response = await self._shelf.run(request.model, load_embedder, work)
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
    for name in ("embedding", "entailment"):
        import_module(f"{__package__}.{name}")
