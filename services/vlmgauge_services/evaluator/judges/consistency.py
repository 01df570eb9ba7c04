"""Whether a decision follows from its rationale. The judges see the rationale alone.

For `support`, a hypothesis's support is the inference model's log-odds of entailment against
contradiction. A long rationale is read in overlapping windows, and their mean counts. It weighs:

- in multiple choice, the question followed by each option. The rationale takes no side if the best
  and the worst are under 2 apart;
- in yes/no, the question as a statement, with no side taken within 2 of 0;
- in free text, the question followed by the reply, which passes above 0;
- in persuasion, that the image conveys its message, less that it fails to, plus the log-odds of a
  positive sentiment. With no word of argument or of an effect on someone, it takes no side.

`entailment` takes the strongest of its hypotheses and windows. It can take praise of what is shown
for an argument.
"""

import asyncio
import math
import re
from collections.abc import Mapping, Sequence
from statistics import fmean

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import InputError, ModelError
from vlmgauge.core.judges import Answered, Decision, Judgement, judge
from vlmgauge.core.prompt_library import fill, prompt_text
from vlmgauge.core.prompts import option_labels
from vlmgauge.metrics.formulas import SMALLEST_PROBABILITY
from vlmgauge.v1.instruments_pb2 import (
    ClassifyRequest,
    ClassifyResponse,
    EntailRequest,
    EntailResponse,
    Instrument,
)
from vlmgauge_services.evaluator.judges.judge import Judge
from vlmgauge_services.evaluator.judges.statements import only_describes
from vlmgauge_services.evaluator.judges.text import (
    as_statement,
    is_english,
    sentences_of,
    without_answers,
    without_verdicts,
)
from vlmgauge_services.evaluator.judges.vlm import JudgeFault, quoted, weights_identity
from vlmgauge_services.evaluator.judges.vocabulary import ARGUING_WORDS

# Raise this with any change that can move a judgement, even to a word list: caches are keyed on it.
_VERSION = 1
# Left uncovered, a model that only says "Yes." would escape the metric.
_NO_REASONS = Judgement(passed=False, score=0.0, describes_only=True)
# In log-odds. With less between its best and worst answers, a rationale bears on none of them.
_LEAST_SPREAD = 2.0


@judge("support", role="consistency", version=_VERSION)
class SupportJudge(Judge):
    """Weighs the support for the decision against that for its rivals, in log-odds."""

    takes_questions = True

    async def load(self) -> list[str]:
        request = EntailRequest(model=Instrument(name=self._spec.entailment_model))
        self._entailer: Instrument = (await self.loads.helpers("Entail", request)).model
        trial = ClassifyRequest(model=Instrument(name=self._spec.sentiment_model))
        tried: ClassifyResponse = await self.loads.helpers("Classify", trial)
        self._classifier = tried.model
        self._positive_odds(tried)
        self._yes, self._no = _hypotheses(self._prompts)
        self._of_answer = prompt_text("consistency_hypothesis_answer", self._prompts)
        wording = digest_of([self._yes, self._no, self._of_answer])[:8]
        return [*map(weights_identity, (self._entailer, self._classifier)), f"prompts {wording}"]

    async def judge(self, rationale: str, decision: Decision) -> Judgement:
        if not (reasons := _reasons(rationale, decision)):
            return _NO_REASONS
        if not await asyncio.to_thread(is_english, reasons):
            raise JudgeFault("The rationale is not in English: use --consistency-judge llm")
        if isinstance(decision, Answered):
            return await self._of_an_answer(reasons, decision)
        support = await self._support(reasons, self._yes + self._no)
        inferred = fmean(support[: len(self._yes)]) - fmean(support[len(self._yes) :])
        # The two models err on different texts, and neither can tell a description from praise.
        for_yes = inferred + await self._sentiment(reasons)
        describes = await asyncio.to_thread(only_describes, reasons)
        return _judgement(reasons, for_yes if decision else -for_yes, describes)

    async def _of_an_answer(self, reasons: str, given: Answered) -> Judgement:
        def hypothesis(answer: str) -> str:
            return fill(self._of_answer, question=given.question, answer=answer.rstrip("."))

        if given.is_yes_no:
            (for_yes,) = await self._support(reasons, [as_statement(given.question)])
            lead = for_yes if given.answer.casefold() == "yes" else -for_yes
            return _judgement(reasons, lead, abs(for_yes) < _LEAST_SPREAD)
        rivals = [option for option in given.options if option != given.answer]
        own, *others = await self._support(reasons, list(map(hypothesis, [given.answer, *rivals])))
        if not others:
            return _judgement(reasons, own, False)
        spread = max(own, *others) - min(own, *others)
        return _judgement(reasons, own - max(others), spread < _LEAST_SPREAD)

    async def _support(self, reasons: str, hypotheses: Sequence[str]) -> list[float]:
        """For each, the log-odds of entailment against contradiction.

        The model finds most rationales neutral, and yet these two show which way it leans.
        """
        request = EntailRequest(model=self._entailer, premise=reasons, hypotheses=hypotheses)
        response: EntailResponse = await self._peer.call("Entail", request)
        return [
            fmean(
                # A model with no label for contradiction has just the one other.
                _log_ratio(entailed, contradicted or 1 - entailed)
                for entailed, contradicted in zip(one.windows, one.contradictions, strict=True)
            )
            for one in response.entailments
        ]

    async def _sentiment(self, text: str) -> float:
        request = ClassifyRequest(model=self._classifier, text=text)
        return self._positive_odds(await self._peer.call("Classify", request))

    def _positive_odds(self, response: ClassifyResponse) -> float:
        """In log-odds. Refuses a model that has other labels."""
        probs = {label.lower(): prob for label, prob in response.probabilities.items()}
        if not {"positive", "negative"} <= probs.keys():
            raise ModelError(
                f"{self._spec.sentiment_model} is not a model of sentiment: it needs the labels "
                f"positive and negative, and has {', '.join(sorted(probs)[:5])}."
            )
        return _log_ratio(probs["positive"], probs["negative"])


