"""The persuasion task as a user meets it: the command, HTTP and Prometheus, on real processes."""

import json

import httpx
import pytest
from click.testing import CliRunner

from tests.persuasion.fakes import picture
from vlmgauge.cli import cli

pytestmark = pytest.mark.system


def test_from_the_command_to_http_and_prometheus(server, fake_checkpoint, tmp_path):
    picture(0).save(tmp_path / "ball.png")
    picture(0, red=0).save(tmp_path / "edited.png")
    row = {"image": "ball.png", "edited_image": "edited.png", "message": "=Play", "answer": "yes"}
    (tmp_path / "ball.jsonl").write_text(json.dumps(row))
    (tmp_path / "reason.txt").write_text("Why {message}?\n")
    flags = {
        "--server": server.http,
        "--model": fake_checkpoint,
        "--dataset": tmp_path / "ball.jsonl",
        "--task": "persuasion",
        "--modes": "all",
        "--corruptions": "pixelate",
        "--severities": 5,
        "--judge-model": fake_checkpoint,
        "--consistency-judge": "llm",
        "--editor": "dataset",
        "--replace-prompt": f"persuasion_reason={tmp_path / 'reason.txt'}",
        "--line": "persuader",
        "--json": tmp_path / "summary.json",
    }
    arguments = [str(part) for flag in flags.items() for part in flag]
    printed = CliRunner().invoke(cli, ["run", *arguments], catch_exceptions=False).stdout

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["state"], summary["cells"]["computed"]) == ("succeeded", 6)
    assert summary["provenance"]["prompts"]["persuasion_reason"] == "Why {message}?"
    for words in ("decide_then_explain", "Severity (n)", "Coverage of sensitivity", "own judge"):
        assert words in printed

    cells = httpx.get(f"{server.http}/v1/runs/{summary['run']}/cells").json()["cells"]
    trials = [cell["evidence"]["edited"] for cell in cells if cell["mode"] != "direct"]
    assert [trial["rationale"] for trial in trials] == ["A reason."] * 4

    (line,) = (
        line
        for line in httpx.get(f"{server.http}/metrics").text.splitlines()
        if line.startswith("vlmgauge_sensitivity{") and "persuader" in line
    )
    assert float(line.split()[-1]) == pytest.approx(summary["metrics"]["sensitivity"]["value"])
