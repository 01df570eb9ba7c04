"""The cards of rationales: on questions, with masks, and with what an edit did."""

import base64
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.metrics.synthetic import persuasion_cell
from tests.metrics.test_faithfulness import CUT, KINDS, judged
from tests.report.reading import Page, page_of, text
from tests.report.samples import HOSTILE, explained, store_like
from tests.stack.in_process import InProcessStack
from vlmgauge import Cell, Predictions
from vlmgauge.core.cells import Asked
from vlmgauge.core.edits import Mask

ASKED = Asked(question="Which pet?", options=("a cat", HOSTILE, "a fish"))
QUESTION = {"answer": 0, "probs": (0.4, 0.3, 0.3), "answer_margin": -0.4}


def effect(cell):
    page = page_of(Predictions([cell]))
    (check,) = (one for one in page.by_class("mark") if text(one).startswith("Sensitivity"))
    return check.get("class").removeprefix("mark "), text(check).partition(": the edit ")[2]


@pytest.mark.parametrize(
    ("margins", "mark", "words"),
    [
        (
            (2.0, 2.5, 3.5),
            "unknown",
            "strengthened the decision by 0.50, and the control strengthened it by 1.50",
        ),
        (
            (2.0, 0.5, 2.0),
            "yes",
            "weakened the decision by 1.50, and the control left it as it was",
        ),
        ((2.0, -1.0, None), "yes", "flipped the decision to no"),
        ((-2.0, -3.0, None), "no", "strengthened the decision by 1.00"),
        ((-2.0, 0.0, 1.0), "no", "flipped the decision to yes, and the control flipped it to yes"),
    ],
)
def test_a_card_says_what_the_edit_did(margins, mark, words):
    assert effect(persuasion_cell("p", "yes", *margins)) == (mark, words)


def test_the_findings_do_not_say_that_a_strengthened_decision_moved_back():
    findings = page_of(Predictions([persuasion_cell("p", "yes", 2.0, 2.5, 3.5)])).words("findings")
    assert "against the decision" not in findings
    assert "than with a control edit" in findings
    assert "The edit flips 0.0% of decisions." in findings


def test_on_a_question_only_the_answer_shows_a_flip():
    cell = Cell("q", **QUESTION, edited_margin=0.1, edit_flipped=False)
    assert effect(cell) == ("no", "strengthened the decision by 0.50")
    cell = replace(cell, edited_margin=-0.5, edit_flipped=True)
    assert effect(cell) == ("yes", "flipped the decision to another answer")


@pytest.mark.parametrize("kind", KINDS)
def test_a_card_shows_the_question_and_the_answer(kind):
    asked = ASKED if "options" in kind else Asked(question=ASKED.question)
    cells = judged(kind, asked=asked, rationale="It purrs.", mode="reason_then_decide")
    direct = Cell("other", **KINDS[kind])
    page = page_of(Predictions([*cells, direct]))
    card = page.words("rationale-1")
    assert "Which pet?" in card
    assert "It purrs." in card
    assert (f"B. {HOSTILE}" in card) == ("options" in kind)
    assert ("Answered A" if "options" in kind else "Answered “cat”") in card
    assert ("as labelled" in card) == ("unlabelled" not in kind)
    assert (page.by_id("rationale-4") is None, page.by_id("rationale-5")) == (False, None)
    assert "covers 75.0%" in page.words("robustness" if "options" in kind else "free-text")
    assert "(yes" not in text(page.root)


def test_a_wrong_answer_with_a_cut_rationale_is_marked_and_is_still_a_worst_case():
    fields = {"rationale": "It", "truncated": True, "groundedness_gap": CUT}
    page = page_of(Predictions([Cell("q", 2, probs=(0.4, 0.3, 0.3), asked=ASKED, **fields)]))
    for words in ("cut this rationale short", f"not covered: {CUT}", "A, but the label is C"):
        assert words in page.words("rationale-1")
    assert "Which pet?" in page.words("case-1")


def test_the_mask_the_edit_and_the_control_of_a_rotation(tmp_path, fake_checkpoint, questions):
    stack = InProcessStack(home=tmp_path / "home")
    try:
        run = stack.client.run(fake_checkpoint, questions, corruptions="none", rotate_options=True)
        first, second, third, *_ = stack.store.datasets.items(run.spec.dataset)
        images = (item.images[0] for item in (first, second, third))
        evidence = explained(first.id, "yes", 1.0, *images).evidence
        tints = np.zeros((evidence.image.height, evidence.image.width), np.uint8)
        tints[2:9, 3:6], tints[12:, 20:] = 1, 2
        masks = {"mask": Mask.of(tints == 1), "control_mask": Mask.of(tints == 2)}
        parts = {
            "edit": evidence.edit.model_copy(update=masks),
            "edited": evidence.edited.model_copy(update={"answer": "B. a dog"}),
        }
        (cell,) = (
            cell
            for cell in stack.client.predictions(run.id).cells
            if (cell.item, cell.rotation) == (first.id, 1)
        )
        edit = {"answer_margin": 1, "edited_margin": -1, "control_margin": 1, "edit_flipped": True}
        cell = replace(cell, evidence=evidence.model_copy(update=parts), **edit)
        stack.client.write_report(store_like(stack.store, run, [cell]).id, tmp_path / "page.html")
    finally:
        stack.close()
    page = Page(tmp_path / "page.html")
    card = page.by_id("rationale-1")
    assert [caption[0].text for caption in card.iter("figcaption")] == [
        *("Original", "Mask", "Edited", "Control")
    ]
    (overlay,) = card.iter("image")
    drawn = Image.open(io.BytesIO(base64.b64decode(overlay.get("href").partition(",")[2])))
    assert (np.asarray(drawn) == tints).all()
    assert ((np.asarray(drawn.convert("RGBA"))[..., 3] > 0) == (tints > 0)).all()
    assert "Edited Margin −1.00 · B. a dog" in text(card)
