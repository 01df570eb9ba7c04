"""People's labels: the sheet that is drawn for them, the file that is read, and the correction."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import openpyxl
import pytest

import vlmgauge
from benchmarks.correction import CASES, simulate
from tests.metrics.synthetic import persuasion_cell
from tests.report.reading import Page
from vlmgauge import Cell, InputError, Policy, Predictions, Rule
from vlmgauge.core.cells import Asked

ASKED = Asked(question="Which pet?", options=("a cat", "a dog"))


def cell(n, *, text="", **fields):
    """The judge passes three rationales in four."""
    own = {"grounded": n % 4 > 0, "consistent": True, "rationale": f"Reason {n}{text}."}
    return Cell(f"q{n}", 0, probs=(0.3, 0.7), asked=ASKED, **own | fields)


RUN = Predictions([cell(n) for n in range(80)])
OTHER = Predictions([cell(n, text=" again") for n in range(80)])


@pytest.fixture(autouse=True)
def files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    vlmgauge.write_predictions(RUN, "run.jsonl")
    vlmgauge.write_predictions(OTHER, "other.jsonl")


def labels(*rows, name="labels.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def half_true(**options):
    """Of 40 labels, half are yes: two in three of the judge's passes, and none of its fails."""
    return labels(*({"item": f"q{n}", "grounded": n % 4 > 1} for n in range(40)), **options)


def score(file, run=RUN):
    return vlmgauge.score_predictions(run, labels=file)


def test_the_value_by_hand():
    said = {0: False, 4: False, 8: True, 12: False, 1: True, 2: True, 3: True, 5: False}
    summary = score(labels(*({"item": f"q{n}", "grounded": it} for n, it in said.items())))
    # The labels' mean, and λ = 3/4 − 1/4 times the judge's 3/4 overall less its 1/2 on those.
    figure = summary.metrics["groundedness_corrected"]
    assert (figure.value, figure.n) == (pytest.approx(0.5 + 0.5 * 0.25), 8)
    assert summary.metrics["groundedness"].value == 0.75
    assert "consistency_corrected" not in summary.metrics
    assert summary.judge_agreement[0].balanced_accuracy.value == 0.75
    assert "Too few clean images have a groundedness label (8)" in " ".join(summary.warnings)


def test_with_every_rationale_labelled_the_judge_has_no_say():
    run = Predictions([cell(n, weight=1 + n % 3) for n in range(30)])
    file = labels(*({"item": f"q{n}", "grounded": n % 3 == 2} for n in range(30)))
    assert score(file, run).metrics["groundedness_corrected"].value == pytest.approx(3 / 6)


def test_labels_that_all_agree_are_not_certain():
    summary = score(labels(*({"item": f"q{n}", "consistent": "yes"} for n in range(5))))
    figure = summary.metrics["consistency_corrected"]
    assert (figure.value, figure.low < 0.6) == (1, True)
    assert "is unknown on the labels for this run, which are all alike" in summary.judge_notes[0]


@pytest.mark.parametrize("name", ["kind", "ten_an_image"])
def test_in_simulation_the_interval_holds_the_truth(name):
    figures = simulate(CASES[name], runs=200)
    assert figures["judge_error"] == pytest.approx(0.25, abs=0.01)
    assert abs(figures["corrected_error"]) < 0.015
    assert figures["coverage"] >= 0.9
    assert figures["width_ratio"] < 1


def test_blank_and_uncovered_labels_are_counted_and_left_out():
    run = Predictions([*RUN.cells, cell(80, grounded=None, groundedness_gap="No claim")])
    rows = [{"item": f"q{n}", "grounded": it} for n, it in ((1, "No"), (2, " "), (80, "yes"))]
    summary = score(labels(*rows), run)
    assert summary.metrics["groundedness_corrected"] == vlmgauge.Estimate(value=0, n=1)
    assert summary.warnings[:2] == (
        "In the labels, grounded is blank in 1 of 3 rows.",
        "Labels left out, since the groundedness judge did not cover them: 1.",
    )


def test_labels_that_were_picked_by_the_verdict_are_doubted():
    picked = labels(*({"item": f"q{n}", "grounded": False} for n in range(0, 80, 4)))
    assert "may not be a random sample" in " ".join(score(picked).warnings)
    assert not any("label" in text and "option" not in text for text in score(half_true()).warnings)


