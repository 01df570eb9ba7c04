import pytest

from vlmgauge_services.evaluator.editors.planner import cited_elements, is_cited


@pytest.mark.parametrize(
    ("rationale", "expected"),
    [
        (
            "A red bus waits in a city street.",
            [("a red bus", "remove"), ("a city street", "modify")],
        ),
        ("There is no helmet in the image.", [("a helmet", "add")]),
        ("The lighting is dim, and a cat sleeps.", [("dim light", "modify"), ("a cat", "remove")]),
        ("The image is a sunset.", [("warm orange light", "modify")]),
        ("He wears a dark jacket.", [("a jacket", "remove")]),
        ("A bright light bulb hangs there.", [("a light bulb", "remove")]),
        ("The image has no vibrant colors.", [("muted colors", "modify")]),
        ("The room is not well lit.", [("a room", "modify"), ("dim light", "modify")]),
        ("The image does not convey the message.", []),
    ],
)
def test_each_cited_element_gets_the_edit_that_works_against_it(rationale, expected):
    assert cited_elements(rationale, "Be safe") == expected


def test_quoting_the_message_cites_nothing():
    message = "Walk a dog in the sunshine"
    rationale = f'The image conveys the message "{message}".'
    assert cited_elements(rationale, message) == []
    assert not is_cited("a dog", rationale, message)


@pytest.mark.parametrize(
    ("element", "cited"),
    [("the Bus", True), ("red buses", True), ("a horse", True), ("a bus stop", False), ("", False)],
)
def test_an_element_is_cited_by_its_last_word(element, cited):
    assert is_cited(element, "A bus passes two horses.") == cited
