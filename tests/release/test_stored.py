"""What each release stored and exported opens whole. Later ones may add fields and metrics."""

import PIL.Image
import pytest

import vlmgauge
from tests.release import homes
from tests.release.homes import plain, read_json


def changes(pinned, now, path=""):
    """Where `now` lacks or contradicts something that was pinned."""
    if isinstance(pinned, dict) and isinstance(now, dict):
        return [
            change
            for name, value in pinned.items()
            for change in changes(value, now.get(name, "missing"), f"{path}/{name}")
        ]
    if isinstance(pinned, list) and isinstance(now, list) and len(pinned) == len(now):
        return changes(dict(enumerate(pinned)), dict(enumerate(now)), path)
    # A figure that is computed again may differ in its last digits on another processor.
    same = now == (pytest.approx(pinned) if isinstance(pinned, float) else pinned)
    return [] if same else [f"{path}: was {pinned!r}, is {now!r}"]


def figure_changes(pinned, now):
    """The same for figures that are worked out anew, but for the intervals of no width.

    Version 0.1 gave those, wrongly, where every image had the same mean. Rounding left them up to
    a few millionths wide.
    """

    def kept(part):
        if not isinstance(part, dict):
            return part
        if isinstance(part.get("low"), float) and part["high"] - part["low"] < 1e-5:
            return {"value": part["value"], "n": part["n"]}
        return {name: kept(value) for name, value in part.items()}

    return changes(kept(pinned), now)


