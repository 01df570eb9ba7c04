"""Embeddings from the model service, cached by the embedder's weights and the content."""

import asyncio
import base64
from collections.abc import Awaitable, Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import InputError, ModelError, ServiceError
from vlmgauge.core.items import ImageRef
from vlmgauge.curation.selecting.records import DEFAULT_TEXT_EMBEDDER
from vlmgauge.v1.instruments_pb2 import Embedding, EmbedRequest, EmbedResponse, Instrument
from vlmgauge.v1.teaching_pb2 import EmbedTextsRequest
from vlmgauge.wire.messages import pixels_to_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.memory import cost_of_showing
from vlmgauge_services.evaluator.sweep.images import load_pixels

_MAX_TEXTS = 256
_PIXELS_PER_CALL = 8_000_000
_STORED_AS = np.dtype("<f4")


class Embedder:
    def __init__(self, context: Context, model: Instrument) -> None:
        self._context = context
        self.model = model

    @classmethod
    async def open(cls, context: Context, name: str, *, for_images: bool) -> Self:
        """Load the model, and stay on its present weights."""
        loaded = await context.model.call("Embed", EmbedRequest(model=Instrument(name=name)))
        if not (loaded.takes_images if for_images else loaded.takes_texts):
            raise ModelError(f"{name} does not embed {'images' if for_images else 'text'}.")
        return cls(context, loaded.model)

    async def texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        async def embed(missing: Sequence[int]) -> Sequence[Embedding]:
            return (await self._call(EmbedRequest(texts=[texts[n] for n in missing]))).texts

        return await self._cached([("text", text) for text in texts], embed)

    async def images(self, images: Sequence[ImageRef]) -> NDArray[np.float32]:
        async def embed(missing: Sequence[int]) -> Sequence[Embedding]:
            waiting = [images[n] for n in reversed(missing)]
            embeddings: list[Embedding] = []
            while waiting:
                batch = self._take_images(waiting)
                async with self._context.memory.holding(cost_of_showing(batch, None)):
                    response = await self._call(await asyncio.to_thread(self._request, batch))
                embeddings += response.images
            return embeddings

        return await self._cached([("image", image.sha256) for image in images], embed)

    def _take_images(self, waiting: list[ImageRef]) -> list[ImageRef]:
        batch = [waiting.pop()]
        while (
            waiting
            and sum(image.width * image.height for image in batch) < _PIXELS_PER_CALL
            and cost_of_showing([*batch, waiting[-1]], None) <= self._context.memory.limit
        ):
            batch.append(waiting.pop())
        return batch

    def _request(self, images: Sequence[ImageRef]) -> EmbedRequest:
        return EmbedRequest(images=map(pixels_to_message, load_pixels(self._context, images, None)))

    async def _call(self, request: EmbedRequest) -> EmbedResponse:
        request.model.CopyFrom(self.model)
        deadline = self._context.settings.call_deadline_seconds
        response: EmbedResponse = await self._context.model.call("Embed", request, timeout=deadline)
        return response

    async def _cached(
        self,
        contents: Sequence[tuple[str, str]],
        embed: Callable[[Sequence[int]], Awaitable[Sequence[Embedding]]],
    ) -> NDArray[np.float32]:
        cache = self._context.store.cache
        keys = [digest_of(["embedding", self.model.digest, content]) for content in contents]
        known = await asyncio.to_thread(cache.find, keys)
        if missing := {key: n for n, key in enumerate(keys) if key not in known}:
            embeddings = await embed(list(missing.values()))
            known |= zip(missing, map(self._packed, embeddings), strict=True)
        # Those that were found are marked as used too, so that pruning spares them.
        await asyncio.to_thread(cache.add, known)
        return np.array([np.frombuffer(base64.b64decode(known[key]), _STORED_AS) for key in keys])

    def _packed(self, embedding: Embedding) -> str:
        vector = np.array(embedding.values, _STORED_AS)
        if not abs(np.linalg.norm(vector) - 1) < 1e-2:
            raise ServiceError(f"{self.model.name} gave an embedding whose length is not 1.")
        return base64.b64encode(vector.tobytes()).decode()


async def embed_texts(context: Context, request: EmbedTextsRequest) -> EmbedResponse:
    if len(request.texts) > _MAX_TEXTS:
        raise InputError(f"One call embeds up to {_MAX_TEXTS} texts, not {len(request.texts):,}.")
    if max(map(len, request.texts), default=0) > (most := context.settings.max_question_chars):
        raise InputError(f"A text has over {most:,} characters (VLMGAUGE_MAX_QUESTION_CHARS).")
    name = request.model or DEFAULT_TEXT_EMBEDDER
    embedder = await Embedder.open(context, name, for_images=False)
    vectors = await embedder.texts(list(request.texts))
    texts = [Embedding(values=vector) for vector in vectors.tolist()]
    return EmbedResponse(model=embedder.model, texts=texts, takes_texts=True)
