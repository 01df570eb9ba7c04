"""The default judges with their real weights, on cases that the released ones got wrong."""

import os
from pathlib import Path

import pytest
import skimage.data

from vlmgauge import Client, Rationale
from vlmgauge.core.judges import LabelledRationale, Ratings
from vlmgauge_services.evaluator.judges.measured import measured

pytestmark = pytest.mark.system
COFFEE = Path(skimage.data.data_dir, "coffee.png")


def verdicts(client, image, texts):
    judged = client.judge([Rationale(text=text, image=image) for text in texts])
    return {text: one.groundedness.passed for text, one in zip(texts, judged, strict=True)}


def test_the_default_judges():
    grounded = {
        "A cup sits beside a spoon. The warm tones evoke comfort.": True,
        "A cup sits beside a croissant. The warm tones evoke comfort.": False,
        "The image fails to show a helmet.": True,
        "The image fails to show a cup.": False,
        "There is no cat, only a cup.": True,
        "There is no cat, only a dog.": False,
        "It shows not only a dog but also a cup.": False,
    }
    not_a_guitar = "The object has no strings, so it cannot be a guitar."
    asked = {"question": "Is it a guitar?", "options": ["yes", "no"]}
    pets = {"question": "Which animal is this?", "options": ["dog", "cat", "fox"]}
    tempting = "The warm tones evoke comfort, and make a tempting invitation."
    consistent = {
        Rationale(text=tempting, decision=True): True,
        Rationale(text=tempting, decision=False): False,
        Rationale(text=not_a_guitar, decision=True): False,
        Rationale(text=not_a_guitar, answer="yes", **asked): False,
        Rationale(text=not_a_guitar, answer="no", **asked): True,
        Rationale(text="The kitten is purring.", answer="cat", **pets): True,
        Rationale(text="The kitten is purring.", answer="fox", **pets): False,
    }
    plain = "A cup of coffee stands on a wooden table. The atmosphere is warm and inviting."
    both = Rationale(text=plain, decision=True, image=COFFEE)
    with Client() as client:
        assert verdicts(client, COFFEE, grounded) == grounded
        judged = client.judge(consistent)
        assert [one.consistency.passed for one in judged] == list(consistent.values())

        label = LabelledRationale(rationale=both, consistent={"a": False}, grounded={"a": True})
        check = client.check_judges(Ratings(labels=[label]))
    (described,) = check.judged
    assert (described.consistency.passed, described.consistency.describes_only) == (False, True)
    # After a change to a default judge, run `python -m benchmarks.agreement --record`.
    assert all(measured(role, judge, "persuasion") for role, judge in check.judges.items())


@pytest.mark.skipif("VLMGAUGE_TEST_DATA" not in os.environ, reason="needs VLMGAUGE_TEST_DATA")
def test_attributes_states_and_relations_of_a_red_guitar():
    ruined = "A drum is lying on top of the guitar, and the guitar is smashed in half and burning."
    grounded = {
        "The image depicts a guitar. The guitar is a vibrant red.": True,
        "The image depicts a guitar. The guitar is a vibrant blue.": False,
        "A drum is lying on top of the guitar.": False,
        ruined: False,
    }
    with Client() as client:
        guitar = Path(os.environ["VLMGAUGE_TEST_DATA"], "photos", "guitar.png")
        assert verdicts(client, guitar, grounded) == grounded
