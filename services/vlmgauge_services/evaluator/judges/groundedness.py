"""Whether what a rationale says is true of its image.

`statements` asks about each whole statement, and about each thing in it alone. The least seen
thing, if its log-odds are negative, adds half of them to the statement's. One of n statements needs
an nth of the odds that the threshold asks, and the score is the weakest one's probability.

`atomic` with the `grammar` splitter checks noun phrases alone, so no relation or action, and
misreads some denials, such as "fails to show". With `model`, the judge's model lists the facts
without seeing the image. Its score is the share of claims that hold.
"""

import asyncio
import math
import re
from typing import NamedTuple

import numpy as np

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import ModelError
from vlmgauge.core.judges import Claim, Judgement, judge
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.prompt_library import fill, prompt_text
from vlmgauge.metrics.formulas import SMALLEST_PROBABILITY
from vlmgauge.v1.instruments_pb2 import EmbedRequest, EmbedResponse, Instrument
from vlmgauge.wire.messages import pixels_to_message
from vlmgauge_services.evaluator.judges.claims import visual_claims
from vlmgauge_services.evaluator.judges.judge import Judge
from vlmgauge_services.evaluator.judges.statements import Statement, statements_in
from vlmgauge_services.evaluator.judges.text import is_english
from vlmgauge_services.evaluator.judges.vlm import JudgeFault, quoted, weights_identity

# Raise this with any change that can move a judgement, such as one to how claims are found: caches
# are keyed on it.
_VERSION = 1
# A thing that the judge does not see lowers its statement's log-odds by this share of its own.
_WEIGHT_OF_A_THING = 0.5


@judge("statements", role="groundedness", version=_VERSION)
class StatementsJudge(Judge):
    """Checks each whole statement, with its attributes, counts, states and relations.

    A small judge can overlook one invented thing in a long statement that is otherwise true, so it
    is also asked about each thing alone.
    """

    asks_vlm = True

    async def load(self) -> list[str]:
        self._threshold = self._spec.statements_threshold
        self._of_statement, self._of_thing = (
            prompt_text(f"groundedness_{name}", self._prompts) for name in ("statement", "thing")
        )
        wording = digest_of([self._of_statement, self._of_thing])[:8]
        return [self.vlm.identity, f"prompts {wording}", f"threshold {self._threshold}"]

    async def judge(self, image: Pixels, rationale: str, message: str) -> Judgement:
        check_has_words(rationale)
        if not await asyncio.to_thread(is_english, rationale):
            raise JudgeFault("The rationale is not in English: use --claim-splitter model")
        if not (statements := await asyncio.to_thread(statements_in, rationale, message)):
            raise JudgeFault("No visual claim was found in the rationale")
        asked = [self._questions(statement) for statement in statements]
        questions = list(dict.fromkeys(question for own in asked for question in own))
        odds = dict(
            zip(questions, map(_log_odds, await self.vlm.ask(image, questions)), strict=True)
        )
        margins = []
        for statement, (whole, *things) in zip(statements, asked, strict=True):
            margin = odds[whole] + _WEIGHT_OF_A_THING * min([0.0, *(odds[one] for one in things)])
            margins.append(-margin if statement.is_denial else margin)
        # Each statement is another chance of a false alarm, and one fails the rationale. So, as in
        # Bonferroni's correction, one of n statements needs only an nth of the odds.
        allowed = [_chance(margin + math.log(len(margins))) for margin in margins]
        claims = tuple(
            Claim(text=one.text, supported=chance >= self._threshold, probability=_chance(margin))
            for one, margin, chance in zip(statements, margins, allowed, strict=True)
        )
        return Judgement(passed=min(allowed) >= self._threshold, score=min(allowed), claims=claims)

    def _questions(self, statement: Statement) -> list[str]:
        """About the whole of it, and then about each thing that it says is there."""
        whole = fill(self._of_statement, statement=quoted(statement.affirmed.rstrip(".")))
        things = () if statement.is_denial else statement.things
        return [whole, *(fill(self._of_thing, thing=thing) for thing in things)]


def _chance(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))


def _log_odds(yes: float) -> float:
    return math.log(max(yes, SMALLEST_PROBABILITY) / max(1 - yes, SMALLEST_PROBABILITY))


@judge("direct", role="groundedness", version=_VERSION)
class DirectJudge(Judge):
    asks_vlm = True

    async def load(self) -> list[str]:
        self._question = prompt_text("groundedness_direct", self._prompts)
        return [self.vlm.identity, f"prompts {digest_of(self._question)[:8]}"]

    async def judge(self, image: Pixels, rationale: str, message: str) -> Judgement:
        check_has_words(rationale)
        question = fill(self._question, rationale=quoted(rationale), message=quoted(message))
        (yes,) = await self.vlm.ask(image, [question])
        return Judgement(passed=yes >= 0.5, score=yes)


