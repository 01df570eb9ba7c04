"""What a report says, from predictions in hand."""

import dataclasses
import json

import plotly.graph_objects as go
import pytest

import vlmgauge
from tests.metrics.synthetic import FULL_GRID, make_run, persuasion_cell, reference_ras
from tests.report.reading import Page, page_of, text
from tests.report.samples import HOSTILE, explained
from vlmgauge import Cell, CellCounts, InputError, Policy, Predictions, Provenance, Rule
from vlmgauge.core.conditions import Condition
from vlmgauge.core.items import ImageRef
from vlmgauge.report import phrasing, tables
from vlmgauge.report.cases import find_cases
from vlmgauge.report.confidence import reliability_bins
from vlmgauge.report.subject import Result, alone

RUN = make_run()
FOGGED = make_run(harm=lambda item, condition: 3.0 * (condition.corruption == "fog"))
IMAGE = ImageRef("0" * 64, 40, 32, "0" * 64)


@pytest.fixture(scope="module")
def page():
    return page_of(RUN)


@pytest.fixture(scope="module")
def failing():
    return page_of(FOGGED, RUN)


def shown(value, scale=1, digits=3):
    return f"{value * scale:+.{digits}f}".replace("-", "−")


def heat(page, number):
    rows = page.by_class("heat")[number].find("tbody")
    return {text(row[0]): [text(square) for square in row[1:]] for row in rows}


def test_the_figures_are_those_of_score(page):
    summary = vlmgauge.score_predictions(RUN)
    ras = summary.metrics["ras"]
    interval = f"{shown(ras.low)} to {shown(ras.high)}"
    assert f"RAS is {shown(ras.value)} ({interval})" in page.words("findings")
    assert f"{summary.metrics['clean_accuracy'].value:.1%}" in page.words("tiles")
    fog = [summary.slices["condition"][f"fog:{severity}"] for severity in (1, 3, 5)]
    fog.append(summary.slices["corruption"]["fog"])
    assert heat(page, 1)["Fog"] == [shown(figures["ras"].value) for figures in fog]
    assert heat(page, 0)["Fog"][2] == shown(fog[2]["accuracy_shift"].value, 100, 1)
    curve = next(t for t in page.charts("Accuracy")[0]["data"] if t["mode"] == "lines+markers")
    by_severity = [one["corrupted_accuracy"].value for one in summary.slices["severity"].values()]
    assert curve["x"] == [0, 1, 3, 5]
    assert curve["y"] == [summary.metrics["clean_accuracy"].value, *by_severity]
    assert "a predictions file holds none" in page.words("cases")


@pytest.mark.parametrize("kind", ["clean", "corrupted"])
def test_the_reliability_diagram_adds_up_to_ece(kind):
    cells = [dataclasses.replace(cell, weight=int(cell.item[1:]) % 4) for cell in RUN.cells]
    side = alone(Result(Predictions(cells))).main
    bins = reliability_bins(side, 0, clean=kind == "clean")
    distance = sum(one.share * abs(one.accuracy.value - one.confidence) for one in bins)
    assert distance == pytest.approx(side.metrics[f"{kind}_ece"].value)


def test_the_worst_cases_are_the_lowest_ras_of_different_items():
    clean = {cell.item: cell for cell in RUN.cells if cell.corruption is None}
    lowest = {}
    for cell in RUN.cells:
        score = reference_ras(clean[cell.item].probs, cell.probs, cell.answer)
        lowest[cell.item] = min(score, lowest.get(cell.item, 0))
    cases = find_cases(alone(Result(RUN)))
    assert [case.cell.item for case in cases] == sorted(lowest, key=lowest.get)[:12]
    assert [case.outcomes[0].ras for case in cases] == pytest.approx(sorted(lowest.values())[:12])


def test_an_illusory_gain_is_marked_in_words_map_and_curves():
    def item(name, clean, foggy):
        return [Cell(name, 0, probs=clean), Cell(name, 0, "fog", 2, foggy)]

    page = page_of(
        Predictions(item("a", (0.49, 0.51), (0.51, 0.49)) + item("b", (1, 0), (0.6, 0.4)))
    )
    assert (
        "1 illusory gain. Under fog at severity 2, RAS is negative, and yet accuracy is above its "
        "own on clean images."
    ) in page.words("findings")
    assert len(page.by_class("illusory")) == 2
    accuracy, ras = (page.charts(title)[0]["data"][-1] for title in ("Accuracy", "Robustness"))
    assert (accuracy["x"], accuracy["y"]) == ([2], [1.0])
    assert ras["y"][0] < 0