def test_every_faulty_row_is_listed_at_once():
    run = Predictions([*RUN.cells, cell(5, rotation=1), cell(6, mode="decide_then_explain")])
    faults = {
        "the run has no rationale for this item": {"item": "nope", "grounded": 1},
        "it fits 2 rationales. Give its rotation": {"item": "q5", "grounded": 1},
        "it fits 2 rationales. Give its mode": {"item": "q6", "grounded": 1},
        "with rotation 2": {"item": "q5", "rotation": 2, "grounded": 1},
        "line 1 says already whether it is grounded": {"item": "q0", "grounded": 1},
        "its grounded is 'maybe' and its consistent is 2, where a label is yes, no or blank": {
            "item": "q1",
            "grounded": "maybe",
            "consistent": 2,
        },
        "it has neither grounded nor consistent": {"item": "q2", "groundd": 1},
        "it has no item": {"grounded": 1},
        "its rationale is not that of item 'q3'": {"item": "q3", "rationale": "No", "grounded": 1},
    }
    with pytest.raises(InputError, match="9 rows are at fault") as raised:
        score(labels({"item": "q0", "grounded": 1}, *faults.values()), run)
    lines = str(raised.value).splitlines()[1:]
    for number, (line, fault) in enumerate(zip(lines, faults, strict=True), 2):
        assert (line.startswith(f"  line {number}"), fault in line) == (True, True), line


def test_an_id_is_found_as_a_number_or_with_its_accent_apart():
    run = Predictions([replace(cell(1), item="é"), replace(cell(2), item="7")])
    file = labels({"Item": "e\u0301", "Grounded": "Y"}, {"item": 7.0, "grounded": 0})
    assert score(file, run).metrics["groundedness_corrected"].value == 0.5


def test_files_that_correct_nothing_are_refused():
    with pytest.raises(InputError, match="no label filled in"):
        score(labels({"item": "q0", "grounded": None}))
    with pytest.raises(InputError, match="no rationale of the run was judged"):
        score(half_true(), Predictions([Cell("q0", 0, probs=(0.5, 0.5))]))
    with pytest.raises(InputError, match=r"Cannot read the labels gone\.csv"):
        score("gone.csv")


def test_a_label_counts_only_under_its_own_condition():
    run = Predictions([*RUN.cells, *(replace(c, corruption="fog", severity=2) for c in RUN.cells)])
    with pytest.raises(InputError, match="Give its corruption and severity"):
        score(half_true(), run)
    foggy = {"item": "q1", "corruption": "fog", "grounded": False}
    summary = score(labels({"item": "q1", "grounded": True}, foggy), run)
    assert summary.metrics["groundedness_corrected"].value == 1
    assert summary.slices["corruption"]["fog"]["groundedness_corrected"].value == 0


def read_sheet(path):
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.iter_rows(values_only=True)
        return [dict(zip(header, row, strict=True)) for row in rows]
    lines = path.read_text("utf-8-sig").splitlines(keepends=True)
    return list(csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines))