@judge("entailment", role="consistency", version=_VERSION)
class EntailmentJudge(Judge):
    async def load(self) -> list[str]:
        request = EntailRequest(model=Instrument(name=self._spec.entailment_model))
        self._model: Instrument = (await self.loads.helpers("Entail", request)).model
        self._threshold = self._spec.entailment_threshold
        self._yes, self._no = _hypotheses(self._prompts)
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
        return _judgement(
            reasons, yes - no if decision else no - yes, max(yes, no) < self._threshold
        )


@judge("llm", role="consistency", version=_VERSION)
class LlmJudge(Judge):
    asks_vlm = takes_questions = True

    async def load(self) -> list[str]:
        self._questions = [
            prompt_text(f"consistency_question_{decision}", self._prompts)
            for decision in ("yes", "no")
        ]
        self._choice, self._follows = (
            prompt_text(f"consistency_question_{kind}", self._prompts)
            for kind in ("choice", "answer")
        )
        used = self._questions + [self._choice, self._follows] * self._on_questions
        return [self.vlm.identity, f"prompts {digest_of(used)[:8]}"]

    async def judge(self, rationale: str, decision: Decision) -> Judgement:
        if not (reasons := _reasons(rationale, decision)):
            return _NO_REASONS
        if isinstance(decision, Answered):
            return await self._of_an_answer(reasons, decision)
        questions = [fill(question, rationale=quoted(reasons)) for question in self._questions]
        yes, no = await self.vlm.ask(None, questions)
        return _judgement(reasons, yes - no if decision else no - yes, max(yes, no) < 0.5)

    async def _of_an_answer(self, reasons: str, given: Answered) -> Judgement:
        texts = {"rationale": quoted(reasons), "question": quoted(given.question)}
        options = list(dict.fromkeys(given.options))
        if len(options) < 2:
            question = fill(self._follows, answer=quoted(given.answer), **texts)
            (yes,) = await self.vlm.ask(None, [question])
            return _judgement(reasons, 2 * yes - 1, False)
        labels, support = option_labels(len(options)), dict.fromkeys(options, 0.0)
        # Models favour some letters, so the options are asked in both orders.
        for order in (options, options[::-1]):
            listed = "\n".join(f"{a}. {quoted(it)}" for a, it in zip(labels, order, strict=True))
            probs = await self.vlm.choose(None, fill(self._choice, options=listed, **texts), labels)
            for option, prob in zip(order, probs, strict=True):
                support[option] += prob / 2
        return _judgement(reasons, support.pop(given.answer) - max(support.values()), False)


def _hypotheses(prompts: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """For yes and for no. A small model is touchy about wording, so each line is one to try."""
    yes, no = (
        sentences_of(prompt_text(f"consistency_hypothesis_{decision}", prompts))
        for decision in ("yes", "no")
    )
    if not (yes and no):
        raise InputError("The consistency judge needs a hypothesis for yes and one for no.")
    return yes, no


def _reasons(rationale: str, decision: Decision) -> str:
    if isinstance(decision, Answered):
        return without_answers(rationale, [decision.answer, *decision.options])
    return without_verdicts(rationale)


def _log_ratio(one: float, other: float) -> float:
    return math.log(max(one, SMALLEST_PROBABILITY) / max(other, SMALLEST_PROBABILITY))


def _is_plain_description(text: str) -> bool:
    return ARGUING_WORDS.isdisjoint(re.findall(r"n't|\w+", text.lower())) and is_english(text)


def _judgement(reasons: str, lead: float, describes_only: bool) -> Judgement:
    return Judgement(
        passed=lead > 0 and not describes_only,
        score=lead,
        describes_only=describes_only,
        judged_text=reasons,
    )