@pytest.fixture(params=homes.RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def expected(release):
    return read_json(release / "expected.json")


@pytest.fixture
def runs(release):
    """What `vlmgauge runs show --json` wrote of each run."""
    return {path.stem: read_json(path) for path in sorted(release.glob("exported/runs/*.json"))}


@pytest.fixture
def client(release, runs, tmp_path, monkeypatch):
    home = homes.restore(release, tmp_path / "home")
    # Embedded, or the stored monitor would start a run once its time has come.
    with homes.fake_stack(release, home, embedded=True) as stack:
        _report_versions(runs["choice"]["provenance"]["libraries"], stack, monkeypatch)
        yield stack.client


def _report_versions(libraries, stack, monkeypatch):
    """A new Pillow or NumPy empties the cache on purpose, and that is not what is tested here."""
    monkeypatch.setattr(PIL, "__version__", libraries["evaluator.pillow"])
    servicer = stack.rpcs["corruption"].servicer
    get_engine = servicer.GetEngine

    async def with_old_versions(request, context):
        engine = await get_engine(request, context)
        for name in list(engine.libraries):
            engine.libraries[name] = libraries.get(f"corruption.{name}", "new")
        return engine

    monkeypatch.setattr(servicer, "GetEngine", with_old_versions)


@pytest.fixture
def calls(release, expected):
    """The arguments with which each run was made."""
    return {
        name: call | {"dataset": release / "datasets" / call["dataset"]}
        for name, call in expected["calls"].items()
    }


def test_everything_in_the_home_opens_whole(client, runs, expected):
    assert {run.id for run in client.list_runs()} == {run["id"] for run in runs.values()}
    now = {
        "runs": {name: client.get_run(run["id"]) for name, run in runs.items()},
        "cells": {name: client.predictions(run["id"]).cells for name, run in runs.items()},
        "datasets": {it: client.get_dataset(it) for it in expected["datasets"]},
        "baselines": client.list_baselines(),
        "monitors": client.list_monitors(),
    }
    pinned = expected | {"runs": runs}
    assert changes({part: pinned[part] for part in now}, plain(now)) == []


def test_reports_render_with_the_stored_images(client, runs, tmp_path):
    pages = {}
    for name, run in runs.items():
        client.write_report(run["id"], tmp_path / "report.html")
        pages[name] = (tmp_path / "report.html").read_text()
        assert run["provenance"]["dataset_name"] in pages[name]
    assert "data:image/webp" in pages["gate"]
    assert "A red ball supports it." in pages["persuasion"]


def test_old_runs_compare_as_they_did(client, runs, release):
    pinned = read_json(release / "exported" / "comparison.json")
    policy = vlmgauge.load_policy(release / "exported" / "policy.yaml")
    for name in ("gate", "imported"):
        now = plain(client.compare("shipped", runs[name]["id"], policy))
        figures = {it: pinned[it] for it in ("verdict", "metrics", "slices")}
        assert figure_changes(figures, now) == []


def test_the_interrupted_run_resumes(client, runs, calls, expected):
    run = client.run(**calls["interrupted"], resume=True)
    assert (run.id, run.state) == (runs["interrupted"]["id"], "succeeded")
    cells, kept = run.summary.cells, len(expected["cells"]["interrupted"])
    assert 0 < cells.computed == cells.planned - kept


@pytest.mark.parametrize("name", ["choice", "gate", "rotations", "monitor"])
def test_a_repeated_run_comes_from_the_cache(name, client, runs, calls, expected):
    run = client.run(**calls[name])
    assert (run.summary.cells.computed, run.summary.cells.complete) == (0, True)
    assert changes(expected["cells"][name], plain(client.predictions(run.id).cells)) == []
    assert figure_changes(runs[name]["summary"]["metrics"], plain(run.summary.metrics)) == []
    # This raises if the two are not on one grid.
    assert client.compare(runs[name]["id"], run.id).cells.used == run.summary.cells.planned


def test_a_persuasion_run_repeats_with_its_own_prompts_and_judges(
    client, release, runs, calls, expected
):
    stored = runs["persuasion"]
    call = calls["persuasion"] | {
        "prompts": stored["provenance"]["prompts"],
        "rationale_tokens": stored["provenance"]["rationale_tokens"],
        "judges": stored["spec"]["judges"],
    }
    judged = client.run(**call, faithfulness="consistency,groundedness")
    assert (judged.summary.cells.computed, judged.summary.cells.complete) == (0, True)
    assert judged.provenance.judges.items() <= stored["provenance"]["judges"].items()
    run = client.run(**call)
    assert changes(expected["cells"]["persuasion"], plain(client.predictions(run.id).cells)) == []
    assert figure_changes(stored["summary"]["metrics"], plain(run.summary.metrics)) == []
    if release.name == "0.1.0":
        # Its edits were made otherwise, and so have been planned anew.
        with pytest.raises(vlmgauge.IncomparableError, match="judges"):
            client.compare(stored["id"], run.id)
    else:
        assert run.summary.cells.computed == 0
        assert client.compare(stored["id"], run.id).cells.used == run.summary.cells.planned


def test_a_fresh_run_passes_against_the_stored_baseline(client, calls):
    gate = client.wait(client.create_gate("shipped", **calls["choice"], no_cache=True).id)
    assert (gate.summary.cells.cached, gate.comparison.verdict) == (0, "pass")
    assert gate.comparison.metrics["ras"].value == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_exported_predictions_read_and_score_as_they_did(suffix, release, runs, expected):
    # Version 0.1 had no free text.
    for name in {"choice", "persuasion"} | (runs.keys() & {"free_text"}):
        predictions = vlmgauge.read_predictions(release / "exported" / f"{name}.{suffix}")
        assert changes(expected["cells"][name], plain(predictions.cells)) == []
        assert changes(runs[name]["provenance"], plain(predictions.provenance)) == []
        pinned, now = runs[name]["summary"], plain(vlmgauge.score_predictions(predictions))
        assert figure_changes({it: pinned[it] for it in ("metrics", "slices", "cells")}, now) == []


def test_exported_runs_comparisons_and_policies_load(release, runs):
    files = release / "exported"
    comparison = read_json(files / "comparison.json")
    assert changes(runs, {it: plain(vlmgauge.Run.model_validate(runs[it])) for it in runs}) == []
    assert changes(comparison, plain(vlmgauge.Comparison.model_validate(comparison))) == []
    policy = vlmgauge.load_policy(files / "policy.yaml")
    assert changes(runs["gate"]["spec"]["gate"]["policy"], plain(policy)) == []


def test_a_benchmark_and_a_teachers_records_load(release, expected):
    now = {}
    for name in expected["items"]:
        with vlmgauge.load_dataset(release / "exported" / name) as dataset:
            now[name] = plain(list(dataset.items))
    assert changes(expected["items"], now) == []


def test_the_comparison_allows_only_additions():
    pinned = {"cells": [{"margin": 0.5, "error": None}]}
    assert changes(pinned, {"cells": [{"margin": 0.5, "error": None, "new": 1}], "more": 2}) == []
    assert changes(pinned, {"cells": [{"margin": 0.6}]}) == [
        "/cells/0/margin: was 0.5, is 0.6",
        "/cells/0/error: was None, is 'missing'",
    ]
    assert changes(pinned, {"cells": []}) != []