def test_a_failed_comparison_leads_with_why_and_shows_both_sides(failing):
    comparison = vlmgauge.compare(RUN, FOGGED)
    assert "Fail" in failing.words("eyebrow")
    assert (
        text(failing.root.find(".//h1"))
        == "The candidate breaks 2 of 3 rules, and the drop is beyond noise"
    )
    before, after = (
        side["corrupted_accuracy"].value for side in (comparison.baseline, comparison.candidate)
    )
    assert f"corrupted images fell from {before:.1%} to {after:.1%}" in failing.words("findings")
    assert "Worse beyond chance: fog" in failing.words("findings")
    assert heat(failing, 1)["Fog"][-1] == shown(comparison.slices["corruption"]["fog"]["ras"].value)
    assert set(heat(failing, 1)["Pixelate"]) == {"0.000"}
    assert [len(failing.charts(name)) for name in ("The ΔS", "Destructive", "Reliab")] == [2] * 3
    for case in failing.by_class("case"):
        assert "Fog, severity" in text(case)
        assert "Baseline Candidate Clean Corrupted Clean Corrupted" in text(case)


def test_the_cases_come_from_the_slice_whose_rule_is_broken():
    def harm(item, condition):
        return {"fog": 4.0, "pixelate": 0.8}.get(condition.corruption, 0)

    policy = Policy(rules=[Rule(metric="ras", slice="corruption=pixelate", max_drop=0)])
    page = page_of(make_run(harm=harm), RUN, policy=policy)
    assert "1 Pixelate, severity" in page.words("case-1")
    assert "Counts against: Robustness score (RAS), pixelate" in page.words("case-1")


def test_every_chart_is_valid_plotly(page, failing):
    charts = page.charts() + failing.charts("The ΔS")
    assert len(charts) == 11
    for chart in charts:
        go.Figure(chart)


def test_an_early_stop_is_shown_as_an_estimate():
    before, after = (make_run(400, FULL_GRID[:8], harm=lambda *_, h=h: h) for h in (0, 3))
    cells = vlmgauge.compare(before, after, early_stop=True).cells
    page = page_of(after, before, early_stop=True, policy=None)
    assert f"Stopped early, after {cells.used:,} of 3,600 cells a side" in page.words("caveat")
    assert "use all 3,600 that both sides scored" in page.words("caveat")
    assert "right_persistent_rate" not in page.words("every-figure")
    assert "corrupted_ece" not in page.words("every-figure")
    assert not page.by_class("course")
    assert page.charts("The ΔS")[0]["data"][0]["type"] == "heatmap"


def test_an_incomplete_run_looks_incomplete():
    cells = [*RUN.cells[:-2], dataclasses.replace(RUN.cells[-2], probs=(), error="No memory.")]
    broken = Predictions(cells, counts=CellCounts(planned=210, computed=208, failed=1))
    page = page_of(broken)
    assert text(page.root.find(".//h1")) == "The run scored 208 of 210 cells"
    assert "not the run’s final figures" in page.words("caveat")
    assert "No memory. q29 Pixelate, severity 3 1" in page.words("failed")
    compared = page_of(broken, RUN)
    assert "Inconclusive · incomplete" in compared.words("eyebrow")
    assert "No pass is possible. 1 cell failed in the candidate" in compared.words("caveat")


def test_low_option_mass_takes_the_headline():
    page = page_of(Predictions([dataclasses.replace(c, option_mass=1e-9) for c in RUN.cells]))
    assert text(page.root.find(".//h1")) == "These figures may be noise"


@pytest.mark.parametrize(
    "cells",
    [
        [],
        [Cell("a", 0, error="Broken.")],
        [Cell("a", 0, probs=(0.2, 0.8))],
        [Cell("a", 0, "fog", 1, (0.2, 0.8))],
        [Cell("a", 0, probs=(0.9, 0.1), weight=0), Cell("a", 0, "fog", 1, (0.2, 0.8), weight=0)],
        [
            Cell("a", 0, probs=(1, 0)),
            Cell("a", 0, "my:own", 9, (0, 1)),
            Cell("b", 0, "fog", 1, (1, 0)),
        ],
        [Cell("a", 1, probs=(1 / 30,) * 30)],
        [persuasion_cell("a", "yes", -1.0)],
        [
            persuasion_cell("a", "no", m, **c._asdict())
            for m, c in ((-1, Condition(None, 0)), (1, Condition("fog", 1)))
        ],
    ],
    ids=["none", "failed", "clean", "no clean", "no weight", "ragged", "many", "direct", "both"],
)
def test_odd_runs_have_a_report_whose_links_all_lead_somewhere(cells):
    run = Predictions(cells)
    for page in (page_of(run), page_of(run, run)):
        anchors = {link.get("href") for link in page.root.iter("a")}
        assert all(page.by_id(a[1:].partition("?")[0]) is not None for a in anchors if a[0] == "#")
        assert not {"nan", "nan%", "None"} & set(text(page.root.find(".//header")).split())


