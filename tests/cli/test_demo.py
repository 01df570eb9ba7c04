"""The demo's gate. tests/cli/test_commands.py has the runs that its flags choose."""

import shlex

import pytest

from tests.stack.fake_model import write_checkpoint
from vlmgauge_services.demo import gate

JUDGES = """
    @vlmgauge.judge("strict", role="consistency")
    def strict(rationale, decision, question, options):
        return False

    @vlmgauge.judge("blind", role="groundedness")
    def blind(image, rationale, message):
        return None
"""


@pytest.mark.parametrize("database_url", [None])
def test_it_shows_a_verdict_a_rationale_and_its_command(
    command, stack, plugin, tmp_path, monkeypatch
):
    plugin(JUDGES)
    monkeypatch.setenv("VLMGAUGE_SERVER", stack.addresses["evaluator"])
    monkeypatch.setenv("VLMGAUGE_HOME", str(tmp_path / "a home"))
    monkeypatch.setitem(gate._JUDGED, "judges", {"consistency": "strict", "groundedness": "blind"})
    for seed, name in enumerate(("BASELINE", "CANDIDATE")):
        monkeypatch.setattr(gate, name, str(write_checkpoint(tmp_path / name, seed=seed)))

    shown = command("demo")

    assert shown.code == 0
    judged, _, gated, scored = stack.client.list_runs()
    assert (scored.summary.cells.computed, gated.summary.cells.cached) == (64, 64)
    worst = gated.comparison.flips.items[0]
    assert {cell.item for cell in stack.client.predictions(judged.id).cells} == {worst.item}
    assert shown.out.startswith("FAIL")
    assert f"Question: {worst.question}\nRationale: A reason.\n" in shown.out
    assert "follow from it? No.\nIs it true of the clean image? Not judged (" in shown.out
    assert worst.item in (tmp_path / "a home" / "demo" / "gate.html").read_text()

    assert "which exits with 1:" in shown.err
    (printed,) = (line for line in shown.err.splitlines() if line.startswith("$ vlmgauge"))
    again = command(*shlex.split(printed)[2:], "--json", "-")
    assert (again.code, again.json["cells"]["computed"]) == (1, 0)
    assert again.json["metrics"] == gated.comparison.model_dump(mode="json")["metrics"]
