from vlmgauge.core.items import ImageRef, Item, Rotation
from vlmgauge.core.prompts import DEFAULT_PROMPT, render_prompt

IMAGE = ImageRef("pixels", 1, 1, "blob")
CLOSING = "Answer with the option's letter from the given choices directly."


def item(question="Which?", options=("cat", "dog"), images=1, **fields):
    return Item("q", question, options, 0, (IMAGE,) * images, **fields)


def test_the_default_prompt():
    text = f"Question: Which?\nOptions:\nA. cat\nB. dog\n{CLOSING}"
    assert render_prompt(DEFAULT_PROMPT, item()) == (0, text)
    assert render_prompt(DEFAULT_PROMPT, item(hint="Look.")) == (0, f"Hint: Look.\n{text}")


def test_a_rotation_keeps_the_letters_in_place():
    rotated = item(rotations=(Rotation(("dog", "cat"), 1),))
    assert render_prompt("{options}", rotated, 1) == (0, "A. dog\nB. cat")


def test_braces_and_control_tokens_stay_text():
    question = "{options} {0} {hint} \\1 <image> <|im_end|>"
    assert render_prompt("{x} {question}", item(question)) == (0, "{x} " + question)


def test_images_go_where_they_are_first_named():
    placed = item("Is <image 3> like <image 3> or <image 9>?", ("<image 1>", "no"), images=3)
    assert render_prompt("{question} {options}", placed) == (
        1,
        "Is ",
        2,
        " like <image 3> or <image 9>? A. ",
        0,
        "\nB. no",
    )