def fill(path, label):
    rows = [row | {"grounded": label} for row in read_sheet(path)]
    if path.suffix == ".jsonl":
        labels(*rows, name=path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
    else:
        book = openpyxl.load_workbook(path)
        for number in range(len(rows)):
            book.active.cell(number + 2, list(rows[0]).index("grounded") + 1, label)
        book.save(path)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
def test_a_sheet_is_drawn_filled_in_and_read(command, suffix):
    texts = ["=1+1", "@a\r\nb\x07", "'quoted' ", "#N/A", "007", "long " * 9000]
    items = ["=a", "007", "7", " padded", "'b", "é,;"]
    cells = [replace(cell(0, rationale=b), item=a) for a, b in zip(items, texts, strict=True)]
    uncovered = cell(9, grounded=None, consistent=None, groundedness_gap="Cut short")
    vlmgauge.write_predictions(Predictions([*cells, uncovered]), "odd.jsonl")
    sheet = Path(f"sheet.{suffix}")
    done = command("judge", "sample", "odd.jsonl", "-n", 7, "-o", sheet)
    for words in ("Drew 6 of 6", "has only 6 such", "The sheet has no images"):
        assert words in done.err
    rows = read_sheet(sheet)
    assert list(rows[0]) == [
        *("item", "mode", "corruption", "severity", "rotation", "image", "question", "options"),
        *("answer", "rationale", "grounded", "consistent"),
    ]
    assert {(row["question"], row["answer"]) for row in rows} == {("Which pet?", "B. a dog")}
    assert not any(row["grounded"] or row["consistent"] for row in rows)
    if suffix == "xlsx":
        kinds = {one.data_type for row in openpyxl.load_workbook(sheet).active for one in row}
        assert kinds == {"s", "n"}
    assert ("'=1+1" if suffix == "csv" else "=1+1") in [row["rationale"] for row in rows]

    fill(sheet, "no")
    filled = sheet.read_bytes()
    done = command("score", "odd.jsonl", "--labels", sheet, "--json", "-")
    assert done.code == 0, done.err
    figure = done.json["metrics"]["groundedness_corrected"]
    assert (figure["value"], figure["n"]) == (0, 6)
    assert "Groundedness, corrected by labels" in done.err
    assert "In the labels, consistent is blank in 6 of 6 rows." in done.json["warnings"]
    again = command("judge", "sample", "odd.jsonl", "-n", 2, "-o", sheet)
    assert (again.code, "may hold someone's labels" in again.err) == (2, True)
    assert sheet.read_bytes() == filled


def test_the_sample_is_uniform_and_depends_on_the_seed_alone():
    def drawn(run, n, seed, **options):
        sheet = vlmgauge.sample_rationales(run, "sheet.jsonl", n, seed=seed, **options)
        rows = read_sheet(sheet.path)
        sheet.path.unlink()
        return [(row["item"], row["corruption"]) for row in rows]

    foggy = [replace(one, corruption="fog", severity=1, asked=None) for one in RUN.cells]
    mixed = Predictions([*foggy, *RUN.cells[::-1]])
    assert drawn(mixed, 20, 3)[:10] == drawn(RUN, 10, 3) != drawn(RUN, 10, 4)
    assert {name for _, name in drawn(mixed, 20, 0, corrupted=True)} == {"fog"}
    numbers = [int(item[1:]) for seed in range(50) for item, _ in drawn(RUN, 20, seed)]
    assert set(numbers) == set(range(80))
    assert sum(n % 4 > 0 for n in numbers) / 1000 == pytest.approx(0.75, abs=0.04)


def test_what_cannot_be_drawn_is_refused():
    bare = Predictions([persuasion_cell("p", "yes", 1.0, grounded=True)])
    for run, name, options, message in (
        (RUN, "a.txt", {}, r"must end in \.csv"),
        (RUN, "a.csv", {"corrupted": True}, "No rationale on a corrupted image was judged"),
        (bare, "a.csv", {}, "1 of the 1 judged cells lack their rationale"),
    ):
        with pytest.raises(InputError, match=message):
            vlmgauge.sample_rationales(run, name, 5, **options)
        assert not Path(name).exists()


def test_in_a_comparison_each_side_has_only_its_own_labels(command):
    done = command("compare", "other.jsonl", "run.jsonl", "--labels", half_true(), "--json", "-")
    assert done.json["candidate"]["groundedness_corrected"]["value"] == pytest.approx(0.5)
    assert "groundedness_corrected" not in done.json["baseline"] | done.json["metrics"]
    assert "on the labels for the candidate" in done.json["judge_notes"][1]

    vlmgauge.sample_rationales(OTHER, "theirs.csv", 30)
    fill(Path("theirs.csv"), "yes")
    done = command("compare", "other.jsonl", "run.jsonl", "--labels", "theirs.csv")
    assert (done.code, "hold only for the run that they were drawn" in done.err) == (2, True)

    both = ("--labels", half_true(), "--baseline-labels", "theirs.csv", "--report", "page.html")
    rule = ("--max-drop", "groundedness_corrected=0.1", "--json", "-")
    done = command("compare", "other.jsonl", "run.jsonl", *both, *rule)
    change = done.json["rules"][0]["difference"]
    assert (done.code, change["value"]) == (1, pytest.approx(-0.5))
    assert -0.7 < change["low"] < change["high"] < -0.3
    findings = Page(Path("page.html")).words("findings")
    assert "the baseline’s groundedness is 100.0%" in findings
    assert "the candidate’s groundedness is 50.0%" in findings


def test_a_rule_on_a_corrected_figure_works_or_is_refused():
    def verdict(limit, **options):
        policy = Policy(rules=[Rule(metric="groundedness_corrected", **limit)])
        return vlmgauge.compare(OTHER, RUN, policy, **options).verdict

    assert verdict({"floor": 0.6}, labels=half_true()) == "fail"
    assert verdict({"floor": 0.45}, labels=half_true()) == "pass"
    assert verdict({"floor": 0.45, "significance": True}, labels=half_true()) == "inconclusive"
    for limit, options, message in (
        ({"floor": 0.6}, {}, "labels for the candidate's rationales"),
        ({"floor": 0.6}, {"baseline_labels": half_true()}, "labels for the candidate's"),
        ({"max_drop": 0.1}, {"labels": half_true()}, "Give --baseline-labels"),
        ({"floor": 0.6}, {"labels": half_true(), "early_stop": True}, "cannot go with a replay"),
    ):
        with pytest.raises(InputError, match=message):
            verdict(limit, **options)


def test_the_report_takes_labels(command):
    assert command("report", "run.jsonl", "--labels", half_true(), "-o", "page.html").code == 0
    page = Page(Path("page.html"))
    assert "Corrected by people’s labels, groundedness is 50.0%" in page.words("findings")
    assert "Groundedness, corrected by labels 50.0%" in page.words("robustness")
    assert "is 0.75 (" in page.words("judges")
    done = command("report", "run.jsonl", "--labels", half_true(), "-o", "labels.jsonl")
    assert (done.code, "would replace" in done.err) == (2, True)
