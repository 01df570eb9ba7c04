"""Runs a user's own object, a `vlmgauge.Model`, as a loaded model, and checks what it returns."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
from PIL import Image

from vlmgauge.core.errors import ModelError
from vlmgauge.core.models import AssistantText, Model
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.backend import Finish, ModelInfo, Prediction, Question, Turn

# A softmax in bfloat16 can add up to a little more than 1.
_MOST_MASS = 1.02
# A label may be ruled out, but the contract's log-probabilities are finite.
_LEAST_PROBABILITY = np.finfo(np.float64).tiny


class ObjectModel:
    def __init__(
        self,
        info: ModelInfo,
        model: Model,
        thread: Executor,
        fault: Callable[[str], Exception] = ModelError,
    ) -> None:
        """`thread` makes every call, one at a time. `fault` turns a message into the error."""
        self.info = info
        self._model = model
        self._thread = thread
        self._fault = fault
        self._class = type(model).__name__

    async def score(
        self, images: Sequence[Pixels], questions: Sequence[Question], answer_prefix: str
    ) -> list[Prediction]:
        if answer_prefix:
            raise self._fault(f"{self._class} scores labels itself, so it takes no answer prefix.")
        predictions = []
        for question in questions:
            result = await self._call("score", _prompt(images, question.turns), question.labels)
            probs = self._probabilities(result, len(question.labels))
            predictions.append(Prediction(tuple(np.log(probs.clip(_LEAST_PROBABILITY)).tolist())))
        return predictions

    async def generate(
        self, images: Sequence[Pixels], turns: Sequence[Turn], max_new_tokens: int
    ) -> AsyncGenerator[str | Finish, None]:
        if not hasattr(self._model, "generate"):
            raise self._fault(
                f"{self._class} cannot write a rationale. Give it a method "
                "generate(self, prompt, max_new_tokens) that returns text."
            )
        reply = await self._call("generate", _prompt(images, turns), max_new_tokens)
        if not isinstance(reply, str):
            raise self._fault(f"{self._class}.generate returned {reply!r:.200}, which is not text.")
        yield reply
        yield Finish(truncated=False)

    async def close(self) -> None:
        # Its memory is then free before the next model loads.
        del self._model

    async def _call(self, method: str, *arguments: object) -> Any:
        model = self._model

        def call() -> Any:
            try:
                result = getattr(model, method)(*arguments)
                # NumPy cannot read a tensor that is on a GPU, has gradients or is in bfloat16.
                return result.tolist() if hasattr(result, "tolist") else result
            except Exception as error:
                raised = f"{type(error).__name__}: {error}"
                raise self._fault(f"{self._class}.{method} raised {raised}") from error

        return await asyncio.wrap_future(self._thread.submit(call))

    def _probabilities(self, result: Any, count: int) -> np.ndarray:
        returned = f"{self._class}.score returned {result!r:.200}"
        is_list = isinstance(result, list | tuple) and len(result) == count
        if not is_list or not all(np.ndim(p) == 0 and hasattr(p, "__float__") for p in result):
            raise self._fault(f"{returned}, and not one number for each of the {count} labels.")
        probs = np.array([float(p) for p in result])
        if not (probs >= 0).all() or not 0 < probs.sum() <= _MOST_MASS:
            raise self._fault(
                f"{returned}. Probabilities are finite and not negative, and add up to more than 0 "
                "and at most 1. For logits, take their softmax."
            )
        return probs


def _prompt(images: Sequence[Pixels], turns: Sequence[Turn]) -> list[str | Image.Image]:
    prompt: list[str | Image.Image] = []
    for turn in turns:
        text = AssistantText if turn.role == "assistant" else str
        prompt += (
            text(part) if isinstance(part, str) else Image.fromarray(images[part])
            for part in turn.parts
        )
    return prompt
