"""A judge whose answers a test dictates, served through the real model service."""

import asyncio
import dataclasses
import hashlib

import numpy as np
from PIL import Image

from vlmgauge.core.errors import StateError
from vlmgauge_services.model.backend import Finish, ModelInfo, Prediction


def photo(folder, name="a.png", shade=0):
    Image.new("RGB", (8, 8), (shade, 0, 0)).save(folder / name)
    return folder / name


class ScriptedBackend:
    """Sees everything but unicorns, and finds praise in "lovely" and criticism in "dreary"."""

    def __init__(self):
        self.asked = []
        self.reply = "None"
        self.truncated = self.unpinned = False
        self.weights = "1"

    async def resolve(self, checkpoint):
        digest = hashlib.sha256(self.weights.encode()).hexdigest()
        if checkpoint.digest not in ("", digest):
            raise StateError("The judge has changed.")
        return dataclasses.replace(checkpoint, digest=digest, dtype="float32")

    async def load(self, checkpoint):
        return _Model(self, ModelInfo(checkpoint, "scripted", unpinned=self.unpinned))

    async def close(self):
        pass


class _Model:
    def __init__(self, backend, info):
        self._backend = backend
        self.info = info

    async def score(self, images, questions, answer_prefix):
        return [await self._answer(images, question.turns[-1].parts[-1]) for question in questions]

    async def _answer(self, images, text):
        if text.startswith(("Is snow", "Is a cat", "Does a car")):
            return Prediction((np.log(0.5), np.log(0.49)))
        self._backend.asked.append(text)
        if "sloth" in text:
            await asyncio.Event().wait()
        if "gremlin" in text:
            return Prediction(error="Out of memory.")
        if images:
            yes = "unicorn" not in text
        else:
            yes = ("dreary" if "negative" in text.splitlines()[-1] else "lovely") in text
        mass = 0.01 if "parrot" in text else 0.99
        return Prediction(tuple(np.log(mass * np.array([0.99, 0.01] if yes else [0.01, 0.99]))))

    async def generate(self, images, turns, max_new_tokens):
        yield self._backend.reply
        yield Finish(self._backend.truncated)

    async def close(self):
        pass
