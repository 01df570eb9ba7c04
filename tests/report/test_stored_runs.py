"""Reports of stored runs: their images, and the commands that write them."""

import dataclasses
import hashlib

import numpy as np
import pytest

from tests.metrics.synthetic import FULL_GRID, make_cells
from tests.persuasion.fakes import Bench, example, write_judge, write_persuadable
from tests.report.reading import Page, text
from tests.report.samples import store_like
from tests.stack.fake_model import write_checkpoint
from tests.stack.in_process import InProcessStack
from tests.stack.samples import GRID, picture, write_dataset
from vlmgauge import InputError, NotFoundError
from vlmgauge.core.specs import Selection
from vlmgauge.report.exhibits import Shot
from vlmgauge.sdk import connection
from vlmgauge_services.evaluator.pages.site import history_of
from vlmgauge_services.evaluator.runs import exhibits
from vlmgauge_services.evaluator.store.runs import new_run


@pytest.fixture
def stack(tmp_path):
    running = InProcessStack(home=tmp_path / "home", peer_patience_seconds=0.2, max_loaded_models=4)
    yield running
    running.close()


@pytest.fixture
def run(stack, fake_checkpoint, questions):
    return stack.client.run(fake_checkpoint, questions, **GRID)


@pytest.fixture
def report(stack, tmp_path):
    def write(run_id, **options):
        stack.client.write_report(run_id, tmp_path / "report.html", **options)
        return Page(tmp_path / "report.html")

    return write


@pytest.fixture
def previewed(monkeypatch):
    """The pixels of each preview, before they are compressed."""
    seen, compress = [], exhibits._preview
    monkeypatch.setattr(exhibits, "_preview", lambda p, most: seen.append(p) or compress(p, most))
    return seen


def digest(pixels):
    return hashlib.sha256(pixels.tobytes()).hexdigest()


def test_the_images_are_those_that_the_model_saw(
    stack, fake_checkpoint, questions, report, previewed
):
    options = GRID | {"severities": [5], "seed": 7, "max_side": 36, "rotate_options": True}
    page = report(stack.client.run(fake_checkpoint, questions, **options).id)
    shown_to_model = {digests[0] for _, digests, _ in stack.backend.questions}
    assert len({digest(pixels) for pixels in previewed} & shown_to_model) == len(previewed) >= 10
    assert [image.shape for image in page.images("case-1")] == [(29, 36, 3)] * 2
    for case in page.by_class("case"):
        assert "Which is it," in text(case)
        # In every rotation, the option that is marked correct is the one that reads "right".
        assert "right correct" in text(page.by_class("gold", case)[0])
    assert "rotation" in page.words("origin")


def test_images_that_cannot_be_made_again_are_explained(stack, run, report):
    older = run.provenance.model_copy(update={"engine_version": "0"})
    stack.store.runs.amend(stored := stack.store.runs.get(run.id), provenance=older)
    page = report(run.id)
    assert "cannot be made again. The run used version 0 of the fast engine" in page.words("note")
    assert len(page.images("case-1")) == 1

    stack.store.runs.amend(stored)
    stack.stop("corruption")
    assert "cannot be made again" in report(run.id).words("note")

    for blob in (stack.settings["home"] / "blobs").glob("*/*"):
        blob.unlink()
    page = report(run.id)
    assert "is gone" in page.words("note")
    assert "Which is it," in page.words("case-1")


def test_an_imported_run_borrows_images_only_from_a_stored_baseline(stack, run, report):
    cells = [
        dataclasses.replace(c, probs=c.probs[::-1]) for c in stack.client.predictions(run.id).cells
    ]
    imported = stack.client.import_run(
        dataclasses.replace(stack.client.predictions(run.id), cells=cells)
    )
    assert "copied here without its dataset" in report(imported.id).words("note")
    assert report(imported.id, baseline=run.id).images("case-1")


