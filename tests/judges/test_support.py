"""How the support judge turns its two models' figures into a verdict."""

import math

import pytest

from vlmgauge import InputError, JudgeSpec, ModelError
from vlmgauge.core.judges import Answered
from vlmgauge.v1.instruments_pb2 import ClassifyResponse, Entailment, EntailResponse
from vlmgauge_services.evaluator.judges import Panel

PROMPTS = {"consistency_hypothesis_yes": "Good.", "consistency_hypothesis_no": "Bad."}
ANIMALS = ("cat", "dog", "fox")


class Peer:
    """Gives each hypothesis, and the sentiment, the log-odds that a test dictates."""

    def __init__(self, support=None, sentiment=0.0, labels=("POSITIVE", "NEGATIVE")):
        self.support, self.sentiment, self.labels = support or {}, sentiment, labels

    async def call(self, rpc, request):
        if rpc == "Classify":
            positive = 1 / (1 + math.exp(-self.sentiment))
            probabilities = dict(zip(self.labels, (positive, 1 - positive), strict=True))
            return ClassifyResponse(probabilities=probabilities)
        odds = (math.exp(self.support[one]) for one in request.hypotheses)
        return EntailResponse(
            entailments=[Entailment(windows=[1e-4 * it], contradictions=[1e-4]) for it in odds]
        )


async def judged(peer, text, decision, **spec):
    judges = JudgeSpec(groundedness="none", **spec)
    on_questions = isinstance(decision, Answered)
    panel = await Panel.open(peer, judges, PROMPTS, on_questions=on_questions)
    return await panel.ask("consistency", text, decision)


@pytest.mark.parametrize(("decision", "score"), [(True, -2), (False, 2)])
async def test_inference_and_sentiment_are_added(decision, score):
    peer = Peer({"Good.": 2, "Bad.": -1}, sentiment=-5)
    judgement = await judged(peer, "It puts the viewer off.", decision)
    assert (judgement.passed, judgement.score) == (score > 0, pytest.approx(score))


async def test_a_description_is_not_consistent_however_it_glows():
    peer = Peer({"Good.": 5, "Bad.": -5}, sentiment=8)
    judgement = await judged(peer, "A cup is on a table. The room is warm and inviting.", True)
    assert (judgement.passed, judgement.describes_only) == (False, True)


@pytest.mark.parametrize(
    ("support", "answer", "score", "describes"),
    [
        ((4, 1, -3), "cat", 3, False),
        ((4, 1, -3), "dog", -3, False),
        ((-1, -6, -7), "cat", 5, False),
        ((0.5, 0, -0.5), "cat", 0.5, True),
    ],
)
async def test_an_answer_must_lead_its_best_rival(support, answer, score, describes):
    peer = Peer({f"What is it? {name}.": it for name, it in zip(ANIMALS, support, strict=True)})
    text = "It has whiskers. The answer is A."
    judgement = await judged(peer, text, Answered("What is it?", answer, ANIMALS))
    assert (judgement.score, judgement.describes_only) == (pytest.approx(score), describes)
    assert judgement.passed == (score > 0 and not describes)
    assert judgement.judged_text == "It has whiskers."


@pytest.mark.parametrize(("answer", "passed"), [("yes", False), ("no", True)])
async def test_a_yes_no_question_is_inferred_as_a_statement(answer, passed):
    decision = Answered("Is it a guitar?", answer, ("yes", "no"))
    text = "It has no strings, so it cannot be a guitar."
    assert (await judged(Peer({"It is a guitar.": -4}), text, decision)).passed == passed


@pytest.mark.parametrize("support", [1, -1])
async def test_free_text_is_weighed_against_its_contradiction(support):
    peer = Peer({"What is it? A cat.": support})
    judgement = await judged(peer, "It purrs.", Answered("What is it?", "A cat."))
    assert (judgement.passed, judgement.score) == (support > 0, pytest.approx(support))


async def test_another_language_is_not_covered():
    judgement = await judged(Peer(), "Das Bild überzeugt sofort.", True)
    assert (judgement.passed, judgement.reason[:32]) == (None, "The rationale is not in English:")


async def test_what_cannot_judge_is_refused_before_any_rationale():
    with pytest.raises(ModelError, match="needs the labels positive and negative"):
        await judged(Peer(labels=("spam", "ham")), "", True)
    with pytest.raises(InputError, match="'entailment' judges persuasion, and not answers"):
        await judged(Peer(), "", Answered("What?", "cat"), consistency="entailment")


def test_an_option_of_a_released_judge_still_chooses_it():
    assert JudgeSpec().chosen == {"consistency": "support", "groundedness": "statements"}
    assert JudgeSpec(atomic_threshold=0.5).groundedness == "atomic"
    assert JudgeSpec(claim_splitter="model").groundedness == "atomic"
    assert JudgeSpec(entailment_threshold=0.2).consistency == "entailment"
