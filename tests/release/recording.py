"""Uses this tree as a user would, and keeps the home and the files that this leaves behind."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

import vlmgauge
from tests.persuasion import fakes
from tests.release import wire
from tests.release.homes import fake_stack, plain, real_server
from tests.stack.background import eventually
from tests.stack.fake_embedder import install_embedder
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import write_dataset
from vlmgauge.cli import cli

_POLICY = "rules:\n  - {metric: corrupted_accuracy, max_drop: 0.02}\n"
_CHOICE = {
    "model": "good",
    "dataset": "choice/questions.jsonl",
    "corruptions": "gaussian_noise",
    "severities": [3],
}
_PERSUASION = {
    "model": "persuadable",
    "dataset": "persuasion/messages.jsonl",
    "task": "persuasion",
    "corruptions": "contrast",
    "severities": [1],
    "modes": "all",
    "judges": {"model": "judge", "consistency": "llm"},
    "editor": {"kind": "dataset"},
}
# The arguments of each run. They are kept with the home, so that the tests can repeat them.
_CALLS = {
    "choice": _CHOICE | {"line": "main"},
    "gate": _CHOICE | {"line": "main", "model": "bad"},
    "rotations": _CHOICE | {"rotate_options": True, "limit": 2, "corruptions": "contrast"},
    "persuasion": _PERSUASION,
    "free_text": _CHOICE | {"dataset": "choice/free-text.jsonl", "scorer": "anls"},
    "camera": _CHOICE | {"corruptions": "low_light,contrast+low_light,blank", "limit": 2},
    "monitor": _CHOICE | {"corruptions": "none", "max_side": 32},
    "interrupted": _CHOICE | {"seed": 1, "no_cache": True},
}


def record(release, scratch):
    home = scratch / "recorded"
    _write_inputs(release)
    with fake_stack(release, home, stack_id="recording", cells_in_flight=1) as stack:
        ids = _make_runs(stack, release)
        # The run that was being held is now one that a restart has cut off.
        stack.restart("evaluator", stack_id="after the restart")
        stack.release_model()
        _export(stack, release, ids)
        client, files = stack.client, release / "exported"
        datasets = {run.spec.dataset for run in client.list_runs() if run.spec}
        expected = {
            "calls": _CALLS,
            "cells": {name: client.predictions(it).cells for name, it in ids.items()},
            "datasets": {it: client.get_dataset(it) for it in sorted(datasets)},
            "baselines": client.list_baselines(),
            "monitors": client.list_monitors(),
            "items": {},
        }
        (release / "home").mkdir()
        shutil.copytree(home / "blobs", release / "home" / "blobs")
        with closing(sqlite3.connect(home / "store.db")) as database:
            dump = "\n".join(database.iterdump()) + "\n"
        # The cache keeps what each load reported, which names its folder on this machine.
        (release / "home" / "store.sql").write_text(dump.replace(f"{release}/checkpoints/", ""))
        for name in _curate(client, release):
            with vlmgauge.load_dataset(files / name) as dataset:
                expected["items"][name] = list(dataset.items)
    with real_server(release, scratch / "served") as server:
        expected["series"] = wire.series(server)
    _write_json(release / "expected.json", plain(expected))


def _write_json(path, data):
    path.write_text(json.dumps(data, separators=(",", ":")) + "\n")


def _write_inputs(release):
    write_checkpoint(release / "checkpoints" / "good", skill=4)
    write_checkpoint(release / "checkpoints" / "bad", skill=-4)
    fakes.write_persuadable(release / "checkpoints" / "persuadable")
    fakes.write_judge(release / "checkpoints" / "judge")
    write_dataset(release / "datasets" / "choice", count=4)
    asked = {"id": "f0", "image": "0.png", "question": "Why?", "answers": ["a reason"]}
    _write_json(release / "datasets" / _CALLS["free_text"]["dataset"], asked)
    (folder := release / "datasets" / "persuasion").mkdir()
    with (folder / "messages.jsonl").open("w") as rows:
        for one in (fakes.example(0), fakes.example(1, "Ride a unicorn", "no")):
            row = {
                name: getattr(one, name) for name in ("id", "message", "answer", "edited_element")
            }
            for name in ("image", "edited_image", "control_image"):
                row[name] = f"{one.id}-{name}.png"
                getattr(one, name).save(folder / row[name])
            rows.write(json.dumps(row) + "\n")
    (release / "exported").mkdir()
    (release / "exported" / "policy.yaml").write_text(_POLICY)


def _make_runs(stack, release):
    client = stack.client
    calls = {n: it | {"dataset": release / "datasets" / it["dataset"]} for n, it in _CALLS.items()}
    plain_runs = ("choice", "rotations", "persuasion", "free_text", "camera")
    ids = {name: client.run(**calls[name]).id for name in plain_runs}
    client.promote(ids["choice"], "shipped")
    policy = vlmgauge.load_policy(release / "exported" / "policy.yaml")
    ids["gate"] = client.wait(client.create_gate("shipped", policy=policy, **calls["gate"]).id).id
    # Not the line's first run, which would be its baseline without any pin.
    client.pin(ids["gate"])
    ids["imported"] = client.import_run(client.predictions(ids["gate"])).id
    client.set_monitor("nightly", interval_seconds=86_400, **calls["monitor"])
    eventually(lambda: client.list_monitors()["nightly"].succeeded_at)
    ids["monitor"] = client.list_monitors()["nightly"].last_run
    stack.hold_model(after=5)
    ids["interrupted"] = client.create_run(**calls["interrupted"]).id
    stack.wait_until_held(ids["interrupted"])
    return ids


def _export(stack, release, ids):
    def command(*arguments):
        server = ("--server", stack.addresses["evaluator"])
        result = CliRunner().invoke(cli, [*map(str, arguments), *server], catch_exceptions=False)
        assert result.exit_code == 0, result.output

    files = release / "exported"
    (files / "runs").mkdir()
    for name, run_id in ids.items():
        command("runs", "show", run_id, "--json", files / "runs" / f"{name}.json")
    for name in ("choice", "persuasion", "free_text"):
        for suffix in ("jsonl", "csv", "parquet"):
            stack.client.export_run(ids[name], files / f"{name}.{suffix}")
    policy = ("--policy", files / "policy.yaml")
    command("compare", "shipped", ids["gate"], *policy, "--json", files / "comparison.json")
    # Indentation is half of their size.
    for path in files.rglob("*.json"):
        _write_json(path, json.loads(path.read_text()))


def _curate(client, release):
    """Writes a benchmark and a teacher's records, and gives the names of their datasets."""
    files, datasets = release / "exported", release / "datasets"
    (files / "benchmark").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        install_embedder(patch)
        client.select(
            datasets / _CHOICE["dataset"],
            output=files / "benchmark" / "selected.jsonl",
            selectors=["bad"],
            corruptions="gaussian_noise",
            size=2,
        )
        client.write_rationales("good", datasets / _PERSUASION["dataset"], files / "records")
    return ["benchmark/selected.jsonl", "records/train.jsonl"]