def test_a_gate_keeps_its_verdict_without_its_baseline(stack, run, questions, tmp_path, report):
    poor = write_checkpoint(tmp_path / "poor", skill=-2)
    gate = stack.client.wait(stack.client.create_gate(run.id, poor, questions, **GRID).id)
    assert f"Baseline {run.spec.model} {run.id}" in report(gate.id).words("checkpoints")
    published = stack.client.publish_run(gate.id, stack.addresses["evaluator"])
    stack.client.delete_run(run.id)
    for run_id, why in ((gate.id, "has been deleted"), (published.id, "was not published")):
        page = report(run_id)
        assert "Fail" in page.words("eyebrow")
        assert f"candidate’s alone. Its baseline {why}" in page.words("caveat")
    (grid,) = history_of(stack.store, gate.spec.model).grids
    assert {one.id for one in grid.runs} == {gate.id, published.id}


def test_a_monitors_runs_are_shown_against_its_first(stack, run, report):
    later = store_like(stack.store, run, stack.client.predictions(run.id).cells)
    judged = {"baseline_run": run.id, "comparison": stack.client.compare(run.id, later.id)}
    for one in (run, later):
        stack.store.runs.amend(stack.store.runs.get(one.id), **judged)
    assert "Complete" in report(run.id).words("eyebrow")
    assert f"Baseline {run.spec.model} {run.id}" in report(later.id).words("checkpoints")


def test_a_run_that_a_gate_stopped_shows_estimates(stack, run, report):
    cells = stack.client.predictions(run.id).cells
    stopped = store_like(stack.store, run, cells, state="stopped_early", planned=900)
    page = report(stopped.id)
    assert text(page.root.find(".//h1")) == "Estimates from 30 of 900 cells"
    assert "had no result" not in page.words("warnings")
    assert "corrupted_ece" not in page.words("every-figure")


def test_a_rationale_is_shown_with_the_three_images_that_the_model_saw(
    stack, tmp_path, report, previewed
):
    bench = Bench(stack.backend)
    run = stack.client.run(
        write_persuadable(tmp_path / "model"),
        [example(0, answer="no")],
        task="persuasion",
        judges={"model": str(write_judge(tmp_path / "judge")), "consistency": "llm"},
        editor={"kind": "dataset"},
        corruptions="gaussian_noise",
        severities=[1],
    )
    page = report(run.id)
    # The fourth shows the edit's mask.
    assert len(page.images("rationale-1")) == 4
    assert "The plan: " in page.words("rationale-1")
    both = report(run.id, baseline=run.id)
    assert len(both.images("rationale-1")) == 8

    previewed.clear()
    noisy = {"item": "p0", "corruption": "gaussian_noise", "severity": 1}
    shots = [Shot(**noisy, edit=edit, mode="reason_then_decide") for edit in ("edited", "control")]
    stack.client._exhibits(run.id, shots, 0)
    seen = {digest(call.pixels) for call in bench.calls if call.pixels is not None}
    assert len({digest(pixels) for pixels in previewed} & seen) == 2


def test_shots_outside_the_run_are_refused(stack, run):
    for shot in (Shot(item="absent"), Shot(item="q0", corruption="fog", severity=1)):
        with pytest.raises(NotFoundError, match="has no cell of item"):
            stack.client._exhibits(run.id, [shot], 0)
    with pytest.raises(InputError, match="at most 128"):
        stack.client._exhibits(run.id, [Shot(item="q0")] * 129, 0)
    with pytest.raises(InputError, match="shot_bytes"):
        stack.client._exhibits(run.id, [Shot(item="q0")], 1)


