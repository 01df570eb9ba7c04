import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmgauge_services.evaluator.judges.claims import visual_claims
from vlmgauge_services.evaluator.judges.text import is_english, without_verdicts


@pytest.mark.parametrize(
    ("rationale", "kept"),
    [
        ("Yes.", ""),
        ("No, the room is dark.", "The room is dark."),
        ("The room is dark.\n\n**Final answer:** No", "The room is dark."),
        ("The room is dark. <answer>no</answer>", "The room is dark."),
        ("The room is dark, so the answer is no.", "The room is dark."),
        ("The room is dark. Overall, the image is not very persuasive.", "The room is dark."),
        ("The image is persuasive because the room is bright.", "The room is bright."),
        ('The image does not convey the message "Play more sport" persuasively.', ""),
        ('Yes, the image conveys the message "Buy local" as it shows goats.', "It shows goats."),
        ("This is a persuasive image.", ""),
        ("The image is not persuasive enough.", ""),
        ("Therefore, the image is persuasive in conveying the message 'Buy local'.", ""),
        ("It conveys the message 'Go' because it says 'run'.", "It says 'run'."),
        ("No people are shown.", "No people are shown."),
        ("The sign says no.", "The sign says no."),
        ("Yesterday's paper is persuasive evidence.", "Yesterday's paper is persuasive evidence."),
    ],
)
def test_explicit_verdicts_are_removed_and_reasons_kept(rationale, kept):
    assert without_verdicts(rationale) == kept


@pytest.mark.parametrize(
    ("rationale", "claims"),
    [
        ("Two boys share a green bicycle.", ["two boys", "a green bicycle"]),
        ("The lovely kitchen suggests health and a happy family.", ["a kitchen"]),
        ("A pile of oranges evokes summer, and a cat sleeps.", ["oranges", "a cat"]),
        ("1. **Subject**: a sleeping cat.\n2. The cat is calm.", ["a sleeping cat"]),
        ("A shiny wooden spoon is a metaphor for upkeep.", ["a wooden spoon"]),
        ("A full moon rises. Food never appears.", ["a full moon"]),
        ("A horse is missing. This motivates riders.", []),
        ("Green leaves hide a tin can.", ["green leaves", "a tin can"]),
        ("The image highlights a red unicorn.", ["a red unicorn"]),
        ("The image conveys warmth by showing goats.", ["goats"]),
        ("It feels warm as it shows a unicorn.", ["a unicorn"]),
        ("A dog without a collar sits next to a unicorn.", ["a dog", "a unicorn"]),
        ("The image could be improved by showing a dog.", []),
        ("It urges us to save energy by using a bicycle.", []),
        ("The image highlights the benefits of bicycles.", []),
        ("A room without a bed, a chair or a lamp.", ["a room"]),
        ("A street without cars and people.", ["a street"]),
        ("The bus is red.", ["a red bus"]),
        ("A smiling child would help.", []),
        ("It would be better with a child.", []),
        ("There is no text, and no people are enjoying it.", ["no text"]),
        ("A dog is looking at the camera.", ["a dog"]),
        ('A sign says "Stop here".', ["a sign", 'the words "Stop here"']),
        ('The desk contradicts "Keep it tidy".', ["a desk"]),
        ("The message keep it tidy is shown by a desk.", ["a desk"]),
    ],
)
def test_claims_are_what_is_said_to_be_visible(rationale, claims):
    assert [claim.text for claim in visual_claims(rationale, "Keep it tidy")] == claims


@given(st.lists(st.sampled_from([*"\n,.:\"'猫a", "no", "cat", "and", "is", "red", "n't"])))
def test_any_text_gives_claims_in_its_own_words(words):
    text = " ".join(words)
    for claim in visual_claims(text, "(a"):
        assert claim.thing.split()[-1].strip('"') in text


@pytest.mark.parametrize(
    ("text", "english"),
    [
        ("A cat.", True),
        ("A white van is parked by a den.", True),
        ("The Tour de France is shown.", True),
        ("Un perro en la playa con un niño hace que la foto sea muy persuasiva.", False),
        ("Une image de la plage avec un chien.", False),
        ("Het is een foto van de hond in het park.", False),
        ("一只猫坐在桌子上。", False),
    ],
)
def test_other_languages_are_noticed(text, english):
    assert is_english(text) == english
