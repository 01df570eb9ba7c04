"""What counts as a reply's answer, and as its reasons."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmgauge.curation.training.completions import read_completion
from vlmgauge.curation.training.padding import padding_in

OPTIONS = ("a cat", "dog", "St. Bernard, the breed", "1.5")
WHY = "It has whiskers."


@pytest.mark.parametrize(
    ("text", "answer", "is_last"),
    [
        (f"{WHY}\nAnswer: dog", "dog", True),
        (f"{WHY} Answer: Cat.", "a cat", True),
        (f"{WHY}\n**Final answer:** (B)", "dog", True),
        (f"{WHY}\n**Answer: B. dog**", "dog", True),
        (f"{WHY}\nAnswer:\n1.5", "1.5", True),
        (f"{WHY} Therefore, the correct answer is St. Bernard, the breed.", OPTIONS[2], True),
        (f"<think>{WHY}</think>\n<answer> dog </answer>", "dog", True),
        (f"{WHY} The answer is dog.\nAnswer: dog", "dog", True),
        (f"Answer: dog. {WHY}", "dog", False),
        (f"Dog.\n{WHY}", "dog", False),
        (f"{WHY}\nAnswer: Option b.", "dog", True),
        (f"{WHY}\nAnswer: [B]", "dog", True),
        (f"{WHY}\n**Answer: dog**.", "dog", True),
        (f"{WHY}\n<answer>Answer: dog。</answer>", "dog", True),
        (WHY, None, False),
        (f"{WHY}\nAnswer: dog\nThe answer is cat.", None, True),
        (f"{WHY}\n<answer>cat</answer>\nAnswer: dog", None, True),
        (f"{WHY}\nAnswer: cat, or dog", None, True),
        (f"{WHY}\nAnswer: A, B", None, True),
        (f"{WHY}\nAnswer: A: dog", None, True),
        (f"{WHY}\nAnswer: dog\nAnswer: cat", None, True),
        (f"{WHY}\nAnswer: A. dog", None, True),
    ],
)
def test_the_answer_is_told_from_the_reasons(text, answer, is_last):
    assert read_completion(text, OPTIONS) == (WHY, answer, is_last)


@pytest.mark.parametrize("said", ["cat or dog", "E", "a dogged cat", "", "15"])
def test_what_names_no_one_option_is_no_answer(said):
    assert read_completion(f"{WHY}\nAnswer: {said}", OPTIONS).answer is None


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1. The image shows three apples.\n2. So there are three.", ("1", "2", "3")),
        ("A dog, a cat and a rabbit sit in a row.", ("cat", "dog")),
        ("The incorrect answer is dog.", ("cat", "dog")),
        ("Answer: x>3", ("x<3", "x=4")),
        ('End with "Answer: Yes" or "Answer: No".', ("yes", "no")),
    ],
)
def test_an_option_that_is_only_mentioned_is_no_answer(text, options):
    assert read_completion(text, options) == (text, None, False)


def test_a_reply_that_loops_on_its_answer_has_no_reasons():
    assert read_completion("Answer: dog. " * 2000, OPTIONS) == ("", "dog", False)


def test_an_option_that_is_a_letter_is_read_as_its_text():
    assert read_completion("Answer: A", ("B", "A")).answer == "A"


def test_a_verdict_may_open_the_reply():
    assert read_completion("No, the bus is red.", ("yes", "no")) == ("the bus is red.", "no", False)
    assert read_completion("No bus is red.", ("yes", "no")).answer is None


@pytest.mark.parametrize(
    ("text", "read"),
    [
        (f"{WHY}\nAnswer: St. Louis.", (WHY, "St. Louis", True)),
        ("The answer is not plain.\nAnswer: -1.5", ("The answer is not plain.", "-1.5", True)),
        ("To find the answer: count.\nAnswer: 3", ("To find the answer: count.", "3", True)),
        (f"Answer: 3. {WHY}", (WHY, "3", False)),
        (f"{WHY} The answer is 3. It is so.", (f"{WHY}\nIt is so.", "3", False)),
        (f"{WHY}\n**Answer: 3**.", (WHY, "3", True)),
        (f"<think>{WHY} Answer: 3</think>", (WHY, "3", True)),
        (f"{WHY}\n<answer>x < 3</answer>", (WHY, "x < 3", True)),
        ("<think>The answer is 3, as I see.</think><answer>3</answer>", ("as I see.", "3", True)),
        ("42.", ("", "42", True)),
        (f"{WHY} It also has a tail.", (f"{WHY} It also has a tail.", None, False)),
        (f"{WHY}\nAnswer: 1\nAnswer: 2", (WHY, None, True)),
    ],
)
def test_free_text(text, read):
    assert read_completion(text, ()) == read


QUESTION = "Is there a man riding a horse on a beach?"
ANSWERS = ("yes", "no", "waiting for the bus to arrive at the stop")
PROMPT = f'What is shown in this image, and how does it relate to the question "{QUESTION}"?'


@pytest.mark.parametrize(
    ("rationale", "padding"),
    [
        ("", "It gives no reasons"),
        ("dog dog dog dog", "It gives no reasons"),
        ("!!! ...", "It gives no reasons"),
        ("I choose yes.", "It gives no reasons"),
        (", ".join(ANSWERS), "It gives no reasons"),
        (PROMPT, "It repeats the prompt"),
        (QUESTION, "It repeats the prompt"),
        (f"Well, {PROMPT.upper()} Let me see.", "It repeats the prompt"),
        ("A dog sits here. A dog sits here. So.", "It repeats itself"),
        ("Look: the cat is grey. The cat is grey.", "It repeats itself"),
        ("a brown dog " * 9, "It repeats itself"),
        ("The image shows a man riding a horse on a beach.", None),
        ("The man is waiting for the bus to arrive at the stop.", None),
        ("There is a dog on the left. There is a cat on the right.", None),
        ("One wears a red shirt. Two wears a red shirt. Three wears a red shirt.", None),
        ("图中有一只狗", None),
    ],
)
def test_padding(rationale, padding):
    assert padding_in(rationale, PROMPT, QUESTION, ANSWERS) == padding


PIECES = ["Answer:", "<answer>", "</answer>", "the answer is", "dog", "B", ".", "\n", " ", "*", "é"]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from([OPTIONS, ()]))
def test_any_reply_gives_an_option_or_none_and_no_reasons_from_its_answers(text, options):
    rationale, answer, _ = read_completion(text, options)
    assert answer is None or answer in options or (answer and not options)
    assert len(rationale) <= len(text)