def test_a_history_never_joins_different_grids(stack, run):
    def stored(state="succeeded", line="main", **changes):
        copy = new_run(
            state=state,
            spec=run.spec.model_copy(update={"line": line}),
            provenance=run.provenance.model_copy(update=changes),
            summary=run.summary,
        )
        stack.store.runs.create_ended(copy, [], copy.id)
        return f"/runs/{copy.id}"

    first, reseeded, shorter = stored(), stored(seed=1), stored(dataset_digest="other")
    stored(line="other")
    estimate, cancelled = stored("stopped_early"), stored("cancelled")
    second = stored(weights_digest="retrained")
    grids = history_of(stack.store, "main").grids
    assert [f"/runs/{one.id}" for one in grids[0].runs] == [second, cancelled, estimate, first]
    charts = [grid.charts["Robustness score (RAS)"]["data"] for grid in grids]
    assert [curve["customdata"] for curve, _ in charts] == [[first, second], [shorter], [reseeded]]
    assert (charts[0][1]["customdata"], charts[0][1]["mode"]) == ([estimate], "markers")


def test_the_commands_write_reports(stack, command, fake_checkpoint, questions, tmp_path):
    path, cells = tmp_path / "report.html", tmp_path / "cells.jsonl"
    server = ("--server", stack.addresses["evaluator"])
    flags = (
        "--dataset",
        questions,
        "--corruptions",
        "contrast",
        "--severities",
        "1",
        *server,
        "--report",
        path,
    )
    ran = command("run", "--model", fake_checkpoint, *flags, "--predictions", cells, "--json", "-")
    assert (ran.code, ran.err.splitlines()[-1]) == (0, f"Report: {path}")
    assert len(Page(path).images("case-1")) == 2

    poor = write_checkpoint(tmp_path / "poor", skill=-2)
    gated = command("gate", "--baseline", cells, "--model", poor, *flags, "--json", "-")
    assert gated.code == 1
    written = path.read_bytes()
    assert "The candidate breaks" in Page(path).words("hero")
    assert command("report", gated.json["run"], "-o", path, *server).code == 0
    assert path.read_bytes() == written

    assert command("compare", ran.json["run"], cells, "--report", path, *server).code == 0
    assert "meets every rule" in Page(path).words("hero")

    assert command("gate", "--baseline", "no/baseline", "--model", poor, *flags).code == 2
    assert "The gate reached no verdict" in Page(path).words("hero")
    assert "no/baseline" in Page(path).words("caveat")


def test_files_start_no_server(stack, run, command, tmp_path, monkeypatch):
    path, cells = tmp_path / "report.html", tmp_path / "cells.jsonl"
    stack.client.export_run(run.id, cells)
    monkeypatch.delattr(connection, "EmbeddedStack")
    assert command("compare", cells, cells, "--report", path).code == 0
    assert command("report", cells, "-o", path).code == 0
    assert "a predictions file holds none" in Page(path).words("note")
    refused = command("report", cells, "-o", cells)
    assert (refused.code, "would replace" in refused.err) == (2, True)


@pytest.mark.system
def test_the_report_of_81504_cells_is_under_25_mb(
    stack, fake_checkpoint, tmp_path, report, record_property
):
    # Pure noise is the hardest image to compress.
    for number in range(8):
        picture(number, (1024, 768)).save(tmp_path / f"noise{number}.png", compress_level=0)
    changes = {number: {"image": f"../noise{number % 8}.png"} for number in range(849)}
    dataset = stack.client.upload_dataset(write_dataset(tmp_path / "data", 849, changes))
    template = stack.client.run(fake_checkpoint, dataset, limit=1, corruptions="contrast")
    grid = {"corruptions": tuple({condition.corruption for condition in FULL_GRID})}
    cells = list(make_cells(849, FULL_GRID, jitter=0.5, harm=lambda *_: 0.5))
    page = report(store_like(stack.store, template, cells, selection=Selection(), **grid).id)
    assert "81,504 cells" in page.words("eyebrow")
    cases = page.by_class("case")
    assert len(cases) >= 19
    assert all(np.size(page.images(case.get("id"))[-1]) > 100_000 for case in cases)
    held = sum(len(one["previews"]) for one in page.data("previews").values())
    assert held > 200
    assert f"every cell’s figures, and {held} images, the worst first" in page.words("cells")
    size = (tmp_path / "report.html").stat().st_size
    record_property("bytes", size)
    assert size < 25_000_000
