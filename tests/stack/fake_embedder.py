"""An embedder that needs no torch. Like images, and texts with the same words, lie close."""

import zlib

import numpy as np

from vlmgauge.v1.instruments_pb2 import Embedding, EmbedResponse, Instrument
from vlmgauge.wire.messages import pixels_from_message
from vlmgauge_services.model.servicer import ModelServicer

_WIDTH = 256


def install_embedder(monkeypatch):
    """Gives the list of requests that the model service gets."""
    requests = []

    async def embed(servicer, request, context):
        requests.append(request)
        return EmbedResponse(
            model=Instrument(name=request.model.name, digest=f"digest of {request.model.name}"),
            images=[
                _unit(pixels_from_message(one).flat[:_WIDTH] - 127.5) for one in request.images
            ],
            texts=[_unit(word_counts(text)) for text in request.texts],
            takes_images="MiniLM" not in request.model.name,
            takes_texts=True,
        )

    monkeypatch.setattr(ModelServicer, "Embed", embed, raising=False)
    return requests


def word_counts(text):
    places = [zlib.crc32(word.encode()) % _WIDTH for word in text.split()]
    return np.bincount(places, minlength=_WIDTH)


def _unit(vector):
    return Embedding(values=vector / np.linalg.norm(vector))
