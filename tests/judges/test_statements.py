import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmgauge_services.evaluator.judges.statements import only_describes, statements_in, things_in
from vlmgauge_services.evaluator.judges.text import as_statement, without_answers


@pytest.mark.parametrize(
    ("rationale", "statements"),
    [
        ("Two boys share a green bicycle.", ["Two boys share a green bicycle."]),
        ("The guitar is a vibrant blue.", ["The guitar is a blue."]),
        ("It is blue.", ["It is blue."]),
        (
            "A drum is lying on top of the guitar, and the guitar is smashed in half and burning.",
            ["A drum is lying on top of the guitar.", "The guitar is smashed in half and burning."],
        ),
        ("A cup, a spoon and a cat are on a tray.", ["A cup, a spoon and a cat are on a tray."]),
        ("The table is made of wood.", ["The table is made of wood."]),
        ("There is not only a dog but also a cat.", ["There is a dog and a cat."]),
        ("A lovely old bus waits, which suggests a holiday.", ["An old bus waits."]),
        ("The bulb is a familiar symbol of ideas.", ["The bulb."]),
        ("The image conveys warmth by showing goats on a roof.", ["Goats on a roof."]),
        ("We can see a kite above the trees.", ["The image shows a kite above the trees."]),
        ("The lighting is warm and inviting, and a lovely, red bus waits.", ["A red bus waits."]),
        ('A sign says "Stop here".', ['A sign says "Stop here".']),
        ('The desk contradicts "Keep it tidy".', ["The desk."]),
        ("A smiling child would help. It could be a wolf. It is inspiring.", []),
        ("Is that a cat? The question is about a cat. The answer is B. a cat.", []),
    ],
)
def test_a_statement_is_whole_but_for_opinions_and_effects(rationale, statements):
    found = statements_in(rationale, "Keep it tidy")
    assert [one.text for one in found] == statements
    assert not any(one.is_denial for one in found)


@pytest.mark.parametrize(
    ("rationale", "held", "denied"),
    [
        ("The image fails to show a helmet.", [], ["The image does show a helmet."]),
        ("The image lacks a helmet.", [], ["The image has a helmet."]),
        ("A helmet is missing.", [], ["A helmet is visible."]),
        ("I can't see any helmet.", [], ["There is a helmet."]),
        ("There is no cat, only a dog.", ["A dog."], ["There is a cat."]),
        ("There is a dog but no cats.", ["There is a dog."], ["Cats."]),
        ("The man isn't wearing a hat.", ["The man."], ["The man is wearing a hat."]),
        ("The bus is not red.", ["The bus."], ["The bus is red."]),
        ("The bus is not relevant.", ["The bus."], []),
        (
            "A dog without a collar sits by a cat.",
            ["A dog sits by a cat."],
            ["A dog with a collar."],
        ),
        ("The rocket has nothing to do with carrots.", ["The rocket."], []),
    ],
)
def test_a_denial_becomes_the_statement_that_must_be_false(rationale, held, denied):
    found = statements_in(rationale)
    assert [one.text for one in found if not one.is_denial] == held
    assert [one.affirmed for one in found if one.is_denial] == denied


@pytest.mark.parametrize(
    ("rationale", "things"),
    [
        ("The image fails to show a helmet.", ["no helmet"]),
        ("There is no cat, only a dog.", ["no cat", "a dog"]),
        ("It shows not only a dog but also a cat.", ["a dog", "a cat"]),
    ],
)
def test_the_things_that_are_said_to_be_there_or_missing(rationale, things):
    assert [thing.text for thing in things_in(rationale)] == things


@given(
    st.lists(
        st.sampled_from(
            [*"\n,.:;(\"'猫a", "no", "not", "cat", "and", "is", "red", "without", "lovely", "it"]
        )
    )
)
def test_any_text_gives_statements_with_words_in_them(words):
    for statement in statements_in(" ".join(words), "(a"):
        assert "cat" in statement.affirmed.lower() or statement.affirmed.strip(" .")


@pytest.mark.parametrize(
    ("text", "describes"),
    [
        ("A cup is on a table. The atmosphere is warm and inviting.", True),
        ("A lamp lights a sofa, creating a warm and inviting mood.", True),
        ("A woman in an orange suit sits by a flag.", True),
        ("A cup is on a table, inviting the viewer to rest.", False),
        ("The rocket doesn't suit a call to eat well.", False),
        ("Simple and bold.", False),
    ],
)
def test_praise_of_what_is_shown_is_no_argument(text, describes):
    assert only_describes(text) == describes


@pytest.mark.parametrize(
    ("rationale", "kept"),
    [
        ("The answer is B. cat. It has whiskers.", "It has whiskers."),
        ("It has whiskers, so the correct answer is cat.", "It has whiskers."),
        ("The answer is B because it purrs.", "It purrs."),
        ("B. cat\nIt purrs.\nAnswer: B", "It purrs."),
        ("Cat.", ""),
        ("A cat is on the sofa.", "A cat is on the sofa."),
    ],
)
def test_a_stated_answer_is_no_reason(rationale, kept):
    assert without_answers(rationale, ["dog", "cat"]) == kept


@pytest.mark.parametrize(
    ("question", "statement"),
    [
        ("Is there a dog in the image? Answer yes or no.", "There is a dog in the image."),
        ("Is the school bus red?", "The school bus is red."),
        ("Is this a kitchen?", "This is a kitchen."),
        ("Does the man wear a hat?", "The man does wear a hat."),
        ("The bus is red. True?", "The bus is red. True?"),
    ],
)
def test_a_yes_no_question_as_a_statement(question, statement):
    assert as_statement(question) == statement
