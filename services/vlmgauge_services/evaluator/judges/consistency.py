"""Whether a decision follows from its rationale. The judges see the rationale alone."""

import asyncio
import re

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import InputError
from vlmgauge.core.judges import Judgement, judge
from vlmgauge.core.prompt_library import fill, prompt_text
from vlmgauge.v1.instruments_pb2 import EntailRequest, EntailResponse, Instrument
from vlmgauge_services.evaluator.judges.judge import Judge
from vlmgauge_services.evaluator.judges.text import is_english, sentences_of, without_verdicts
from vlmgauge_services.evaluator.judges.vlm import quoted, weights_identity
from vlmgauge_services.evaluator.judges.vocabulary import ARGUING_WORDS

# Raise this with any change that can move a judgement, even to a word list: caches are keyed on it.
_VERSION = 1
# Left uncovered, a model that only says "Yes." would escape the metric.
_NO_REASONS = Judgement(passed=False, score=0.0, describes_only=True)


@judge("entailment", role="consistency", version=_VERSION)
class EntailmentJudge(Judge):
    async def load(self) -> list[str]:
        request = EntailRequest(model=Instrument(name=self._spec.entailment_model))
        self._model: Instrument = (await self._peer.call("Entail", request)).model
        self._threshold = self._spec.entailment_threshold
        # A small model is touchy about wording, so each line of a prompt is one to try.
        self._yes, self._no = (
            sentences_of(prompt_text(f"consistency_hypothesis_{decision}", self._prompts))
            for decision in ("yes", "no")
        )
        if not (self._yes and self._no):
            raise InputError("The entailment judge needs a hypothesis for yes and one for no.")
        wording = digest_of([self._yes, self._no])[:8]
        return [weights_identity(self._model), f"prompts {wording}", f"threshold {self._threshold}"]

    async def judge(self, rationale: str, decision: bool) -> Judgement:
        if not (reasons := without_verdicts(rationale)):
            return _NO_REASONS
        request = EntailRequest(model=self._model, premise=reasons, hypotheses=self._yes + self._no)
        response: EntailResponse = await self._peer.call("Entail", request)
        of_yes, of_no = (
            response.entailments[: len(self._yes)],
            response.entailments[len(self._yes) :],
        )
        yes = max(max(one.windows) for one in of_yes)
        # The model takes about every other plain description for praise.
        if await asyncio.to_thread(_is_plain_description, reasons):
            yes = 0.0
        # Contradicting yes argues for no. The reverse does not hold: the model finds that a plain
        # description contradicts "it fails".
        no = max(*(max(one.windows) for one in of_no), *(max(one.contradictions) for one in of_yes))
        return _judgement(reasons, decision, yes, no, max(yes, no) < self._threshold)


@judge("llm", role="consistency", version=_VERSION)
class LlmJudge(Judge):
    asks_vlm = True

    async def load(self) -> list[str]:
        self._questions = [
            prompt_text(f"consistency_question_{decision}", self._prompts)
            for decision in ("yes", "no")
        ]
        return [self.vlm.identity, f"prompts {digest_of(self._questions)[:8]}"]

    async def judge(self, rationale: str, decision: bool) -> Judgement:
        if not (reasons := without_verdicts(rationale)):
            return _NO_REASONS
        questions = [fill(question, rationale=quoted(reasons)) for question in self._questions]
        yes, no = await self.vlm.ask(None, questions)
        return _judgement(reasons, decision, yes, no, max(yes, no) < 0.5)


def _is_plain_description(text: str) -> bool:
    return ARGUING_WORDS.isdisjoint(re.findall(r"n't|\w+", text.lower())) and is_english(text)


def _judgement(
    reasons: str, decision: bool, yes: float, no: float, describes_only: bool
) -> Judgement:
    lead = yes - no if decision else no - yes
    return Judgement(
        passed=lead > 0 and not describes_only,
        score=lead,
        describes_only=describes_only,
        judged_text=reasons,
    )
