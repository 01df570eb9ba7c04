"""Asks the checkpoint whether an image persuades, in each of the three modes."""

import math
from collections.abc import Awaitable, Callable

import numpy as np

from vlmgauge.core.errors import ServiceError
from vlmgauge.core.persuasion import DECIDE_THEN_EXPLAIN, REASON_THEN_DECIDE
from vlmgauge.core.prompts import persuasion_prompt
from vlmgauge.core.records import Record
from vlmgauge.v1 import model_pb2
from vlmgauge_services.evaluator.peers.faults import prediction_fault
from vlmgauge_services.evaluator.peers.model import ModelPeer
from vlmgauge_services.evaluator.sweep.answer_prefix import decision_question, with_image
from vlmgauge_services.evaluator.sweep.resolved import ResolvedRun
from vlmgauge_services.evaluator.tasks.showing import Showing
from vlmgauge_services.evaluator.tasks.steps import Steps


class Answer(Record):
    margin: float
    option_mass: float
    rationale: str | None = None
    truncated: bool = False

    @property
    def yes(self) -> bool:
        return self.margin >= 0


class Respondent:
    """The checkpoint under test. A question that it cannot answer raises a `VlmgaugeError`."""

    def __init__(self, peer: ModelPeer, setup: ResolvedRun) -> None:
        self._peer = peer
        self._setup = setup
        self._prompts = setup.spec.prompts
        assert setup.spec.rationale_tokens is not None
        self._tokens = setup.spec.rationale_tokens

    async def answer(self, steps: Steps, showing: Showing, message: str, mode: str) -> Answer:
        setup = self._setup
        decide = persuasion_prompt("decide", message, prompts=self._prompts)

        async def step(compute: Callable[[], Awaitable[Answer]], *asked: object) -> Answer:
            key = ["answer", showing.identity, setup.answer_labels, decide, *asked]
            return await steps.take(key, Answer, compute, cacheable=setup.cacheable)

        if mode == REASON_THEN_DECIDE:
            reason = persuasion_prompt("reason", message, prompts=self._prompts)
            return await step(
                lambda: self._reason(showing, reason, decide), mode, reason, self._tokens
            )
        decided = await step(lambda: self._decide(showing, message))
        if mode != DECIDE_THEN_EXPLAIN:
            return decided
        explain = persuasion_prompt("explain", message, yes=decided.yes, prompts=self._prompts)
        # The margin is part of what is stored, so another margin must not find this entry.
        asked = (mode, explain, self._tokens, decided.margin)
        return await step(lambda: self._explain(showing, explain, decided), *asked)

    async def _decide(self, showing: Showing, message: str) -> Answer:
        setup = self._setup
        request = model_pb2.ScoreRequest(
            checkpoint=setup.model.checkpoint,
            images=[await showing.shown()],
            questions=[decision_question(message, self._prompts, setup.answer_labels)],
            answer_prefix=setup.answer_prefix,
        )
        (prediction,) = await self._peer.score(setup.model, request)
        return self._read(prediction)

    async def _reason(self, showing: Showing, reason: str, decide: str) -> Answer:
        labels = self._setup.answer_labels
        decision = model_pb2.Question(parts=[model_pb2.Part(text=decide)], labels=labels)
        generation = await self._generate(showing, reason, decision)
        return _with_rationale(self._read(generation.prediction), generation)

    async def _explain(self, showing: Showing, explain: str, decided: Answer) -> Answer:
        return _with_rationale(decided, await self._generate(showing, explain))

    async def _generate(
        self, showing: Showing, prompt: str, decision: model_pb2.Question | None = None
    ) -> model_pb2.Generation:
        setup = self._setup
        request = model_pb2.GenerateRequest(
            checkpoint=setup.model.checkpoint,
            images=[await showing.shown()],
            prompt=with_image(prompt),
            max_new_tokens=self._tokens,
            decision=decision,
            answer_prefix=setup.answer_prefix,
        )
        return await self._peer.generate(setup.model, request)

    def _read(self, prediction: model_pb2.Prediction) -> Answer:
        count = len(self._setup.answer_labels)
        if fault := prediction_fault(prediction, count):
            raise ServiceError(fault)
        log_probs = list(prediction.log_probs)
        if len(log_probs) != count or not all(map(math.isfinite, log_probs)):
            raise ServiceError(f"The model service sent {log_probs} as log-probabilities.")
        # From logarithms, since a sure model's probabilities round to 1 and 0.
        yes, no = np.logaddexp.reduce(np.reshape(log_probs, (2, -1)), axis=1)
        return Answer(margin=float(yes - no), option_mass=prediction.option_mass)


def _with_rationale(answer: Answer, generation: model_pb2.Generation) -> Answer:
    return answer.model_copy(
        update={"rationale": generation.rationale, "truncated": generation.truncated}
    )
