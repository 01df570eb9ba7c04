"""A model that needs no torch, served through the real model service.

A checkpoint is a folder with a weights.json. The probabilities are a fixed function of the weights,
the pixels and the prompt, and lean by `skill` towards an option that reads "right". Checkpoints
with the same `base` say that they share weights.
"""

import asyncio
import dataclasses
import hashlib
import json
import os
import re
from pathlib import Path

import numpy as np

from vlmgauge.core.errors import ModelError, StateError
from vlmgauge.wire.channels import current_run
from vlmgauge_services.model.backend import Finish, ModelInfo, Prediction, SharedWeights
from vlmgauge_services.model.fingerprints import Pinned

_DEFAULTS = {"skill": 2.0, "seed": 0, "delay": 0.0, "mass": 0.99, "several_images": True}


def write_checkpoint(folder, **weights):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "weights.json").write_text(json.dumps(_DEFAULTS | weights))
    return folder


class FakeBackend:
    def __init__(self):
        self.name = "fake"
        self.questions = []
        """(checkpoint name, pixel digests, parts) of everything that was scored for a cell."""
        self.loads = []
        """The name of each checkpoint that was loaded."""
        self.reports = {}
        """Fields of `ModelInfo` that loads report otherwise, with no change in the fingerprint."""
        self.refuses = "poison"
        self.open = asyncio.Event()
        self.open.set()
        self.close_after = None
        self.waiting = self.most_waiting = 0

    async def resolve(self, checkpoint):
        path = Path(checkpoint.name, "weights.json")
        if not path.is_file():
            raise ModelError(f"There is no checkpoint {checkpoint.name!r}.")
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        if checkpoint.digest not in ("", digest):
            raise StateError(f"{checkpoint.name} has changed.")
        base = json.loads(path.read_text()).get("base")
        return dataclasses.replace(
            checkpoint,
            digest=digest,
            dtype=checkpoint.dtype or "float32",
            shared=SharedWeights(base, 0) if base else None,
        )

    async def pin(self, checkpoint):
        return Pinned(await self.resolve(checkpoint), self.name, (Path(checkpoint.name),))

    async def load(self, checkpoint):
        self.loads.append(checkpoint.name)
        return _FakeModel(self, checkpoint)

    async def close(self):
        pass


class _FakeModel:
    def __init__(self, backend, checkpoint):
        self._backend = backend
        self._checkpoint = checkpoint
        self._weights = json.loads(Path(checkpoint.name, "weights.json").read_text())
        self._device = asyncio.Lock()
        self._written = []
        """Questions that a run had answered in writing. Its check of the reading scores each next,
        and that call is neither counted nor held, so that tests can count and hold cells."""

    @property
    def info(self):
        several = self._weights["several_images"]
        info = ModelInfo(self._checkpoint, self._backend.name, takes_several_images=several)
        return dataclasses.replace(info, **self._backend.reports)

    async def score(self, images, questions, answer_prefix):
        backend, digests = self._backend, _digests(images)
        if (asked := (current_run.get(), digests, questions[0].turns[-1].parts)) in self._written:
            self._written.remove(asked)
            return [self._predict(digests, question, counts=False) for question in questions]
        if backend.close_after is not None and len(backend.questions) >= backend.close_after:
            backend.close_after = None
            backend.open.clear()
        backend.waiting += 1
        backend.most_waiting = max(backend.most_waiting, backend.waiting)
        try:
            await backend.open.wait()
        finally:
            backend.waiting -= 1
        if self._weights["delay"]:
            async with self._device:
                await asyncio.sleep(self._weights["delay"])
        return [self._predict(digests, question) for question in questions]

    def _predict(self, digests, question, counts=True):
        parts = question.turns[-1].parts
        text = _text(parts)
        mass = self._weights["mass"]
        if "What color is the" in text:
            mass = 0.99
        elif counts:
            self._backend.questions.append((self._checkpoint.name, digests, parts))
        if "crash the process" in text:
            os._exit(1)
        if self._backend.refuses in text:
            return Prediction(error="The processor refuses this aspect ratio.")
        logits = self._logits(digests, text, question.labels)
        return Prediction(tuple(logits - np.logaddexp.reduce(logits) + np.log(mass)))

    def _logits(self, digests, text, labels):
        seed = hashlib.sha256(repr((self._weights["seed"], digests, text)).encode()).digest()
        logits = np.random.default_rng(list(seed)).normal(size=len(labels))
        return logits + [self._weights["skill"] * (f"{one}. right" in text) for one in labels]

    async def generate(self, images, turns, max_new_tokens):
        digests, parts = _digests(images), turns[-1].parts
        pieces = ("A", " reason.")
        if letters := re.findall(r"^([A-Z])\. ", _text(parts), re.MULTILINE):
            self._written.append((current_run.get(), digests, parts))
            pieces = [letters[self._logits(digests, _text(parts), letters).argmax()]]
        for piece in pieces:
            yield piece
        yield Finish(truncated=False)

    async def close(self):
        pass


def _digests(images):
    return tuple(hashlib.sha256(image.tobytes()).hexdigest() for image in images)


def _text(parts):
    return "".join(part for part in parts if isinstance(part, str))