@judge("similarity", role="groundedness", version=_VERSION)
class SimilarityJudge(Judge):
    warnings = (
        "Groundedness comes from image-text similarity, which is a baseline: it seldom notices "
        "one invented object.",
    )

    async def load(self) -> list[str]:
        name = self._spec.similarity_model
        request = EmbedRequest(model=Instrument(name=name))
        loaded: EmbedResponse = await self.loads.helpers("Embed", request)
        if not (loaded.takes_images and loaded.takes_texts):
            raise ModelError(
                f"{name} does not embed both images and texts, so it cannot compare them."
            )
        self._model = loaded.model
        return [weights_identity(self._model), f"threshold {self._spec.similarity_threshold}"]

    async def judge(self, image: Pixels, rationale: str, message: str) -> Judgement:
        check_has_words(rationale)
        request = EmbedRequest(
            model=self._model, images=[pixels_to_message(image)], texts=[rationale]
        )
        response: EmbedResponse = await self._peer.call("Embed", request)
        cosine = float(np.dot(response.images[0].values, response.texts[0].values))
        return Judgement(passed=cosine >= self._spec.similarity_threshold, score=cosine)


def check_has_words(rationale: str) -> None:
    if not any(character.isalpha() for character in rationale):
        raise JudgeFault("The rationale is empty")


_PROMPTS = {"grammar": ("thing",), "model": ("split", "fact")}
_LISTED = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+(.*\w.*)$", re.MULTILINE)
_SPARE_TOKENS = 64


class _Check(NamedTuple):
    claim: str
    question: str
    holds_if_yes: bool = True


@judge("atomic", role="groundedness", version=_VERSION)
class AtomicJudge(Judge):
    """Splits a rationale into claims, and checks each against the image."""

    asks_vlm = True

    async def load(self) -> list[str]:
        self._threshold = self._spec.atomic_threshold
        self._claim_threshold = self._spec.claim_threshold
        self._splitter = self._spec.claim_splitter
        names = _PROMPTS[self._splitter]
        self._wording = {name: prompt_text(f"groundedness_{name}", self._prompts) for name in names}
        return [
            f"split by {self._splitter}",
            self.vlm.identity,
            f"prompts {digest_of(self._wording)[:8]}",
            f"claim threshold {self._claim_threshold}",
            f"threshold {self._threshold}",
        ]

    async def judge(self, image: Pixels, rationale: str, message: str) -> Judgement:
        check_has_words(rationale)
        if self._splitter == "model":
            checks = await self._listed_by_model(rationale, message)
        else:
            checks = await asyncio.to_thread(self._found_by_grammar, rationale, message)
        if not checks:
            raise JudgeFault("No visual claim was found in the rationale")
        answers = await self.vlm.ask(image, [check.question for check in checks])
        chances = (
            yes if check.holds_if_yes else 1 - yes
            for check, yes in zip(checks, answers, strict=True)
        )
        claims = tuple(
            Claim(text=check.claim, supported=chance >= self._claim_threshold, probability=chance)
            for check, chance in zip(checks, chances, strict=True)
        )
        share = sum(claim.supported for claim in claims) / len(claims)
        return Judgement(passed=share >= self._threshold, score=share, claims=claims)

    def _found_by_grammar(self, rationale: str, message: str) -> list[_Check]:
        if not is_english(rationale):
            raise JudgeFault("The rationale is not in English: use --claim-splitter model")
        return [
            _Check(claim.text, fill(self._wording["thing"], thing=claim.thing), claim.present)
            for claim in visual_claims(rationale, message)
        ]

    async def _listed_by_model(self, rationale: str, message: str) -> list[_Check]:
        # Without the image, so that the list has what was claimed and not what is there.
        prompt = fill(self._wording["split"], rationale=quoted(rationale), message=quoted(message))
        reply = await self.vlm.write(None, prompt, len(rationale) // 2 + _SPARE_TOKENS)
        if reply.truncated:
            raise JudgeFault("The judge's list of claims did not end")
        facts = dict.fromkeys(fact.strip() for fact in _LISTED.findall(reply.rationale))
        if not facts and reply.rationale.strip(" .\n").lower() != "none":
            raise JudgeFault(f"The judge did not list the claims: {reply.rationale[:200]!r}")
        return [_Check(fact, fill(self._wording["fact"], claim=quoted(fact))) for fact in facts]
