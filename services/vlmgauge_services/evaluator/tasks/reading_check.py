"""Checks that the label which a run reads is the answer that the checkpoint writes.

A high option mass shows only that a label comes next. In "Option A is red. I see green. B", that
label is not the answer.

The checkpoint answers in up to 256 tokens, on the three probes and on the run's first three items
with different right answers. The reading is wrong if one reply gives another answer, other than in
a near tie. It is also wrong if most replies have the label as a mere word, as in "A man is
running", or deny it and end on another option's text. A reply that is cut off or gives no clear
answer draws a warning.

Before it refuses for a probe, the run tries the text that precedes the written answer as the
prefix, such as "No doubt," in "No doubt, yes". All three replies must start with it, it must name
no option, and the reading after it must agree on all three with a mean option mass of 0.5.

The replies are cached, and a resumed run keeps its reading.
"""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, Literal, NamedTuple

import numpy as np
from google.protobuf.json_format import MessageToDict

from vlmgauge.core.conditions import CLEAN
from vlmgauge.core.errors import ModelError, ServiceError, VlmgaugeError
from vlmgauge.core.items import Item
from vlmgauge.v1.image_pb2 import RawImage
from vlmgauge.v1.model_pb2 import AnswerRequest, AnswerResponse, Question
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.memory import cost_of_showing
from vlmgauge_services.evaluator.peers.crashes import CrashError, blaming
from vlmgauge_services.evaluator.peers.faults import cell_fault, prediction_fault
from vlmgauge_services.evaluator.peers.loads import Loads
from vlmgauge_services.evaluator.sweep.images import VisitImages
from vlmgauge_services.evaluator.sweep.quarantine import Quarantine
from vlmgauge_services.evaluator.sweep.resolved import ResolvedRun
from vlmgauge_services.evaluator.tasks.answer_prefix import question_about
from vlmgauge_services.evaluator.tasks.probes import COLOURS, probes_for
from vlmgauge_services.evaluator.tasks.written_answer import WrittenReply

_ITEMS = 3
_REPLY_TOKENS = 256
# As in the model service's own search for a prefix.
_LEAST_MASS = 0.5
# A label's probability adds up two spellings, while the reply takes the one likeliest token. So
# the label that is written can have as little as half the probability of the one that is read.
_NEAR_TIE = 0.5
_QUOTED_CHARS = 400


class _Subject(NamedTuple):
    """A probe, or one of the run's items."""

    name: str
    item: Item
    images: Callable[[], AbstractAsyncContextManager[list[RawImage]]]
    images_identity: object
    is_probe: bool = False


@dataclass(frozen=True)
class _Trial:
    """One question, both read after `prefix` and answered in writing."""

    subject: _Subject
    prefix: str
    labels: Sequence[str]
    probs: Sequence[float]
    option_mass: float
    reply: WrittenReply
    cut_off: bool

    @property
    def outcome(self) -> Literal["agrees", "differs", "no answer there", "unclear"]:
        """It is "no answer there" if the label that is read is only a word of the reply."""
        there, answer = self.reply.mention_after(self.prefix), self.reply.answer()
        if answer is None or self.cut_off:
            is_stray = there and (not self.reply.states(there) or self.reply.ends_elsewhere(there))
            return "no answer there" if is_stray else "unclear"
        # A tie is no excuse where the reply has one answer at that place, and ends on another.
        share = 1.0 if there and there.answer != answer.answer else _NEAR_TIE
        return "agrees" if self.probs[answer.answer] >= share * max(self.probs) else "differs"

    def __str__(self) -> str:
        text, half = self.reply.text, _QUOTED_CHARS // 2
        quoted = text if len(text) <= _QUOTED_CHARS else f"{text[:half]} … {text[-half:]}"
        if self.cut_off:
            says = f"was cut off at {_REPLY_TOKENS} tokens"
        elif answer := self.reply.answer():
            says = f"answers {self.labels[answer.answer]}"
        else:
            says = "gives no clear answer"
        where = f"after the prefix {self.prefix!r}" if self.prefix else "at the start of the reply"
        return (
            f"On {self.subject.name}, {self.labels[int(np.argmax(self.probs))]} is read {where}. "
            f"Left to finish, the checkpoint writes {quoted!r}, which {says}."
        )


