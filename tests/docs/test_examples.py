"""The docs' examples run as written, against real servers with the fake model."""

import ast
import doctest
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

import vlmgauge
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import picture
from vlmgauge.cli import cli
from vlmgauge.core.prompts import DEFAULT_PROMPT, FREE_TEXT_PROMPT, YES_NO_PROMPT
from vlmgauge.core.settings import Settings
from vlmgauge.v1.evaluator_pb2 import DESCRIPTOR
from vlmgauge.wire.routes import ROUTES

ROOT = Path(__file__).parents[2]
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def shell(script, folder, **variables):
    for tool in ("grpcurl", "curl", "jq"):
        if re.search(rf"\b{tool} ", script) and not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
    return subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("script", blocks("api.md", "bash"), ids=["curl", "grpcurl"])
def test_starting_and_watching_a_run(script, server, fake_checkpoint, questions, tmp_path):
    shutil.make_archive(tmp_path / "questions", "zip", tmp_path, questions.parent.name)
    result = shell(script, tmp_path, GRPC=server.grpc, HTTP=server.http, MODEL=fake_checkpoint)
    assert result.returncode == 0, result.stderr
    last = json.loads(result.stdout.splitlines()[-1])
    assert (last["state"], last["cells"]["computed"]) == ("STATE_SUCCEEDED", 12)
    assert last["ras"]["n"] == 6


def test_the_gate_with_curl_alone(server, questions, tmp_path):
    (script,) = blocks("gating.md", "bash")
    good, poor = (write_checkpoint(tmp_path / f"{skill}", skill=skill) for skill in (4, 0))
    with vlmgauge.Client(server.grpc) as client:
        dataset = client.upload_dataset(questions)
        client.promote(client.run(good, dataset, corruptions="fog").id, "main")
    for model, code, verdict in ((good, 0, "VERDICT_PASS"), (poor, 1, "VERDICT_FAIL")):
        result = shell(
            script, tmp_path, HTTP=server.http, DATASET=dataset.id, MODEL=model, JOB=model
        )
        assert (result.returncode, verdict in result.stdout) == (code, True), result.stderr


@pytest.mark.parametrize(
    ("code", "printed"),
    list(
        zip(blocks("sdk.md", "python"), ["30 value=", "succeeded", "pass value=0.0"], strict=True)
    ),
    ids=["watch", "async", "gate"],
)
def test_the_sdk_page(code, printed, server, fake_checkpoint, questions, monkeypatch, capsys):
    monkeypatch.chdir(questions.parent)
    exec(code, {"server": server.grpc, "model": fake_checkpoint, "candidate": fake_checkpoint})
    assert capsys.readouterr().out.splitlines()[-1].startswith(printed)


def test_the_single_image_page(server, fake_checkpoint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    picture(0).save("photo.jpg")
    (code,) = blocks("single-image.md", "python")
    exec(code, {"server": server.grpc, "model": fake_checkpoint})
    pick, *rest = capsys.readouterr().out.splitlines()
    assert rest == ["A reason. False", "(32, 40, 3)"]
    variables = {"VLMGAUGE_SERVER": server.grpc, "HTTP": server.http, "MODEL": fake_checkpoint}
    for script in blocks("single-image.md", "bash"):
        result = shell(script, tmp_path, PATH=PATH, **variables)
        assert result.returncode == 0, result.stderr
        assert re.search(rf'(>  |"text":"){pick.split()[0]}.*A reason', result.stdout, re.DOTALL)
        assert Path("foggy.png").read_bytes().startswith(b"\x89PNG")


def test_the_reference_pages_are_whole():
    settings = page("reference/settings.md")
    assert [name for name in Settings.model_fields if name.upper() not in settings] == []
    for method in DESCRIPTOR.services_by_name["EvaluatorService"].methods:
        route = ROUTES[method.name]
        assert f"| `{method.name}` | `{route.verb} {route.path}` |" in page("reference/routes.md")
    for prompt in (DEFAULT_PROMPT, FREE_TEXT_PROMPT, YES_NO_PROMPT):
        assert prompt in page("tasks.md")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target
        assert linked.exists(), target
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", re.sub("[(),.:]", "", linked.read_text().lower()), re.MULTILINE
            )
            assert anchor in [heading.replace(" ", "-") for heading in headings]


def test_the_monitoring_page(server, fake_checkpoint, questions):
    run, pin, monitor = blocks("monitoring.md", "bash")
    find = "RUN=$(vlmgauge runs list --server $SERVER --json - | jq -r '.[0].id')\n"
    remove = "vlmgauge monitors delete nightly --server $SERVER"
    variables = {"SERVER": server.grpc, "MODEL": fake_checkpoint, "PATH": PATH}
    result = shell(run + find + pin + monitor + remove, questions.parent, **variables)
    assert result.returncode == 0, result.stderr
    assert "The drift of 'captioner'" in result.stderr
    assert result.stdout.count("every 1d") == 2


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_commands_and_their_flags_exist(path):
    text = path.read_text().replace("\\\n", "")
    for line in re.findall(r"(?:^ *|\$ |`)vlmgauge ([a-z][^`\n#|&]*)", text, re.MULTILINE):
        words, command, context = line.split(), cli, click.Context(cli)
        if line.split()[0] not in cli.list_commands(context):
            assert not any(word.startswith("--") for word in words), line
            continue
        while words and isinstance(command, click.Group) and not words[0].startswith("-"):
            command = command.get_command(context, words.pop(0))
            assert command is not None, line
        known = {name for one in command.get_params(context) for name in one.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


def test_every_public_function_has_an_example_that_parses():
    packages = (vlmgauge, vlmgauge.comparison, vlmgauge.datasets, vlmgauge.predictions)
    public = [getattr(package, name) for package in packages for name in package.__all__]
    for client in (vlmgauge.Client, vlmgauge.AsyncClient):
        public += [it for name, it in vars(client).items() if not name.startswith("_")]
    for function in filter(inspect.isfunction, public):
        examples = doctest.DocTestParser().get_examples(inspect.getdoc(function) or "")
        assert examples, function.__qualname__
        for example in examples:
            compile(example.source, function.__qualname__, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


def test_the_plugins_page(plugin, questions):
    class FirstOption:
        def score(self, prompt, labels):
            return [0.94, 0.02, 0.02, 0.02]

        def generate(self, prompt, max_new_tokens):
            return "Right."

    plugin("\n".join(blocks("plugins.md", "python")))
    options = {"corruptions": "glare", "severities": [3], "task": "spoken", "progress": False}
    metrics = vlmgauge.evaluate(FirstOption(), questions, **options).metrics
    assert (metrics["confident_errors"].value, metrics["spoken_accuracy"].value) == (4 / 6, 1)
