"""Finds where a checkpoint's answer is read: after which prefix, and in which spellings."""

import asyncio
from typing import NamedTuple

from vlmgauge.core.errors import ModelError
from vlmgauge.core.prompt_library import prompt_text
from vlmgauge.core.prompts import DECISION_LABELS
from vlmgauge.core.specs import RunSpec
from vlmgauge.v1.model_pb2 import FindAnswerPrefixRequest, ModelInfo
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.digests import digest_of
from vlmgauge_services.evaluator.questions import persuasion_probe_request, probe_request
from vlmgauge_services.evaluator.setup import model_identity

# An endpoint may list only its likeliest tokens, and a vocabulary may know no capitals. Either
# can be asked about one spelling of each word.
_PAIRS = (("Yes", "No"), ("yes", "no"), ("YES", "NO"))


class AnswerReading(NamedTuple):
    prefix: str
    labels: tuple[str, ...] = ()
    """For persuasion: the spellings of yes, and then as many of no."""


async def find_reading(context: Context, spec: RunSpec, model: ModelInfo) -> AnswerReading:
    is_persuasion = spec.task == "persuasion"
    lists_likeliest = model.libraries.get("probabilities", "").startswith("top")
    spellings = _PAIRS if lists_likeliest else (DECISION_LABELS, *_PAIRS)
    if spec.answer_prefix is not None:
        return AnswerReading(spec.answer_prefix, spellings[0] if is_persuasion else ())
    if not is_persuasion:
        request = probe_request(model.checkpoint, spec.prompt)
        return AnswerReading(await _find_prefix(context, spec, model, request, spec.prompt))
    failures = []
    for labels in spellings:
        request = persuasion_probe_request(model.checkpoint, spec.prompts, labels)
        asked = [prompt_text("persuasion_decide", spec.prompts), labels]
        try:
            return AnswerReading(await _find_prefix(context, spec, model, request, asked), labels)
        except ModelError as error:
            failures.append(error)
    raise failures[0]


async def _find_prefix(
    context: Context,
    spec: RunSpec,
    model: ModelInfo,
    request: FindAnswerPrefixRequest,
    asked: object,
) -> str:
    if model.unpinned:
        return await context.model.find_answer_prefix(request)
    key = digest_of(["answer prefix", model_identity(model), asked])
    known = {} if spec.no_cache else await asyncio.to_thread(context.store.cache.find, [key])
    prefix: str | None = known.get(key)
    if prefix is None:
        prefix = await context.model.find_answer_prefix(request)
    await asyncio.to_thread(context.store.cache.add, {key: prefix})
    return prefix