def test_a_rationale_is_shown_with_its_claims_and_margins():
    cells = [
        explained("kite", "no", 1.0, IMAGE, IMAGE, IMAGE),
        persuasion_cell(
            "dog", "yes", 2.0, mode="reason_then_decide", sensitivity_gap="Not found: x"
        ),
    ]
    page = page_of(Predictions(cells))
    card = page.words("rationale-1")
    assert "It shows a red kite and a lighthouse." in card
    assert "a red kite supported, 90% a lighthouse not supported, 10%" in card
    assert "Original Margin +1.00 · yes Edited Margin −0.50 · no Control Margin +0.75" in card
    assert "Decided yes, but the label is no" in card
    assert "Sensitivity +1.25" in card
    assert "Sensitivity does not cover 1 cell. Not found" in page.words("warnings")


def test_users_text_stays_text(tmp_path):
    cells = [
        dataclasses.replace(
            cell,
            item=HOSTILE + cell.item,
            category=HOSTILE + cell.category,
            corruption=cell.corruption and HOSTILE + cell.corruption,
        )
        for cell in make_run(4).cells
    ]
    known = Provenance(model=HOSTILE + "\ud800", dataset_name=HOSTILE, prompt=HOSTILE)
    reasons = [explained(HOSTILE, "no", 1.0, IMAGE, IMAGE, IMAGE, HOSTILE)]
    for predictions in (Predictions(cells, known), Predictions(reasons)):
        vlmgauge.write_report(predictions, tmp_path / "report.html")
        page = Page(tmp_path / "report.html")
        assert HOSTILE in page.words("case")
        addresses = [e.get(name, "#") for e in page.root.iter() for name in ("src", "href")]
        assert all(address.startswith(("#", "data:")) for address in addresses)
        labels = json.dumps(page.charts())
        assert not any(tag in labels for tag in ("<a", "<img", "</script"))


def test_a_policy_needs_a_baseline_and_a_bad_path_is_named(tmp_path):
    with pytest.raises(InputError, match="Give a baseline"):
        vlmgauge.write_report(RUN, tmp_path / "report.html", early_stop=True)
    with pytest.raises(InputError, match=r"Cannot write .*absent"):
        vlmgauge.write_report(Predictions([]), tmp_path / "absent" / "report.html")


def test_numbers_keep_their_units_and_their_doubt():
    assert phrasing.amount("clean_accuracy", 0.5357) == "53.6%"
    assert phrasing.amount("clean_accuracy", -0.03, change=True) == "−3.0\xa0points"
    assert phrasing.amount("ras", -1e-9) == "0.000"
    assert [phrasing.percent(p) for p in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]
    rule = Rule(metric="silent_degradation_rate", max_drop=0.0025, ceiling=0.2)
    assert phrasing.rule_demand(rule) == "may rise by 0.25\xa0points, at most 20%"


def test_a_broken_floor_is_shown_though_the_rule_also_allows_a_drop():
    policy = Policy(rules=[Rule(metric="clean_accuracy", max_drop=0.02, floor=0.99)])
    assert "at least 99%" in page_of(RUN, RUN, policy=policy).words("findings")
    gauge = tables.gauge(vlmgauge.compare(RUN, RUN, policy).rules[0])
    ((start, end),) = gauge.barred
    assert start <= gauge.value < end


def test_a_category_is_marked_and_cleared_only_for_what_was_tested():
    def run(margin=1.0, grounded=True):
        sound = {"category": "a", "grounded": True}
        changed = {"category": "b", "grounded": grounded}
        return Predictions(
            [dataclasses.replace(persuasion_cell(f"a{n}", "yes", 1.0), **sound) for n in range(30)]
            + [
                dataclasses.replace(persuasion_cell(f"b{n}", "yes", margin), **changed)
                for n in range(30)
            ]
        )

    assert "b Worse −100.0" in page_of(run(margin=-1.0), run()).words("slices")
    findings = page_of(run(grounded=False), run()).words("findings")
    assert "worse beyond chance in accuracy or RAS" in findings
