"""The source package builds a wheel that holds every file, and that works with no extra."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

import vlmgauge
from tests.stack.processes import ROOT

UV = Path(sys.executable).with_name("uv")


def run(*words, cwd):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(words, cwd=cwd, env=clean, capture_output=True, text=True)


@pytest.mark.system
def test_the_wheel_is_whole_and_works_alone(tmp_path):
    # With neither --wheel nor --sdist, uv builds the wheel from the source package.
    built = run(UV, "build", "--out-dir", tmp_path, cwd=ROOT)
    assert built.returncode == 0, built.stderr
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {
        path.relative_to(folder).as_posix()
        for folder in (ROOT / "clients", ROOT / "services")
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }

    for step in (("venv", "--python", sys.executable), ("pip", "install", "-p", ".venv", wheel)):
        done = run(UV, *step, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    program = tmp_path / ".venv" / "bin" / "vlmgauge"
    cells = (vlmgauge.Cell(item=f"q{n}", answer=0, probs=(0.8, 0.2)) for n in range(3))
    vlmgauge.write_predictions(vlmgauge.Predictions(cells=tuple(cells)), tmp_path / "run.jsonl")
    compared = run(program, "compare", "run.jsonl", "run.jsonl", "--report", "a.html", cwd=tmp_path)
    assert (compared.returncode, compared.stdout[:4]) == (0, "PASS"), compared.stderr
    assert (tmp_path / "a.html").stat().st_size > 1_000_000
    assert "finetune" in run(program, "--help", cwd=tmp_path).stdout
    refused = run(program, "demo", cwd=tmp_path)
    assert (refused.returncode, "vlmgauge[server]" in refused.stderr) == (2, True)


def test_the_chart_and_the_changelog_name_this_version():
    chart = yaml.safe_load((ROOT / "deploy/helm/vlmgauge/Chart.yaml").read_text())
    assert chart["appVersion"] == vlmgauge.__version__
    assert f"\n## {vlmgauge.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
