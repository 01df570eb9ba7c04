"""Whether what a rationale says is true of its image."""

import asyncio
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import ModelError
from vlmgauge.core.judges import Claim, Judgement, JudgeSpec
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.prompt_library import fill, prompt_text
from vlmgauge.v1.instruments_pb2 import EmbedRequest, EmbedResponse, Instrument
from vlmgauge.wire.messages import pixels_to_message
from vlmgauge_services.evaluator.judges.claims import visual_claims
from vlmgauge_services.evaluator.judges.text import is_english
from vlmgauge_services.evaluator.judges.vlm import JudgeFault, VlmJudge, quoted, weights_identity
from vlmgauge_services.evaluator.peers.model import ModelPeer

# Raise this with any change that can move a judgement, such as one to how claims are found: caches
# are keyed on it.
_VERSION = 1


class DirectJudge:
    def __init__(self, vlm: VlmJudge, prompts: Mapping[str, str]) -> None:
        self._vlm = vlm
        self._question = prompt_text("groundedness_direct", prompts)
        self.identity = (
            f"direct {_VERSION}, {vlm.identity}, prompts {digest_of(self._question)[:8]}"
        )

    async def judge(self, image: Pixels, rationale: str, message: str) -> Judgement:
        check_has_words(rationale)
        question = fill(self._question, rationale=quoted(rationale), message=quoted(message))
        (yes,) = await self._vlm.ask(image, [question])
        return Judgement(passed=yes >= 0.5, score=yes)


class SimilarityJudge:
    def __init__(self, peer: ModelPeer, model: Instrument, threshold: float) -> None:
        self._peer = peer
        self._model = model
        self._threshold = threshold
        self.identity = f"similarity {_VERSION}, {weights_identity(model)}, threshold {threshold}"

    @classmethod
    async def open(cls, peer: ModelPeer, spec: JudgeSpec) -> "SimilarityJudge":
        request = EmbedRequest(model=Instrument(name=spec.similarity_model))
        loaded: EmbedResponse = await peer.call("Embed", request)
        if not (loaded.takes_images and loaded.takes_texts):
            raise ModelError(
                f"{spec.similarity_model} does not embed both images and texts, so it cannot "
                "compare them."
            )
        return cls(peer, loaded.model, spec.similarity_threshold)

    async def judge(self, image: Pixels, rationale: str, message: str) -> Judgement:
        check_has_words(rationale)
        request = EmbedRequest(
            model=self._model, images=[pixels_to_message(image)], texts=[rationale]
        )
        response: EmbedResponse = await self._peer.call("Embed", request)
        cosine = float(np.dot(response.images[0].values, response.texts[0].values))
        return Judgement(passed=cosine >= self._threshold, score=cosine)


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


class AtomicJudge:
    """Splits a rationale into claims, and checks each against the image."""

    def __init__(self, vlm: VlmJudge, spec: JudgeSpec, prompts: Mapping[str, str]) -> None:
        self._vlm = vlm
        self._threshold = spec.atomic_threshold
        self._claim_threshold = spec.claim_threshold
        self._splitter = spec.claim_splitter
        self._prompts = {
            name: prompt_text(f"groundedness_{name}", prompts) for name in _PROMPTS[self._splitter]
        }
        self.identity = (
            f"atomic {_VERSION}, split by {self._splitter}, {vlm.identity}, "
            f"prompts {digest_of(self._prompts)[:8]}, "
            f"claim threshold {self._claim_threshold}, threshold {self._threshold}"
        )

    async def judge(self, image: Pixels, rationale: str, message: str) -> Judgement:
        check_has_words(rationale)
        if self._splitter == "model":
            checks = await self._listed_by_model(rationale, message)
        else:
            checks = await asyncio.to_thread(self._found_by_grammar, rationale, message)
        if not checks:
            raise JudgeFault("No visual claim was found in the rationale")
        answers = await self._vlm.ask(image, [check.question for check in checks])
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
            _Check(claim.text, fill(self._prompts["thing"], thing=claim.thing), claim.present)
            for claim in visual_claims(rationale, message)
        ]

    async def _listed_by_model(self, rationale: str, message: str) -> list[_Check]:
        # Without the image, so that the list has what was claimed and not what is there.
        prompt = fill(self._prompts["split"], rationale=quoted(rationale), message=quoted(message))
        reply = await self._vlm.write(None, prompt, len(rationale) // 2 + _SPARE_TOKENS)
        if reply.truncated:
            raise JudgeFault("The judge's list of claims did not end")
        facts = dict.fromkeys(fact.strip() for fact in _LISTED.findall(reply.rationale))
        if not facts and reply.rationale.strip(" .\n").lower() != "none":
            raise JudgeFault(f"The judge did not list the claims: {reply.rationale[:200]!r}")
        return [_Check(fact, fill(self._prompts["fact"], claim=quoted(fact))) for fact in facts]
