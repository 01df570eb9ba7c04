"""A back end with no weights."""

import asyncio
import math
from dataclasses import replace

from vlmgauge.core.errors import ModelError
from vlmgauge_services.model.backend import Finish, ModelInfo, Prediction


class FakeModel:
    """Gives a scripted reply to each question, and a label only after the prefixes in `masses`."""

    def __init__(self, checkpoint, backend):
        self.info = ModelInfo(checkpoint, "fake")
        self.backend = backend
        self.closed = False

    async def score(self, images, questions, answer_prefix):
        if answer_prefix == "wait":
            await self.backend.release.wait()
        assert not self.closed
        mass = self.backend.masses.get(answer_prefix, 1e-9)
        return [Prediction((math.log(mass / len(q.labels)),) * len(q.labels)) for q in questions]

    async def generate(self, images, turns, max_new_tokens):
        for character in self.backend.replies[turns[0].parts[0]]:
            yield character
        yield Finish(truncated=False)

    async def close(self):
        self.closed = True


class FakeBackend:
    def __init__(self, masses=None, replies=None):
        self.masses, self.replies = masses or {}, replies or {}
        self.resolves, self.loads = [], []
        self.release = asyncio.Event()

    async def resolve(self, checkpoint):
        self.resolves.append(checkpoint.name)
        return replace(checkpoint, digest=f"digest of {checkpoint.name}", dtype="float32")

    async def load(self, checkpoint):
        self.loads.append(checkpoint.name)
        await asyncio.sleep(0)
        if checkpoint.name == "slow":
            await self.release.wait()
        if checkpoint.name == "broken":
            raise ModelError("broken cannot be loaded.")
        return FakeModel(checkpoint, self)

    async def close(self):
        pass


async def settle():
    """Let every task that can run do so."""
    for _ in range(50):
        await asyncio.sleep(0)
