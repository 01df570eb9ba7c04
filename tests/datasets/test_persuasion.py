import pytest

from tests.datasets.samples import b64, png, read, refusal, widths, write_delimited


def llava(prompt, **changes):
    turns = [{"from": "human", "value": prompt}, {"from": "gpt", "value": 'The message "x" fails.'}]
    row = {"id": "r", "image": b64(), "reasoning": "Dull.", "answer": "No", "conversations": turns}
    return row | changes


def test_a_native_row():
    [item] = read([{"id": "p", "image": png(), "message": "Walk more", "answer": "yes"}]).items
    assert (item.message, item.question) == ("Walk more", "")
    assert (item.options, item.answer) == (("yes", "no"), 0)
    assert "yes or no, not '1'" in refusal([{"image": png(), "message": "Walk", "answer": 1}])


@pytest.mark.parametrize(
    "prompt",
    [
        '<image>\nMessage: Don\'t smoke\nIs it persuasive? Say "yes" or "no".',
        '<image>\nIntended message: "Don\'t smoke". Is it persuasive?',
        "Does <image> convey the message 'Don't smoke' well? Answer 'yes' or 'no'.",
        'Does this persuade people of “Don\'t smoke”? Answer "yes" or "no".',
    ],
)
def test_the_message_of_a_conversation(prompt):
    [item] = read([llava(prompt)]).items
    assert (item.message, item.answer) == ("Don't smoke", 1)


@pytest.mark.parametrize("prompt", ["<image>\nIs it persuasive?", 'Is it "bold" or "calm"?'])
def test_a_conversation_without_one_message(prompt):
    assert "Add a message field" in refusal([llava(prompt)])
    assert read([llava(prompt, message="Walk")]).items[0].message == "Walk"


@pytest.fixture
def ratings(tmp_path):
    # Quartiles: 7 and 9 for the generous rater, 1 and 3 for the harsh one, 5 and 5 for the flat.
    scores = {"generous": [10, 6, 9, 8, 7], "harsh": [3, 1, 0, 2, 4], "flat": [5] * 5}
    (images := tmp_path / "image_files/Do_not_smoke").mkdir(parents=True)
    for number in (1, 2):
        (images / f"{number}.jpg").write_bytes(png(number))
    (tmp_path / "csv_files").mkdir()
    return [
        {"ANNOTATOR_ID": rater, "Message": "Do not smoke", "image_num": number, "Score": score}
        | {"Topic": "Health", "Strategy": "Bandwagon"}
        for rater, given in scores.items()
        for number, score in enumerate(given, 1)
    ]


def test_ratings_are_judged_against_each_raters_own(ratings, tmp_path):
    dataset = read(write_delimited(tmp_path / "csv_files/test.csv", ratings, ","))
    assert [(item.id, item.options[item.answer], widths(item)) for item in dataset.items] == [
        ("Do_not_smoke/1", "yes", [1]),
        ("Do_not_smoke/2", "no", [2]),
    ]
    assert (dataset.items[0].message, dataset.items[0].category) == ("Do not smoke", "Health")
    assert dataset.report.left_out == {"image with tied votes": 2, "image with no vote": 1}
    assert dataset.report.rows == 15
    assert read(tmp_path).items == dataset.items


def test_a_bad_rating_is_named(ratings, tmp_path):
    ratings[3]["Score"] = 11
    message = refusal(write_delimited(tmp_path / "test.csv", ratings, ","))
    assert "line 5 (id 'Do_not_smoke/4'): The score is 11" in message
