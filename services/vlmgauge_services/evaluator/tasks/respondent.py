"""The checkpoint as a task sees it, with the prompting mode wrapped around each question."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from vlmgauge.core.cells import Cell
from vlmgauge.core.errors import ServiceError
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.modes import DECIDE_THEN_EXPLAIN, REASON_THEN_DECIDE
from vlmgauge.core.prompts import option_labels
from vlmgauge.core.tasks import TASKS, Prompt, Question, Reply
from vlmgauge.metrics.checks import result_fault
from vlmgauge.metrics.formulas import yes_no_probs
from vlmgauge.v1 import model_pb2
from vlmgauge_services.evaluator.peers.faults import prediction_fault
from vlmgauge_services.evaluator.peers.model import ModelPeer, parts_of
from vlmgauge_services.evaluator.sweep.images import VisitImages
from vlmgauge_services.evaluator.sweep.resolved import ResolvedRun
from vlmgauge_services.evaluator.sweep.steps import Steps


@dataclass(frozen=True, slots=True)
class CellRespondent:
    """A `vlmgauge.Respondent`. A question that it cannot answer raises a `VlmgaugeError`."""

    peer: ModelPeer
    resolved: ResolvedRun
    item: Item
    blank: Cell
    images: VisitImages
    steps: Steps

    def seeing(self, edited: ImageRef) -> "CellRespondent":
        return replace(self, images=self.images.of_edit(edited))

    async def examined(self) -> Cell:
        """The cell, as the run's task fills it in."""
        task = self.resolved.task
        with TASKS.calling(task.name):
            reply = await task.examine(self.item, self.resolved.spec, self)
        if not isinstance(reply, Reply):
            raise TASKS.fault(task.name, f"returned {type(reply).__name__}, not a Reply.")
        cell = replace(
            self.blank,
            probs=reply.probs,
            option_mass=reply.option_mass,
            margin=reply.margin,
            rationale=reply.rationale,
            truncated=None if reply.rationale is None else reply.truncated,
            task_values=reply.values,
        )
        if TASKS.is_plugin(task.name) and (fault := self._fault(cell)):
            raise TASKS.fault(task.name, f"gave item {cell.item!r} an unusable reply: {fault}.")
        return cell if cell.task == task.name else replace(cell, task_name=task.name)

    def _fault(self, cell: Cell) -> str | None:
        task = self.resolved.task
        if len(cell.probs) != len(self.item.options):
            return f"it has {len(cell.probs)} probs for {len(self.item.options)} options"
        if task.yes_no and cell.margin is None:
            return "it has no margin, which a yes/no task needs"
        if unlisted := sorted(set(cell.task_values or ()) - set(task.values)):
            return f"its value {unlisted[0]!r} is not among the task's `values`"
        return result_fault(cell)

    async def ask(self, question: Question) -> Reply:
        mode, tokens = self.blank.mode, self.resolved.spec.rationale_tokens or 0
        is_yes_no = self.resolved.task.yes_no and not question.labels
        letters = option_labels(len(self.item.options))
        labels = self.resolved.answer_labels if is_yes_no else tuple(question.labels) or letters
        # Stored results are found by these keys, so their form must stay as it is.
        key = ["answer", self.images.identity(self.blank.condition), labels, question.prompt]

        def read(prediction: model_pb2.Prediction) -> Reply:
            return _read(prediction, len(labels), is_yes_no=is_yes_no)

        async def decide() -> Reply:
            asked = model_pb2.Question(parts=self._parts(question.prompt), labels=labels)
            return read(await self.images.score(self.blank.condition, asked))

        async def reason_then_decide() -> Reply:
            then = model_pb2.Question(parts=parts_of(question.prompt, 0), labels=labels)
            generation = await self._generate(question.reason, tokens, then)
            return _with_text(read(generation.prediction), generation)

        if mode == REASON_THEN_DECIDE:
            self._require(question.reason and isinstance(question.prompt, str), "`reason`")
            return await self._step([*key, mode, question.reason, tokens], reason_then_decide)
        is_lettered = labels == letters and not self.resolved.task.yes_no
        decided = await self._step(self._lettered_key(question) if is_lettered else key, decide)
        if mode != DECIDE_THEN_EXPLAIN:
            return decided
        self._require(len(question.explain) == len(decided.probs), "`explain` for each answer")
        explain = question.explain[decided.pick]

        async def explained() -> Reply:
            return _with_text(decided, await self._generate(explain, tokens))

        # The decision is part of what is stored, so another decision must not find this entry.
        decision = decided.margin if is_yes_no else decided.probs
        return await self._step([*key, mode, explain, tokens, decision], explained)

    async def generate(self, prompt: Prompt, max_tokens: int = 32) -> str:
        async def generated() -> Reply:
            return _with_text(Reply(), await self._generate(prompt, max_tokens))

        key = ["text", self.images.identity(self.blank.condition), prompt, max_tokens]
        return (await self._step(key, generated)).rationale or ""

    def _lettered_key(self, question: Question) -> object:
        condition = self.blank.condition
        digest = self.resolved.condition_digest(condition)
        return [digest, condition, self.images.digests, question.prompt, len(self.item.options)]

    def _require(self, given: object, what: str) -> None:
        if not given:
            raise TASKS.fault(
                self.resolved.task.name,
                f"asked a question that the {self.blank.mode} mode cannot. It needs {what}, and "
                "a `prompt` that is plain text.",
            )

    def _parts(self, prompt: Prompt) -> list[model_pb2.Part]:
        return parts_of(prompt, len(self.images.refs))

    async def _step(self, key: object, compute: Callable[[], Awaitable[Reply]]) -> Reply:
        reply = await self.steps.take(key, Reply, compute, cacheable=self.resolved.cacheable)
        if reply.margin is None:
            return reply
        return reply.model_copy(update={"probs": yes_no_probs(reply.margin)})

    async def _generate(
        self, prompt: Prompt, tokens: int, decision: model_pb2.Question | None = None
    ) -> model_pb2.Generation:
        request = model_pb2.GenerateRequest(
            checkpoint=self.resolved.model.checkpoint,
            images=await self.images.shown(self.blank.condition),
            prompt=self._parts(prompt),
            max_new_tokens=tokens,
            decision=decision,
            answer_prefix=self.resolved.answer_prefix,
        )
        return await self.peer.generate(self.resolved.model, request)


def _read(prediction: model_pb2.Prediction, count: int, *, is_yes_no: bool) -> Reply:
    if fault := prediction_fault(prediction, count):
        raise ServiceError(fault)
    if not is_yes_no:
        return Reply(probs=tuple(prediction.probs), option_mass=prediction.option_mass)
    return Reply(margin=_margin(prediction.log_probs, count), option_mass=prediction.option_mass)


def _margin(log_probs: Sequence[float], count: int) -> float:
    """From logarithms, since a sure model's probabilities round to 1 and 0."""
    if len(log_probs) != count or not all(map(math.isfinite, log_probs)):
        raise ServiceError(f"The model service sent {list(log_probs)} as log-probabilities.")
    yes, no = np.logaddexp.reduce(np.reshape(log_probs, (2, -1)), axis=1)
    return float(yes - no)


def _with_text(reply: Reply, generation: model_pb2.Generation) -> Reply:
    return reply.model_copy(
        update={"rationale": generation.rationale, "truncated": generation.truncated}
    )
