"""A model that costs nothing, hosted as the real one is, so that all else can be timed."""

import math
import random
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any, cast

from vlmgauge.core.settings import Settings
from vlmgauge.v1 import model_pb2
from vlmgauge_services.hosting.bento import HostedService
from vlmgauge_services.model.backend import (
    Backend,
    Checkpoint,
    Finish,
    ModelInfo,
    Prediction,
    Question,
)
from vlmgauge_services.model.servicer import ModelServicer


class FreeModel:
    """Both the back end and its one loaded model."""

    async def resolve(self, checkpoint: Checkpoint) -> Checkpoint:
        return replace(checkpoint, digest="free", dtype="float32")

    async def load(self, checkpoint: Checkpoint) -> "FreeModel":
        self.info = ModelInfo(checkpoint, "free")
        return self

    async def score(
        self, images: Any, questions: Sequence[Question], answer_prefix: str
    ) -> list[Prediction]:
        return [_guess(len(question.labels)) for question in questions]

    async def generate(self, images: Any, turns: Any, max_new_tokens: int) -> AsyncIterator[Any]:
        """Only the check of a run's reading asks for this."""
        yield "A"
        yield Finish(truncated=False)

    async def close(self) -> None:
        pass


def _guess(options: int) -> Prediction:
    shares = [random.expovariate(1) + 1e-9 for _ in range(options)]
    return Prediction(tuple(math.log(share / sum(shares)) for share in shares))


async def _open(settings: Settings, registry: Any) -> ModelServicer:
    return ModelServicer(settings, cast(Backend, FreeModel()))


hosted = HostedService("model", model_pb2.DESCRIPTOR.services_by_name["ModelService"], _open)
