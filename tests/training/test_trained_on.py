"""A run warns when its checkpoint was trained on its items or its judges."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import vlmgauge
from tests.stack.fake_model import write_checkpoint
from vlmgauge.core.items import Variant
from vlmgauge.core.trained_on import TRAINED_ON_FILE, TrainedOn
from vlmgauge.curation.files import write_trained_on


@pytest.fixture
def items(questions):
    with vlmgauge.load_dataset(questions) as dataset:
        return dataset.items


def test_an_item_is_known_by_its_pixels_and_words(items):
    first, second, third, fourth, *_ = items
    record = TrainedOn.of([first, replace(second, variants=(Variant("night", 1, third.images),))])
    reworded = replace(first, id="same", question=" WHICH is it 0", options=first.options[::-1])
    other_question = replace(first, id="image", question="Why?")
    other_image = replace(first, id="new", images=fourth.images)
    same, alike = record.warnings([reworded, other_question, other_image, third], {})
    assert "data held 1 of these 4 items, such as 'same'." in same
    assert (
        "the images, though not the questions, of 2 of these 4 items, such as 'image', 'q2'"
        in alike
    )
    assert list(record.warnings([other_image], {})) == []
    (at_night,) = record.warnings([replace(second, images=third.images)], {})
    assert "data held 1 of these 1 items" in at_night


def test_a_stored_record_still_names_the_same_items(items):
    assert TrainedOn.of(items[:1]).model_dump() == {
        "items": ("483d0a1538baf8a6",),
        "images": ("3ecbd7500c81c8af",),
        "judges": (),
    }


SMOL = "org/smol@" + "a" * 16
STATEMENTS = f"statements 1, {SMOL}, settings 01234567, prompts 89abcdef, threshold 0.7"


@pytest.mark.parametrize(
    ("identity", "shared"),
    [
        (STATEMENTS, "org/smol"),
        (f"atomic 1, split by grammar, weights@{'a' * 16}, threshold 1", "weights"),
        (STATEMENTS.replace(SMOL, "org/large@" + "b" * 16), None),
        ("mine 2+0a1b", "mine"),
        ("yours 1+0a1b", None),
    ],
)
def test_a_judge_is_known_by_its_weights_or_else_its_name(identity, shared):
    record = TrainedOn.of([], [STATEMENTS, "mine 1+ffff"])
    said = [text.partition(", so")[0] for text in record.warnings([], {"groundedness": identity})]
    expected = f"The checkpoint was trained on the rewards of its groundedness judge ({shared})"
    assert said == [expected] * bool(shared)


def test_the_gate_says_so_wherever_it_speaks(server, items, questions, command, tmp_path):
    base, tuned = (write_checkpoint(tmp_path / name, owner=str(tmp_path / name)) for name in "ab")
    write_trained_on(tuned, TrainedOn.of(items[:2]))
    gate = ("gate", "--baseline", base, "--model", tuned, "--dataset", questions)
    gate += ("--corruptions", "none", "--server", server.grpc)
    files = [tmp_path / name for name in ("gate.md", "gate.html", "gate.xml")]
    flags = [
        word
        for pair in zip(("--markdown", "--report", "--junit"), files, strict=True)
        for word in pair
    ]
    said = "training data held 2 of these 6 items"
    assert said in " ".join(command(*gate, "--dry-run").out.split())
    done = command(*gate, *flags)
    assert (done.code, said in " ".join(done.out.split())) == (0, True)
    assert [said in Path(file).read_text() for file in files] == [True] * 3

    (tuned / TRAINED_ON_FILE).write_text(json.dumps({"items": 3}))
    done = command(*gate)
    assert (done.code, "is not a record of training" in done.err) == (2, True), done.err