async def check_reading(
    context: Context,
    loads: Loads,
    resolved: ResolvedRun,
    items: Sequence[Item],
    quarantine: Quarantine,
) -> tuple[str, tuple[str, ...]]:
    """The answer prefix to use, and what the user must be told of it. Or raises `ModelError`."""
    if resolved.model.scores_labels_itself or resolved.task.free_text:
        return resolved.answer_prefix, ()
    check = _ReadingCheck(context, loads, resolved, quarantine)
    probes = [
        _Subject(f"the drawn {item.id}", item, partial(_drawn, image), item.id, is_probe=True)
        for item, image in probes_for(resolved.task)
    ]
    own = []
    for item in _sample(items):
        identity = VisitImages(context, resolved, item.images).clean_identity
        shown = partial(_shown, context, resolved, item)
        own.append(_Subject(f"item {item.id!r}", item, shown, identity))
    if resolved.spec.answer_prefix is not None:
        return resolved.answer_prefix, await check.given_prefix([*own, *probes])
    return await check.found_prefix(probes, own)


def _drawn(image: RawImage) -> AbstractAsyncContextManager[list[RawImage]]:
    return nullcontext([image])


@asynccontextmanager
async def _shown(
    context: Context, resolved: ResolvedRun, item: Item
) -> AsyncIterator[list[RawImage]]:
    async with context.memory.holding(cost_of_showing(item.images, resolved.spec.max_side)):
        yield await VisitImages(context, resolved, item.images).shown(CLEAN)


def _sample(items: Sequence[Item]) -> list[Item]:
    """With different right answers if it can, since a wrong reading tends to give one label."""
    firsts: dict[int | None, Item] = {}
    for item in items:
        firsts.setdefault(item.answer, item)
    return list({item.id: item for item in [*firsts.values(), *items[:_ITEMS]]}.values())[:_ITEMS]


