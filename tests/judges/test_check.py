import json

import pytest

from tests.judges.scripted import photo
from vlmgauge import InputError, Rationale
from vlmgauge.core.judges import JudgedRationale, Judgement, LabelledRationale, Preference, Ratings
from vlmgauge.judging.check import measure_judges
from vlmgauge.judging.ratings_file import read_ratings


def measured(cases, threshold=1.0):
    """Each case is the raters' votes and the atomic judge's score."""
    labels, judged = [], {}
    for number, (votes, score) in enumerate(cases):
        rationale = Rationale(text=str(number), image=f"image {number // 2}")
        labels.append(LabelledRationale(rationale=rationale, grounded=votes))
        passed = None if score is None else score >= threshold
        judgement = Judgement(judge="atomic", passed=passed, score=score, reason="Timed out: 5 s")
        judged[rationale] = JudgedRationale(groundedness=judgement)
    return measure_judges(Ratings(labels=labels), judged, {})


def test_figures_of_a_known_table():
    table = [(True, 1.0)] * 20 + [(True, 0.0)] * 5 + [(False, 1.0)] * 10 + [(False, 0.0)] * 15
    check = measured([({"a": label}, score) for label, score in [*table, (True, None)]])
    figures = check.metrics["groundedness"]
    values = {name: figure.value for name, figure in figures.items()}
    assert values.pop("fleiss_kappa_raters") is None
    assert values == pytest.approx(
        {
            "coverage": 50 / 51,
            "balanced_accuracy": 0.7,
            "cohen_kappa": 0.4,
            "f1_yes": 40 / 55,
            "f1_no": 30 / 45,
            "fleiss_kappa": (0.7 - 0.505) / 0.495,
        }
    )
    assert figures["cohen_kappa"].low < 0.3 < 0.5 < figures["cohen_kappa"].high
    assert figures["cohen_kappa"].n == 50
    assert "groundedness: 1 not covered. Timed out: 5 s" in check.warnings


def test_several_raters():
    votes = [(1, 1, 1), (1, 1, 0), (0, 0, 0), (1, 0, 0), (1, 0)]
    cases = [dict(zip("abc", map(bool, cast), strict=False)) for cast in votes]
    check = measured(zip(cases, [1.0, 1.0, 0.0, 0.0, 0.0], strict=True))
    figures = check.metrics["groundedness"]
    assert (figures["cohen_kappa"].value, figures["cohen_kappa"].n) == (1, 4)
    assert figures["fleiss_kappa_raters"].value == pytest.approx((8 / 15 - 0.5) / 0.5)
    kappas = {rater: figure.value for rater, figure in check.raters["groundedness"].items()}
    assert kappas == pytest.approx({"a": 2 / 7, "b": 1, "c": 0.5})
    assert "the raters tie on 1" in check.warnings[0]


def test_one_class_gives_no_figure_and_no_threshold():
    check = measured([({"a": True}, 1.0)] * 4)
    assert check.metrics["groundedness"]["balanced_accuracy"].value is None
    assert check.calibration is None
    assert "No threshold was calibrated" in check.warnings[0]


def test_the_threshold_is_measured_on_images_that_did_not_choose_it():
    calibration = measured([({"a": True}, 2 / 3), ({"a": False}, 0.5)] * 9).calibration
    assert (calibration.threshold, calibration.chosen_on) == (0.666, 8)
    after, before = calibration.held_out, calibration.held_out_before
    assert (after["balanced_accuracy"].value, after["balanced_accuracy"].n) == (1, 10)
    assert before["balanced_accuracy"].value == 0.5
    # What suits either image alone is wrong for the other.
    clash = [({"a": label}, score) for label, score in [(1, 0.9), (0, 0.8), (1, 0.3), (0, 0.2)]]
    assert measured(clash).calibration.held_out["balanced_accuracy"].value == 0.5


def test_preferences_count_a_tie_as_half():
    high, low, lost = (Rationale(text=text) for text in ("high", "low", "lost"))
    judged = {
        one: JudgedRationale(consistency=Judgement(score=score))
        for one, score in ((high, 0.9), (low, 0.1), (lost, None))
    }
    pairs = [(high, low), (high, low), (low, high), (low, low), (high, lost)]
    preferences = [
        Preference(preferred=a, other=b, preferred_sensitivity=2, other_sensitivity=1)
        for a, b in pairs
    ]
    metrics = measure_judges(Ratings(preferences=preferences), judged, {}).metrics
    assert {name: figure.value for name, figure in metrics["consistency"].items()} == {
        "preference_coverage": 0.8,
        "preference_agreement": 2.5 / 4,
        "preference_ties": 0.25,
    }
    assert metrics["sensitivity"]["preference_agreement"].value == 1


