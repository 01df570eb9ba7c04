"""Finds the text that a checkpoint puts before an option label, by asking it."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from statistics import fmean
from typing import NamedTuple

from vlmgauge.core.errors import ModelError
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.backend import LoadedModel, Question
from vlmgauge_services.model.threads import gather_or_cancel

_CLEAR_MASS = 0.9
_LEAST_MASS = 0.5
_REPLY_TOKENS = 32


class AnswerPrefix(NamedTuple):
    text: str
    option_mass: float


async def find_answer_prefix(
    model: LoadedModel, images: Sequence[Pixels], probes: Sequence[Question]
) -> AnswerPrefix:
    if not model.info.takes_prefix:
        return AnswerPrefix("", math.nan)
    name = model.info.checkpoint.name

    async def measure(prefix: str) -> AnswerPrefix:
        predictions = await model.score(images, probes, prefix)
        for prediction in predictions:
            if prediction.error and prediction.mass_seen is None:
                raise ModelError(f"{name} cannot answer a probe question. {prediction.error}")
        masses = (p.option_mass if p.mass_seen is None else p.mass_seen for p in predictions)
        return AnswerPrefix(prefix, fmean(masses))

    best = await measure("")
    if best.option_mass >= _CLEAR_MASS:
        return best

    replies = await gather_or_cancel(_reply(model, images, probe) for probe in probes)
    for candidate in _candidates(replies, probes):
        best = max(best, await measure(candidate), key=lambda prefix: prefix.option_mass)
        if best.option_mass >= _CLEAR_MASS:
            break
    if not best.option_mass >= _LEAST_MASS:
        raise ModelError(
            f"{name} does not answer with an option label: the labels got at most "
            f"{best.option_mass:.2g} of the probability. Its replies to the probe questions were "
            f"{', '.join(map(repr, replies))}. Reword the prompt, or give the text that comes "
            "before the label with --answer-prefix."
        )
    return best


async def _reply(model: LoadedModel, images: Sequence[Pixels], probe: Question) -> str:
    async with aclosing(model.generate(images, probe.turns, _REPLY_TOKENS)) as events:
        return "".join([event async for event in events if isinstance(event, str)])


def _candidates(replies: Sequence[str], probes: Sequence[Question]) -> list[str]:
    """What comes before a label in most replies, shortest first.

    An opening that only one reply has may describe that probe's image, and would then put a false
    claim before every answer of the run.
    """
    openings: Counter[str] = Counter()
    for reply, probe in zip(replies, probes, strict=True):
        label = rf"(?<!\w)(?:{'|'.join(map(re.escape, probe.labels))})(?!\w)"
        openings.update({reply[: match.start()].rstrip(" ") for match in re.finditer(label, reply)})
    shared = (text for text, count in openings.items() if text and 2 * count > len(probes))
    return sorted(shared, key=lambda text: (len(text), text))