class _ReadingCheck:
    def __init__(
        self, context: Context, loads: Loads, resolved: ResolvedRun, quarantine: Quarantine
    ) -> None:
        self._quarantine = quarantine
        self._context = context
        self._loads = loads
        self._resolved = resolved
        self._name = resolved.spec.model

    async def given_prefix(self, subjects: Sequence[_Subject]) -> tuple[str, ...]:
        """The user chose it, perhaps to force an answer, so the worst outcome is a notice."""
        results: list[_Trial | str] = []
        for subject in subjects:
            results.append(result := await self._try(subject, self._resolved.answer_prefix))
            # Further replies would add nothing to the notice, and may each run to the limit.
            if isinstance(result, _Trial) and result.outcome != "agrees":
                return (
                    f"With --answer-prefix, the answers that are read from {self._name} may not "
                    f"be those that it writes. {result}",
                )
        return self._doubts(results)

    async def found_prefix(
        self, probes: Sequence[_Subject], items: Sequence[_Subject]
    ) -> tuple[str, tuple[str, ...]]:
        """Only the probes can change the prefix. The items accept it or refuse it."""
        prefix = self._resolved.answer_prefix
        on_probes = [await self._try(probe, prefix) for probe in probes]
        if wrong := _misread(on_probes):
            prefix = _before_answer(wrong)
            if not all(isinstance(it, _Trial) and _can_follow(it, prefix) for it in on_probes):
                raise self._refusal(wrong)
            on_probes = [await self._try(probe, prefix) for probe in probes]
            agreed = [it for it in on_probes if isinstance(it, _Trial) and it.outcome == "agrees"]
            if len(agreed) < len(probes) or fmean(it.option_mass for it in agreed) < _LEAST_MASS:
                raise self._refusal(wrong)
        on_items = [await self._try(item, prefix) for item in items]
        if wrong := _misread(on_items):
            raise self._refusal(wrong)
        return prefix, self._doubts(on_items) or self._doubts(on_probes)

    def _refusal(self, trial: _Trial) -> ModelError:
        return ModelError(
            f"The answers of {self._name} cannot be read rightly. {trial} Reword the prompt so "
            "that the reply starts with the answer's label. Or force an answer with "
            "--answer-prefix (or a gate's --baseline-answer-prefix), such as ' Answer:', which "
            "turns this refusal into a warning."
        )

    def _doubts(self, results: Sequence[_Trial | str]) -> tuple[str, ...]:
        """A question that failed says nothing of the reading, so it counts only if all did."""
        trials = [result for result in results if isinstance(result, _Trial)]
        doubts = [trial for trial in trials if trial.outcome != "agrees"] if trials else results
        return tuple(
            f"It could not be confirmed that the answers that are read from {self._name} are "
            f"those that it writes. {doubt}"
            for doubt in doubts[:1]
        )

    async def _try(self, subject: _Subject, prefix: str) -> _Trial | str:
        """The trial, or why there can be none."""
        if subject.is_probe:
            return await self._trial_or_fault(subject, prefix)
        quarantine, item_id = self._quarantine, subject.item.id
        if verdict := quarantine.verdict(item_id):
            return f"On {subject.name}, the check failed: {verdict}"
        async with quarantine.examining(item_id):
            with blaming(quarantine.suspects[self._resolved.model.checkpoint.digest, item_id]):
                return await self._trial_or_fault(subject, prefix)

    async def _trial_or_fault(self, subject: _Subject, prefix: str) -> _Trial | str:
        try:
            return await self._trial(subject, prefix)
        except VlmgaugeError as error:
            # A service that dies of a drawn shape would die of every item in turn.
            if subject.is_probe and isinstance(error, CrashError):
                raise
            # A checkpoint that cannot write, as when a filter stops it, may yet be scored. If it
            # cannot, the first cell ends the run.
            fault = error if isinstance(error, ModelError) else cell_fault(error)
            return f"On {subject.name}, the check failed: {fault}"

    async def _trial(self, subject: _Subject, prefix: str) -> _Trial:
        peer, resolved = self._context.model, self._resolved
        model = resolved.model
        question = question_about(subject.item, resolved.spec, resolved.answer_labels)

        async def answer(asked: Question, prefix: str) -> AnswerResponse:
            async with subject.images() as images:
                request = AnswerRequest(
                    checkpoint=model.checkpoint,
                    images=images,
                    question=asked,
                    answer_prefix=prefix,
                    max_new_tokens=_REPLY_TOKENS,
                    thinking_tokens=resolved.thinking_tokens,
                )
                response = await peer.answer(model, request)
            if response.thinking_truncated:
                raise ServiceError("it had not finished thinking. --thinking-tokens allows more.")
            return response

        async def write() -> dict[str, Any]:
            written = (await answer(Question(parts=question.parts, chat=question.chat), "")).written
            # PostgreSQL cannot store a NUL.
            return {"text": written.text.replace("\0", ""), "cut_off": written.truncated}

        async def read() -> dict[str, Any]:
            prediction = (await answer(question, prefix)).prediction
            if fault := prediction_fault(prediction, len(question.labels)):
                raise ServiceError(fault)
            return {"probs": list(prediction.probs), "option_mass": prediction.option_mass}

        # What is cached is the evidence and not the verdict, so a better rule applies at once.
        cached = partial(self._loads.probe, model)
        asked = [subject.images_identity, MessageToDict(question)]
        asked += filter(None, [resolved.thinking_tokens])
        written = await cached("written reply", [*asked, _REPLY_TOKENS], write)
        reading = await cached("labels read", [*asked, prefix], read)

        labels, probs = tuple(question.labels), reading["probs"]
        if labels == resolved.answer_labels:
            labels, probs = ("Yes", "No"), np.reshape(probs, (2, -1)).sum(axis=1).tolist()
        options = subject.item.options if len(subject.item.options) == len(labels) else ()
        reply = WrittenReply(written["text"], labels, options)
        return _Trial(
            subject, prefix, labels, probs, reading["option_mass"], reply, written["cut_off"]
        )


def _misread(results: Sequence[_Trial | str]) -> _Trial | None:
    """A trial that shows the reading to be wrong.

    One other answer shows it. A label that is no answer shows it only in most of the replies,
    since telling an answer from a word is less sure.
    """
    trials = [result for result in results if isinstance(result, _Trial)]
    differing = [trial for trial in trials if trial.outcome == "differs"]
    stray = [trial for trial in trials if trial.outcome == "no answer there"]
    return next(iter(differing or (stray if 2 * len(stray) > len(trials) else ())), None)


def _before_answer(trial: _Trial) -> str:
    answer = trial.reply.answer()
    return trial.reply.text[: answer.start if answer else None].rstrip(" ")


def _can_follow(probe: _Trial, prefix: str) -> bool:
    """The probes share their options, so text that names one would not suit the run's items."""
    names_option = re.search(rf"\b(?:{'|'.join(COLOURS)})\b", prefix, re.IGNORECASE)
    return probe.reply.mention_after(prefix) is not None and not names_option
