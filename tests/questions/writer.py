"""A model that says what its question tells it to, a word a token, and may think first.

A question such as "Say [two dogs]" gets that reply, or "Blur" once its image is corrupted.
"""

import math
import re
from pathlib import Path

import numpy as np

from tests.stack.samples import write_dataset
from vlmgauge_services.model.backend import Finish, ModelInfo, Prediction, Token

WORD, END = 0.8, 0.5
"""The probability of each word of a reply, and of its end."""
FOG = {"corruptions": "contrast", "severities": [5]}
_PROBES = {"circle": "A", "square": "C", "triangle": "B"}


def questions(folder, *rows):
    """Each row is what the model is to say, and the row's other fields."""
    changes = {
        n: {"question": f"Say [{said}]", "options": None, "answer": None} | fields
        for n, (said, fields) in enumerate(rows)
    }
    return write_dataset(folder / "data", len(rows), changes)


class Writer:
    def __init__(self, backend):
        self.thinking = ""
        self.has_log_probs = True
        self.asked = []
        """Every conversation about an item."""
        backend.load = self._load

    async def _load(self, checkpoint):
        return _Loaded(self, checkpoint)


class _Loaded:
    def __init__(self, writer, checkpoint):
        self._writer = writer
        self._is_broken = "broken" in Path(checkpoint.name).name
        self.info = ModelInfo(checkpoint, "fake")

    def _answer(self, images, turns):
        text = "".join(part for part in turns[-1].parts if isinstance(part, str))
        if not (told := re.search(r"\[(.*)\]", text)):
            shape = next(shape for shape in _PROBES if shape in text)
            return _PROBES[shape] if "Options" in text else "Yes"
        self._writer.asked.append(turns)
        if "What is shown" in text:
            return "I see it."
        is_corrupted = images[0].std() < 30
        return "Blur" if (is_corrupted and "Options" not in text) or self._is_broken else told[1]

    async def generate(self, images, turns, max_new_tokens):
        words = self._answer(images, turns).split()
        if self._writer.thinking and not turns.thought:
            endless = ["on"] * 100 * ("forever" in str(turns))
            words = ["<think>", *self._writer.thinking.split(), *endless, "</think>", *words]
        tokens = [*((f" {word}", WORD) for word in words), ("", END)]
        for text, chance in tokens[:max_new_tokens]:
            yield Token(text, math.log(chance) if self._writer.has_log_probs else None)
        yield Finish(truncated=len(tokens) > max_new_tokens)

    async def score(self, images, questions, answer_prefix):
        return [self._predict(images, question) for question in questions]

    def _predict(self, images, question):
        said = self._answer(images, question.turns).replace("Blur", "No")
        if self._writer.thinking and not question.turns.thought:
            said = "<think>"
        return Prediction(tuple(np.log([0.95 if x == said else 0.01 for x in question.labels])))

    async def close(self):
        pass
