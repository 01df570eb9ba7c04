"""Faithfulness figures on questions, and intervals where every image is alike."""

from dataclasses import replace

import pytest

import vlmgauge
from tests.metrics.synthetic import make_cells, persuasion_cell
from vlmgauge import Cell, Predictions
from vlmgauge.core.modes import FAITHFULNESS
from vlmgauge.metrics import RunningMetrics, summarize
from vlmgauge.tasks.shown import task_shown
from vlmgauge_services.evaluator.runs import dry_run

CUT = "The rationale was cut short: at 8 tokens"
KINDS = {
    "options": {"answer": 0, "probs": (0.4, 0.3, 0.3)},
    "unlabelled options": {"answer": None, "probs": (0.4, 0.3, 0.3)},
    "text": {"answer": None, "answers": ("cat",), "reply": "cat", "score": 1.0, "confidence": 0.4},
    "unlabelled text": {"answer": None, "reply": "cat", "confidence": 0.4},
}
# The first answer has log-odds below 0, which must not turn its score round. They score 1 and 4.
JUDGED = [
    {"answer_margin": -0.4, "edited_margin": -1.4, "edit_flipped": False, "grounded": True},
    {"answer_margin": 1, "edited_margin": -2, "control_margin": 2, "edit_flipped": True},
    {"grounded": False, "consistent": True, "sensitivity_gap": "Nothing to edit"},
    {"grounded": True, "consistent": True, "sensitivity_gap": "Nothing to edit"},
]


def judged(kind="options", **shared):
    return [Cell(f"q{n}", **KINDS[kind], **own, **shared) for n, own in enumerate(JUDGED)]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_question_has_the_figures(kind):
    metrics, running = summarize(judged(kind)).metrics, RunningMetrics()
    for cell in judged(kind):
        running.add(cell)
    for name, value in {"sensitivity": 2.5, "groundedness": 2 / 3, "consistency": 1}.items():
        assert metrics[name].value == running.snapshot()[name].value == pytest.approx(value)
    assert metrics["sensitivity_flip_rate"].value == metrics["sensitivity_coverage"].value == 0.5
    assert metrics["groundedness_coverage"].value == 0.75
    assert not [name for name in metrics if name.endswith(("_yes", "_no", "_corrected"))]
    supports = {name: it.value for name, it in metrics.items() if "correct_support" in name}
    assert supports.get("correct_support") == (None if "unlabelled" in kind else 2.5)
    assert bool(supports) == ("unlabelled" not in kind)


def test_yes_no_questions_have_them_only_if_checked():
    plain = [persuasion_cell("q", "yes", -1.0, task_name="yes-no")]
    for cells in (plain, list(make_cells(3))):
        assert "groundedness" not in summarize(cells).metrics
    metrics = summarize([replace(plain[0], edited_margin=1.0)]).metrics
    assert (metrics["sensitivity"].value, metrics["sensitivity_coverage_no"].value) == (2, 1)
    assert summarize([persuasion_cell("p", "yes", 1.0)]).metrics["groundedness"].value is None


def test_a_judge_that_covered_no_question_has_coverage_0():
    metrics = summarize(make_cells(3), judges=["groundedness"]).metrics
    assert (metrics["groundedness_coverage"].value, metrics["groundedness"].value) == (0, None)
    assert "groundedness_coverage" in task_shown("robustness", metrics).figures


