"""A whole run with a plug-in's judge."""

import pytest

from tests.persuasion.fakes import example
from vlmgauge import IncomparableError

SOURCE = """
@vlmgauge.judge("balls", role="groundedness")
def balls(image, rationale, message):
    return {}
"""


@pytest.fixture
def run(plugin, client, model, options):
    options["judges"]["groundedness"] = "balls"

    def with_judge(result):
        plugin(SOURCE.format(result))
        *_, ended = client.watch(client.create_run(model, [example(0)], **options).id)
        return ended

    return with_judge


def test_an_edited_judge_is_asked_again_and_its_runs_do_not_compare(run, client, bench):
    first, again = run("'ball' in rationale"), run("'ball' in rationale")
    assert (first.summary.metrics["groundedness"].value, again.summary.cells.cached) == (1, 1)
    assert first.provenance.judges["groundedness"].startswith("balls 1+")

    bench.calls.clear()
    edited = run("'goat' in rationale")
    assert edited.summary.metrics["groundedness"].value == 0
    assert {call.kind for call in bench.calls} <= {"probe"}
    with pytest.raises(IncomparableError, match="judges"):
        client.compare(first.id, edited.id)


def test_a_broken_judge_ends_the_run(run):
    ended = run("'yes'")
    assert (ended.state, ended.failure.kind) == ("failed", "PluginError")
    assert "mine.py returned 'yes'" in ended.failure.message
