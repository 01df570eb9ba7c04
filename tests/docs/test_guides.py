"""The tutorial and the short guides, run as written with small models."""

import csv
import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml
from PIL import Image

import vlmgauge
from tests.docs.test_examples import PATH, ROOT, blocks, page, shell
from tests.predictions.test_labels import RUN
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import picture


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def typed(command):
    """Runs a block that is one command, in this process."""

    def run(block, **variables):
        text = re.sub(r"\$(\w+)", lambda it: str(variables[it[1]]), block.replace("\\\n", ""))
        program, *arguments = shlex.split(text)
        assert program == "vlmgauge"
        return command(*arguments)

    return run


@pytest.fixture
def served(server, monkeypatch):
    monkeypatch.setenv("VLMGAUGE_SERVER", server.grpc)


@pytest.mark.system
def test_the_tutorial(served, questions, tmp_path):
    write, *steps = blocks("tutorial.md", "bash")
    assert shell(write, tmp_path, PATH=PATH).returncode == 0
    items = [json.loads(line) for line in Path("eval/questions.jsonl").read_text().splitlines()]
    (shown,) = map(json.loads, blocks("tutorial.md", "json"))
    assert any(shown.items() <= item.items() for item in items)

    # The reader's own data, which the test models can answer.
    Path("eval").rename("demo")
    questions.parent.rename("eval")
    shipped, candidate = (write_checkpoint(tmp_path / f"{it}", skill=it) for it in (9, 0))
    variables = {"PATH": PATH, "SHIPPED": shipped, "CANDIDATE": candidate}
    *before, last = steps
    results = [shell(step, tmp_path, **variables) for step in before]
    assert [result.returncode for result in results] == [0, 0, 1, 0], results
    assert "FAIL" in results[2].stdout
    assert "Items needed" in results[3].stdout
    assert Path("gate.html").stat().st_size
    assert shell(last, tmp_path, **variables | {"CANDIDATE": shipped}).returncode == 0
    assert 'failures="0"' in Path("gate.xml").read_text()

    workflow = yaml.safe_load(page("examples/gate.yml"))
    (in_ci,) = (it["run"] for it in workflow["jobs"]["gate"]["steps"] if it.get("name") == "Gate")
    candidate.rename("checkpoint")
    assert shell(in_ci, tmp_path, PATH=PATH).returncode == 1
    assert "FAIL" in Path("gate.md").read_text()


@pytest.mark.parametrize(
    ("name", "dataset", "printed"),
    [
        ("free-text.md", "charts.jsonl", "Accuracy on clean images"),
        ("unlabelled.md", "traffic.jsonl", "PASS"),
    ],
)
def test_a_guide_to_a_kind_of_question(name, dataset, printed, typed, served, fake_checkpoint):
    ((row,), (block,)) = blocks(name, "json"), blocks(name, "bash")
    Path(dataset).write_text(row)
    picture(0).save(json.loads(row)["image"])
    outcome = typed(block, MODEL=fake_checkpoint, SHIPPED=fake_checkpoint)
    assert (outcome.code, printed in outcome.out) == (0, True), outcome


def test_trusting_a_judge(typed):
    vlmgauge.write_predictions(RUN, "run.jsonl")
    sample, report = blocks("correcting.md", "bash")
    assert typed(sample, RUN="run.jsonl").code == 0
    with Path("sheet.csv").open(encoding="utf-8-sig", newline="") as sheet:
        rows = [row | {"grounded": "yes", "consistent": "no"} for row in csv.DictReader(sheet)]
    Path("sheet.csv").write_text("\n".join(map(json.dumps, rows)))
    assert typed(report, RUN="run.jsonl").code == 0
    assert "Groundedness, corrected by labels" in Path("report.html").read_text()


def test_the_predictions_page():
    Path("run.jsonl").write_text(blocks("predictions.md", "json")[0])
    names = {}
    exec(*blocks("predictions.md", "python"), names)
    assert names["summary"].metrics["accuracy_shift"].value == -1
    for row in blocks("predictions.md", "json")[1].splitlines():
        Path("one.jsonl").write_text(row)
        assert len(vlmgauge.read_predictions("one.jsonl").cells) == 1


def test_the_other_pages_files_are_read():
    Path("policy.yaml").write_text(*blocks("verdicts.md", "yaml"))
    assert len(vlmgauge.load_policy("policy.yaml").rules) == 6
    Path("pics").mkdir()
    rows = "".join(blocks("datasets.md", "json") + blocks("conditions.md", "json"))
    for row in rows.splitlines():
        for name in re.findall(r'"([\w/-]+\.jpg)"', row):
            Image.new("RGB", (8, 8)).save(name)
        Path("one.jsonl").write_text(row)
        with vlmgauge.load_dataset("one.jsonl") as dataset:
            assert len(dataset.items) == 1
    names = {}
    exec(*blocks("corruptions.md", "python"), names)
    assert names["foggy"].shape == (400, 600, 3)


def test_the_site_lists_every_page():
    nav = json.dumps(tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"])
    pages = {path.relative_to(ROOT / "docs").as_posix() for path in ROOT.glob("docs/**/*.md")}
    assert set(re.findall(r'"([^"]+\.md)"', nav)) == pages
