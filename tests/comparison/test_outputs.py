from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from tests.metrics.synthetic import make_run, persuasion_cell
from vlmgauge.cli.tables import comparison_view, leaderboard_view, summary_view
from vlmgauge.comparison import compare, leaderboard, to_junit, to_markdown
from vlmgauge.core.verdicts import Policy, Rule
from vlmgauge.metrics import summarize
from vlmgauge.predictions import Predictions

TEXT = "[/b]<b>|*x*\x1b\n[a](b)"
PRINTED = "[/b]<b>|*x*\\x1b [a](b)"


def with_text(run):
    return Predictions(
        [replace(c, category=TEXT + c.category, item=TEXT + c.item) for c in run.cells]
    )


BASELINE, WORSE = with_text(make_run()), with_text(make_run(harm=lambda *_: 2))
FAILED = compare(
    BASELINE,
    WORSE,
    Policy(
        rules=(
            Rule(metric="corrupted_accuracy", slice=f"category={TEXT}c1", max_drop=0.01),
            Rule(metric="option_mass", floor=0.9),
        )
    ),
)
INCOMPLETE = compare(BASELINE, Predictions(BASELINE.cells[:-1]))


def rendered(view):
    console = Console(width=80, color_system=None)
    with console.capture() as capture:
        console.print(view)
    text = capture.get()
    assert "…" not in text
    assert "\x1b" not in text
    return text


@pytest.mark.parametrize(
    ("comparison", "counts"),
    [(compare(BASELINE, BASELINE), "400"), (FAILED, "310"), (INCOMPLETE, "401")],
)
def test_junit_is_green_only_for_a_pass(comparison, counts):
    suite = ElementTree.fromstring(to_junit(comparison).encode()).find("testsuite")
    assert "".join(suite.get(name) for name in ("tests", "failures", "errors")) == counts


def test_markdown_keeps_text_as_text():
    page = MarkdownIt("commonmark").enable("table").render(to_markdown(FAILED))
    assert "<h2>vlmgauge FAIL" in page
    assert "<td>corrupted_accuracy on category=[/b]&lt;b&gt;|*x*\\x1b [a](b)c1</td>" in page
    assert f"<td>{FAILED.rules[0].difference.value:+.3f}</td>" in page
    assert not any(tag in page for tag in ("<b>", "<em>", "<a "))
    assert "Missing from the candidate" in to_markdown(INCOMPLETE)


def test_estimates_are_marked_everywhere():
    stopped = FAILED.model_copy(update={"estimated": True})
    for output in to_junit(stopped), to_markdown(stopped), rendered(comparison_view(stopped)):
        assert "estimates" in output


def test_summary_view():
    summary = summarize(BASELINE.cells[:70])
    text, ras = rendered(summary_view(summary)), summary.metrics["ras"]
    (line,) = (line for line in text.splitlines() if line.startswith("Robustness score"))
    assert line.split()[-5:] == [
        f"{ras.value:.3f}",
        f"{ras.low:.3f}",
        "to",
        f"{ras.high:.3f}",
        "60",
    ]
    assert PRINTED in text
    assert "Warning: Too few images" in text
    assert "Nothing was scored" in rendered(summary_view(summarize([])))
    persuasion = summarize([persuasion_cell("p", "yes", 1.0, 0.5)])
    assert "Sensitivity to cited evidence" in rendered(summary_view(persuasion))


def test_comparison_and_leaderboard_views():
    text = rendered(comparison_view(FAILED))
    assert "FAIL" in text
    assert PRINTED in text
    assert "INCONCLUSIVE" in rendered(comparison_view(INCOMPLETE))
    text = rendered(leaderboard_view(leaderboard({TEXT: BASELINE, "b": BASELINE, "c": WORSE})))
    assert f"b cannot be told from {PRINTED}." in text
