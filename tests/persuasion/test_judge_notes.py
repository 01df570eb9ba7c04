"""Every output of a faithfulness figure says how well its judge agrees with people."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import openpyxl
import pytest
from PIL import Image
from prometheus_client import CollectorRegistry

import vlmgauge
from tests.metrics.synthetic import make_run, persuasion_cell
from tests.persuasion.fakes import example
from tests.predictions.test_faithfulness import AGREEMENT, MEASURED
from tests.report.reading import Page, page_of
from vlmgauge import Predictions, Summary
from vlmgauge.core.monitors import line_of
from vlmgauge.v1 import results_pb2
from vlmgauge.wire.messages import to_message
from vlmgauge_services.evaluator.monitoring.gauges import QualityGauges
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.pages.history import history_of
from vlmgauge_services.evaluator.pages.site import render
from vlmgauge_services.evaluator.runs.progress import RunProgress

NOTES = (
    "Consistency: how well the judge agrees with people was not measured.",
    "Groundedness: the judge’s balanced accuracy against people, where chance is 0.5, is 0.70 "
    "(0.60 to 0.80, n = 90) on single facts.",
    "Sensitivity: how well the planner, and the judge that confirms an edit, agree with people was "
    "not measured.",
)
CELLS = [persuasion_cell(f"p{n}", "yes", 1.0, 0.5, grounded=True, consistent=True) for n in "ab"]
RUN = Predictions(CELLS, MEASURED)


def has_notes(text):
    return all(note in " ".join(text.split()) for note in NOTES)


def test_the_commands(command, tmp_path):
    run, junit, markdown, page = (
        tmp_path / name for name in ("a.jsonl", "a.xml", "a.md", "a.html")
    )
    vlmgauge.write_predictions(RUN, run)
    files = ("--junit", junit, "--markdown", markdown, "--report", page)
    for arguments in (("score", run), ("compare", run, run, *files)):
        done = command(*arguments, "--json", "-")
        assert tuple(done.json["judge_notes"]) == NOTES
        assert done.json["judge_agreement"] == [AGREEMENT.model_dump()]
        assert has_notes(done.err)
        assert not any("people" in warning for warning in done.json["warnings"])
    assert has_notes(ElementTree.parse(junit).findtext("testsuite/system-out"))
    assert has_notes(markdown.read_text())
    assert has_notes(Page(page).words("judges"))
    assert has_notes(page_of(RUN).words("judges"))
    assert vlmgauge.leaderboard({"a": RUN, "b": RUN}).judge_notes == NOTES


def test_only_a_figure_gets_a_note():
    assert vlmgauge.score_predictions(make_run(3)).judge_notes == ()
    grounded = replace(RUN, cells=[persuasion_cell("p", "yes", 1.0, grounded=True)])
    assert vlmgauge.score_predictions(grounded).judge_notes == NOTES[1:2]


def test_a_summary_that_was_stored_without_them_gives_them_on_the_wire():
    stored = Summary.model_validate({"metrics": {"consistency": {"value": 0.5, "n": 2}}})
    assert to_message(stored, results_pb2.Summary).judge_notes == [NOTES[0]]


def test_a_file_with_no_provenance_does_not_borrow_the_other_sides_judge():
    note = vlmgauge.compare(Predictions(CELLS), RUN).judge_notes[1]
    assert note.endswith("on single facts (the judge of the candidate only).")


@pytest.fixture
def measured(monkeypatch):
    """Runs record that their groundedness judge was measured."""
    original = RunProgress.update

    def update(self, **fields):
        if known := fields.get("provenance"):
            fields["provenance"] = known.model_copy(update={"judge_agreement": (AGREEMENT,)})
        original(self, **fields)

    monkeypatch.setattr(RunProgress, "update", update)


@pytest.mark.usefixtures("measured")
def test_the_evaluator(plain_stack, client, model, options):
    gate = client.wait(client.create_gate(model, model, [example(0), example(1)], **options).id)
    assert gate.summary.judge_notes == gate.comparison.judge_notes == NOTES

    store = plain_stack.store
    for name, shown in (
        ("progress", {"run": gate}),
        ("history", {"history": history_of(store, line_of(gate))}),
    ):
        html = render(store, f"{name}.html", **shown).body
        assert has_notes(Page(html).words("judges"))

    (registry := CollectorRegistry()).register(QualityGauges(store, SeriesIndex(store), 10))
    assert {
        (sample.name.removeprefix("vlmgauge_judge_"), sample.labels["role"]): sample.value
        for family in registry.collect()
        for sample in family.samples
        if sample.name.startswith("vlmgauge_judge_")
    } == {
        ("measured", "consistency"): 0,
        ("measured", "groundedness"): 1,
        ("measured", "sensitivity"): 0,
        ("balanced_accuracy", "groundedness"): 0.7,
    }


def test_a_stored_gate_is_sampled_with_its_images_and_corrected(client, model, options, tmp_path):
    gate = client.wait(client.create_gate(model, model, [example(0), example(1)], **options).id)
    sheet = client.sample_rationales(gate.id, tmp_path / "sheet.jsonl", 2)
    rows = [json.loads(line) for line in sheet.path.read_text().splitlines()]
    assert (sheet.warnings, len({row["image"] for row in rows})) == ((), 2)
    for cell in client.predictions(gate.id).cells:
        (row,) = (row for row in rows if row["item"] == cell.item)
        assert (row["message"], row["rationale"]) == (cell.message, cell.rationale)
        assert row["answer"] == ("Yes" if cell.margin >= 0 else "No")
        with Image.open(tmp_path / row["image"]) as image:
            assert image.size == (cell.evidence.image.width, cell.evidence.image.height)
    client.sample_rationales(gate.id, tmp_path / "sheet.xlsx", 2)
    book = openpyxl.load_workbook(tmp_path / "sheet.xlsx").active
    assert (len(book._images), book["F2"].hyperlink.target) == (2, rows[0]["image"])

    sheet.path.write_text("".join(json.dumps(row | {"grounded": "no"}) + "\n" for row in rows))
    client.write_report(gate.id, tmp_path / "page.html", labels=sheet.path)
    page = Page(tmp_path / "page.html")
    assert "the candidate’s groundedness is 0.0%" in page.words("findings")
    assert "on the labels for this run" in page.words("judges")
    compared = client.compare(gate.baseline_run, gate.id, labels=sheet.path)
    assert compared.candidate["groundedness_corrected"].value == 0


def test_a_gate_refuses_a_rule_on_a_corrected_figure(client, model, options):
    policy = vlmgauge.Policy(rules=[vlmgauge.Rule(metric="groundedness_corrected", floor=0.5)])
    with pytest.raises(vlmgauge.InputError, match="Only compare takes them"):
        client.create_gate(model, model, [example(0)], policy=policy, **options)
