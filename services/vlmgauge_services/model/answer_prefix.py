"""Finds the text that a checkpoint puts before an option label, by asking it.

1. If the labels hold at least 0.9 of the probability at the start of the reply, the prefix is
   empty.
2. Otherwise the checkpoint answers each probe in up to 32 tokens. Any text that precedes a label in
   most of the replies is a candidate.
3. The shortest candidate with a mean option mass of 0.9 wins, or else the best one, the empty
   prefix included. Below 0.5, the run stops and shows the replies.

If the replies hold thinking, the prefix is the text that follows it. A checkpoint that writes only
an empty thought gets that as its prefix, where a prefix can spell it.
"""

import math
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from vlmgauge.core.errors import ModelError
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.answering import read_reply, score_after, think
from vlmgauge_services.model.backend import LoadedModel, Prediction, Question
from vlmgauge_services.model.thinking import Reply, text_of
from vlmgauge_services.model.threads import gather_or_cancel

_CLEAR_MASS = 0.9
_LEAST_MASS = 0.5
_REPLY_TOKENS = 32


class AnswerPrefix(NamedTuple):
    text: str
    option_mass: float
    thinks: bool = False


async def find_answer_prefix(
    model: LoadedModel, images: Sequence[Pixels], probes: Sequence[Question], budget: int = 0
) -> AnswerPrefix:
    """`budget` is the most tokens of thinking. With zero, thinking is not looked for."""
    if not model.info.takes_prefix:
        return AnswerPrefix("", math.nan)
    name = model.info.checkpoint.name

    async def measure(prefix: str) -> AnswerPrefix:
        return _measured(name, prefix, await model.score(images, probes, prefix))

    at_once = await model.score(images, probes, "")
    bare = _measured(name, "", at_once)
    # The first word of a thought may well be "A" or "No".
    may_be_thinking = budget and any(prediction.within_thinking for prediction in at_once)
    if bare.option_mass >= _CLEAR_MASS and not may_be_thinking:
        return bare

    replies = await gather_or_cancel(_opening(model, images, probe, budget) for probe in probes)
    if any(reply.thinking for reply in replies):
        return await _find_after_thinking(model, images, probes, budget)
    texts = [reply.text for reply in replies]
    best = await _best(bare, _candidates(texts, probes, len(probes)), measure)
    if best.option_mass >= _LEAST_MASS:
        return best
    # No prefix can spell an empty thought whose tags are special tokens.
    if any(reply.thinks for reply in replies):
        return await _find_after_thinking(model, images, probes, budget)
    raise _no_label(name, best, texts)


async def _opening(
    model: LoadedModel, images: Sequence[Pixels], probe: Question, budget: int
) -> Reply:
    if not budget:
        return await read_reply(model, images, probe.turns, _REPLY_TOKENS)
    # An empty thought is read whole, however small the budget.
    conversation = replace(probe.turns, purpose="thinking")
    return await read_reply(model, images, conversation, _REPLY_TOKENS, max(budget, _REPLY_TOKENS))


async def _find_after_thinking(
    model: LoadedModel, images: Sequence[Pixels], probes: Sequence[Question], budget: int
) -> AnswerPrefix:
    name = model.info.checkpoint.name
    replies = await gather_or_cancel(
        think(model, images, probe, budget, _REPLY_TOKENS) for probe in probes
    )
    finished = [
        (probe, reply)
        for probe, reply in zip(probes, replies, strict=True)
        if not reply.thinking_truncated
    ]
    if not finished:
        raise ModelError(
            f"{name} thinks before it answers, and did not end its thinking within {budget} tokens "
            f"on any probe question. One thought began {replies[0].thinking[:200]!r}. Raise "
            "--thinking-tokens or, if its chat template has the switch, turn thinking off with "
            "--template-option enable_thinking=false."
        )

    async def measure(prefix: str) -> AnswerPrefix:
        predictions = await gather_or_cancel(
            score_after(model, images, probe, reply, prefix) for probe, reply in finished
        )
        return _measured(name, prefix, predictions)

    texts = [text_of(reply.answer) for _, reply in finished]
    candidates = _candidates(texts, [probe for probe, _ in finished], len(probes))
    best = await _best(await measure(""), candidates, measure)
    if not best.option_mass >= _LEAST_MASS:
        raise _no_label(f"After its thinking, {name}", best, texts)
    return best._replace(thinks=True)


def _measured(name: str, prefix: str, predictions: Sequence[Prediction]) -> AnswerPrefix:
    for prediction in predictions:
        if prediction.error and prediction.mass_seen is None:
            raise ModelError(f"{name} cannot answer a probe question. {prediction.error}")
    masses = (p.option_mass if p.mass_seen is None else p.mass_seen for p in predictions)
    return AnswerPrefix(prefix, fmean(masses))


async def _best(
    best: AnswerPrefix,
    candidates: Sequence[str],
    measure: Callable[[str], Awaitable[AnswerPrefix]],
) -> AnswerPrefix:
    for candidate in candidates:
        if best.option_mass >= _CLEAR_MASS:
            break
        best = max(best, await measure(candidate), key=lambda prefix: prefix.option_mass)
    return best


def _no_label(subject: str, best: AnswerPrefix, replies: Sequence[str]) -> ModelError:
    return ModelError(
        f"{subject} does not answer with an option label: the labels got at most "
        f"{best.option_mass:.2g} of the probability. Its replies to the probe questions were "
        f"{', '.join(map(repr, replies))}. Reword the prompt, or give the text that comes "
        "before the label with --answer-prefix."
    )


def _candidates(replies: Sequence[str], probes: Sequence[Question], asked: int) -> list[str]:
    """What comes before a label in the replies to most of the `asked` probes, shortest first.

    An opening that only one reply has may describe that probe's image, and would then put a false
    claim before every answer of the run.
    """
    openings: Counter[str] = Counter()
    for reply, probe in zip(replies, probes, strict=True):
        label = rf"(?<!\w)(?:{'|'.join(map(re.escape, probe.labels))})(?!\w)"
        openings.update({reply[: match.start()].rstrip(" ") for match in re.finditer(label, reply)})
    shared = (text for text, count in openings.items() if text and 2 * count > asked)
    return sorted(shared, key=lambda text: (len(text), text))