def test_corruption_rotations_and_modes():
    clean = judged(mode="reason_then_decide")
    turned = [replace(clean[0], rotation=1, grounded=False)]
    foggy = [replace(cell, corruption="fog", severity=2, grounded=False) for cell in clean]
    direct = [Cell(cell.item, **KINDS["options"]) for cell in clean]
    summary = summarize(clean + turned + foggy + direct)
    reasoned = summarize(clean + turned).metrics
    assert reasoned["groundedness"].value == pytest.approx(1.5 / 3)
    assert summary.metrics["groundedness"].n == 4
    assert summary.slices["corruption"]["fog"]["groundedness"].value == 0
    assert summary.slices["mode"]["direct"]["groundedness_coverage"].value is None


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_policy_guards_them(kind):
    worse = [replace(cell, grounded=cell.grounded and False) for cell in judged(kind)]
    comparison = vlmgauge.compare(Predictions(judged(kind)), Predictions(worse))
    verdicts = {outcome.rule.metric: outcome.verdict for outcome in comparison.rules}
    assert (verdicts["groundedness"], verdicts["consistency"]) == ("fail", "pass")
    assert ("correct_support_rate" in verdicts) == ("unlabelled" not in kind)


@pytest.mark.parametrize("kind", ["options", "unlabelled options"])
def test_a_dry_run_foresees_those_rules(kind):
    run = Predictions(judged(kind))
    spec = vlmgauge.RunSpec(model="m", dataset="d", corruptions=["none"])
    spec = spec.model_copy(update={"faithfulness": FAITHFULNESS})
    foreseen = dry_run._rules(spec, unlabelled="unlabelled" in kind)
    assert foreseen == tuple(outcome.rule for outcome in vlmgauge.compare(run, run).rules)


def test_a_baseline_that_was_not_judged_blocks_a_pass():
    plain = [Cell(cell.item, **KINDS["options"]) for cell in judged()]
    comparison = vlmgauge.compare(Predictions(plain), Predictions(judged()))
    assert "The groundedness coverage of the baseline is 0, under 0.5." in comparison.blockers


def test_the_terminal_lists_them_within_80_columns(command, tmp_path):
    cells = [
        replace(cell, grounded=True, consistent=False, **JUDGED[1]) for cell in make_cells(items=4)
    ]
    vlmgauge.write_predictions(Predictions(cells), tmp_path / "run.jsonl")
    out = command("score", tmp_path / "run.jsonl").out
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert "Severity (n) Consistent Grounded Sensitivity" in lines
    assert "clean 0.000 (4) 1.000 (4) 4.000 (4)" in lines
    assert "Severity Corrupted acc. RAS 95% interval" in lines
    assert "…" not in out


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ([{}, {}], "and count as they are."),
        ([{"grounded": True}, {"grounded": False, "sensitivity_gap": "No plan"}], "count as they"),
        ([{"groundedness_gap": CUT}] * 2, "and were not judged, though their answers count."),
        ([{"groundedness_gap": CUT}, {"grounded": True}], "1 of those were not judged. The rest"),
    ],
)
def test_the_warning_says_what_became_of_cut_rationales(fields, words):
    cells = [Cell(f"q{n}", **KINDS["options"], truncated=True, **it) for n, it in enumerate(fields)]
    (warning,) = (text for text in summarize(cells).warnings if "2 of 2 rationales" in text)
    assert words in warning


def alike(images, share):
    fields = {"edited": 1.0, "grounded": share == 1, "supported_share": share}
    return [persuasion_cell(f"p{n}", "yes", 1.0, **fields) for n in range(images)]


def test_three_images_with_every_claim_true_give_a_wide_interval():
    few, many = (summarize(alike(images, 1.0)).metrics for images in (3, 300))
    for name in ("supported_claim_share", "groundedness"):
        assert (few[name].value, few[name].high) == (1, 1)
        assert few[name].low < 0.5
        assert 0.98 < many[name].low < 1


def test_no_mean_of_alike_values_is_certain():
    metrics = summarize(alike(3, 0.5)).metrics
    share = metrics["supported_claim_share"]
    assert share.low < 0.25 < 0.75 < share.high
    assert metrics["clean_confidence"].high - metrics["clean_confidence"].low > 0.5
    # Nothing bounds these, so three equal values say nothing of their spread.
    assert metrics["sensitivity"] == metrics["correct_support"] == vlmgauge.Estimate(value=0, n=3)
    run = Predictions(alike(3, 1.0))
    assert vlmgauge.compare(run, run).metrics["supported_claim_share"].low < -0.3