def test_a_spreadsheet_of_labels_and_one_of_preferences(tmp_path):
    image, path = photo(tmp_path), tmp_path / "ratings.csv"
    rows = ["Our study", "ID;Rater;Image;Rationale;Grounded", "1;Ann;A.PNG;A cat.;Y", ";;;;"]
    path.write_text("\r\n".join([*rows, "1;Bo;a.png;A cat.;FALSE"]), encoding="utf-16")
    (labelled,) = read_ratings(path).labels
    assert labelled.grounded == {"Ann": True, "Bo": False}
    assert labelled.rationale.image == str(image)
    path.write_text("rationale_a,rationale_b,decision,decision_b,preferred\nOne,Two,yes,no,B\n")
    (pair,) = read_ratings(path).preferences
    assert (pair.preferred.text, pair.preferred.decision) == ("Two", False)
    assert (pair.other.text, pair.other.decision) == ("One", True)


def test_every_faulty_row_is_listed(tmp_path):
    good = {"id": "x", "rationale": "A cat.", "decision": "yes", "consistent": True}
    faults = {
        "an earlier row says": good,
        "with another rationale": good | {"rationale": "A dog.", "rater": "b"},
        "must be yes or no, and is 'maybe'": good | {"consistent": "maybe"},
        "needs the decision": good | {"decision": None},
        "needs the image": good | {"grounded": 1},
        "no image 'gone.png'": good | {"image": "gone.png"},
        "no label": good | {"consistent": None},
        "preferred must be a or b": {"rationale_a": "A", "rationale_b": "B", "preferred": 1},
    }
    path = tmp_path / "ratings.jsonl"
    path.write_text("\n".join(map(json.dumps, [good, *faults.values()])))
    with pytest.raises(InputError) as raised:
        read_ratings(path)
    lines = str(raised.value).splitlines()[1:]
    for number, (line, words) in enumerate(zip(lines, faults, strict=True), 2):
        assert line.startswith(f"  line {number}")
        assert words in line


QUESTION = {"question": "Which?", "options": ["cat", "B", "fox"], "rationale": "It purrs."}


def ratings_from(tmp_path, **fields):
    path = tmp_path / "labels.jsonl"
    path.write_text(json.dumps(QUESTION | {"consistent": "yes"} | fields))
    return read_ratings(path)


@pytest.mark.parametrize(
    ("fields", "answer"),
    [
        ({"decision": "A"}, "cat"),
        ({"decision": "(c)"}, "fox"),
        ({"decision": "Fox", "options": '["cat", "fox"]'}, "fox"),
        ({"decision": "No", "options": ["yes", "no"]}, "no"),
        ({"decision": "a lynx", "options": None}, "a lynx"),
    ],
)
def test_a_label_on_a_question(tmp_path, fields, answer):
    (label,) = ratings_from(tmp_path, **fields).labels
    assert (label.rationale.decided.answer, label.rationale.decision) == (answer, None)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"decision": "D"}, "'D' is no option"),
        ({"decision": "A", "options": ["B", "A"]}, "could be either of two options"),
        ({}, "needs the decision"),
        ({"decision": "A", "options": "cat or fox"}, "options must list two or more"),
        ({"decision": "yes", "question": None}, "has options, and no question"),
        ({"decision": "A", "message": "Adopt"}, "in place of a message"),
    ],
)
def test_a_faulty_label_on_a_question(tmp_path, fields, words):
    with pytest.raises(InputError, match=f"ine 1.*{words}"):
        ratings_from(tmp_path, **fields)


def test_the_command(judged_stack, command, tmp_path):
    rows = [
        {
            "image": photo(tmp_path, f"{shade}.png", shade).name,
            "rationale": f"A {animal} is on a table. It is lovely.",
            "decision": decision,
            "consistent": decision == "yes",
            "grounded": animal == "cat",
        }
        for shade in range(4)
        for animal, decision in (("cat", "no"), ("unicorn", "yes"))
    ]
    path = tmp_path / "labels.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    check = ("judge", "check", path, "--server", judged_stack.addresses["evaluator"])
    outcome = command(*check, "--consistency-judge", "llm", "--json", "-")
    assert outcome.code == 0
    for role in ("consistency", "groundedness"):
        assert outcome.json["metrics"][role]["balanced_accuracy"]["value"] == 1
    assert "--statements-threshold 0.9" in outcome.err

    path.write_text(json.dumps(rows[0] | {"rationale": "A gremlin."}))
    outcome = command(*check, "--consistency-judge", "none")
    assert outcome.code == 4
    assert "1 not covered. The judge failed: Out of memory." in outcome.out
    assert command(*check, "--atomic-threshold", "2").code == 2
