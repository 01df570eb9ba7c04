"""A run from its upload to its figures, on SQLite and on PostgreSQL."""

import hashlib
from collections import Counter

import numpy as np
import pytest

import vlmgauge
from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import GRID, picture, write_dataset
from vlmgauge.core.images import limit_side
from vlmgauge_services.corruption import corrupt


def digest(pixels):
    return hashlib.sha256(pixels.tobytes()).hexdigest()


def test_a_run_scores_its_grid_and_records_how(stack, fake_checkpoint, questions):
    run = stack.client.run(
        fake_checkpoint, questions, seed=7, processor_options={"a": False}, **GRID
    )

    assert run.state == "succeeded"
    assert run.summary.cells == vlmgauge.CellCounts(planned=30, computed=30)
    predictions = stack.client.predictions(run.id)
    assert vlmgauge.score_predictions(predictions, seed=7) == run.summary
    clean = [cell for cell in predictions.cells if cell.corruption is None]
    right = [np.argmax(cell.probs) == int(cell.item[1:]) % 4 for cell in clean]
    assert run.summary.metrics["clean_accuracy"].value == pytest.approx(np.mean(right))
    made = run.provenance
    weights = (fake_checkpoint / "weights.json").read_bytes()
    assert made.weights_digest == hashlib.sha256(weights).hexdigest()
    assert made.dataset_digest == stack.client.get_dataset(run.spec.dataset).digest
    assert (made.seed, made.dtype, made.engine, made.answer_prefix) == (7, "float32", "fast", "")
    assert made.processor_options == {"a": "false"}
    assert made.libraries["vlmgauge"] == vlmgauge.__version__


def test_the_model_sees_every_image_shrunk_then_corrupted(stack, fake_checkpoint, tmp_path):
    both = {"image": None, "images": ["0.png", "1.png"], "question": "Is <image 2> like <image 1>?"}
    dataset = write_dataset(tmp_path / "data", 2, {0: both})
    stack.client.run(
        fake_checkpoint, dataset, limit=1, corruptions="fog", severities=[3], seed=5, max_side=20
    )

    small = [limit_side(np.asarray(picture(number)), 20) for number in (0, 1)]
    assert {digests for _, digests, _ in stack.backend.questions} == {
        tuple(digest(image) for image in small),
        tuple(digest(corrupt(image, "fog", 3, 5)) for image in small),
    }
    assert stack.backend.questions[0][2][:4] == ("Question: Is ", 1, " like ", 0)


def test_rotations_move_the_gold_answer_with_its_option(stack, tmp_path, questions):
    sure = write_checkpoint(tmp_path / "sure", skill=50)
    run = stack.client.run(sure, questions, rotate_options=True, **GRID)

    assert run.summary.cells.computed == 120
    assert run.summary.metrics["circular_accuracy"].value == 1
    assert Counter(cell.answer for cell in stack.client.predictions(run.id).cells) == dict.fromkeys(
        range(4), 30
    )


def test_a_bad_item_fails_alone_and_can_be_tried_again(stack, fake_checkpoint, tmp_path):
    dataset = write_dataset(tmp_path / "data", 6, {2: {"question": "poison?"}})
    run = stack.client.create_run(fake_checkpoint, dataset, **GRID)
    with pytest.raises(vlmgauge.RunError, match="incomplete: 25 of 30 cells were scored, and 5"):
        stack.client.wait(run.id)
    failed = [cell for cell in stack.client.predictions(run.id).cells if cell.error]
    assert {(cell.item, cell.error) for cell in failed} == {
        ("q2", "The processor refuses this aspect ratio.")
    }

    stack.backend.refuses = "nothing now"
    resumed = stack.client.wait(stack.client.resume_run(run.id).id)
    assert resumed.summary.cells == vlmgauge.CellCounts(planned=30, computed=5, cached=25)


def test_a_damaged_stored_image_fails_its_item_alone(stack, fake_checkpoint, questions, tmp_path):
    dataset = stack.client.upload_dataset(questions)
    blob = hashlib.sha256((questions.parent / "3.png").read_bytes()).hexdigest()
    next((tmp_path / "home").rglob(blob)).write_bytes((questions.parent / "4.png").read_bytes())

    *_, run = stack.client.watch(stack.client.create_run(fake_checkpoint, dataset, **GRID).id)
    failed = [cell for cell in stack.client.predictions(run.id).cells if cell.error]
    assert run.state == "incomplete"
    assert {cell.item for cell in failed} == {"q3"}
    assert "is damaged" in failed[0].error


def test_several_images_are_refused_before_the_sweep(stack, tmp_path):
    dataset = write_dataset(
        tmp_path / "data", 2, {1: {"image": None, "images": ["0.png", "1.png"]}}
    )
    with pytest.raises(vlmgauge.ModelError, match="one image at a time, and item 'q1' has 2"):
        stack.client.run(write_checkpoint(tmp_path / "m", several_images=False), dataset, **GRID)
    assert stack.backend.questions == []


def test_rows_left_out_stay_in_the_summary(stack, fake_checkpoint, tmp_path):
    dataset = write_dataset(tmp_path / "data", 3, {1: {"answer": "J"}})
    skipping = vlmgauge.ReadOptions(skip_bad_rows=True)
    run = stack.client.run(fake_checkpoint, dataset, read_options=skipping, **GRID)
    assert run.summary.cells.planned == 10
    assert any("left out of the dataset: 1" in warning for warning in run.summary.warnings)


def test_a_watcher_sees_running_figures_and_may_leave(stack, fake_checkpoint, questions):
    stack.hold_model(after=15)
    run = stack.client.create_run(fake_checkpoint, questions, **GRID)
    for update in stack.client.watch(run.id):
        ras = update.summary.metrics.get("ras")
        if ras and ras.low is not None:
            break
    assert update.state == "running"
    assert ras.low <= ras.value <= ras.high

    stack.release_model()
    assert stack.client.wait(run.id).summary.cells.computed == 30


def test_the_cells_in_flight_are_bounded(stack, fake_checkpoint, tmp_path):
    stack.restart("evaluator", cells_in_flight=6)
    stack.hold_model()
    dataset = write_dataset(tmp_path / "data", 20)
    run = stack.client.create_run(fake_checkpoint, dataset, answer_prefix="", **GRID)
    eventually(lambda: stack.backend.waiting == 6)
    stack.client.cancel_run(run.id)
    assert stack.backend.most_waiting == 6


def test_cancelling_keeps_the_cells_and_resuming_finishes(stack, fake_checkpoint, questions):
    stack.hold_model(after=10)
    run = stack.client.create_run(fake_checkpoint, questions, no_cache=True, **GRID)
    stack.wait_until_held(run.id)
    with pytest.raises(vlmgauge.StateError, match="Cancel it first"):
        stack.client.delete_run(run.id)

    cancelled = stack.client.cancel_run(run.id)
    kept = len(stack.client.predictions(run.id).cells)
    assert cancelled.state == "cancelled"
    assert 0 < cancelled.summary.cells.computed == kept < 30
    eventually(lambda: stack.backend.waiting == 0)

    stack.release_model()
    resumed = stack.client.wait(stack.client.resume_run(run.id).id)
    assert resumed.summary.cells == vlmgauge.CellCounts(planned=30, cached=kept, computed=30 - kept)
    assert stack.client.cancel_run(run.id).state == "succeeded"


def test_a_request_id_makes_one_run(stack, fake_checkpoint, questions):
    first = stack.client.create_run(fake_checkpoint, questions, request_id="job-1", **GRID)
    again = stack.client.create_run(fake_checkpoint, questions, request_id="job-1", **GRID)
    assert [run.id for run in stack.client.list_runs()] == [first.id] == [again.id]
    with pytest.raises(vlmgauge.InputError, match="another spec"):
        stack.client.create_run(fake_checkpoint, questions, request_id="job-1", seed=1, **GRID)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_a_run_survives_export_deletion_and_import(stack, fake_checkpoint, tmp_path, suffix):
    awkward = {0: {"id": "=1+1 <b>é", "category": "'; DROP TABLE runs; --", "weight": 0.3}}
    run = stack.client.run(fake_checkpoint, write_dataset(tmp_path / "d", 4, awkward), **GRID)
    before, path = stack.client.predictions(run.id), tmp_path / f"run.{suffix}"
    stack.client.export_run(run.id, path)
    stack.client.delete_run(run.id)
    with pytest.raises(vlmgauge.NotFoundError):
        stack.client.get_run(run.id)
    assert list(stack.store.cells.stream(run.id)) == []

    imported = stack.client.import_run(path)
    assert stack.client.predictions(imported.id) == before
    assert imported.summary == run.summary
    assert stack.client.import_run(path).id == imported.id


def test_runs_are_listed_newest_first_across_pages(stack):
    def store(number):
        cell = vlmgauge.Cell(item=f"q{number}", answer=0, probs=(0.5, 0.5))
        return stack.client.import_run(vlmgauge.Predictions([cell])).id

    ids = [store(number) for number in range(5)][::-1]
    listed, token = stack.store.runs.page(2, "")
    while token:
        page, token = stack.store.runs.page(2, token)
        listed += page
    assert [run.id for run in listed] == [run.id for run in stack.client.list_runs()] == ids


@pytest.mark.parametrize(
    "cells",
    [
        [vlmgauge.Cell(item="q", answer=0, probs=(0.5, 0.5))] * 2,
        [vlmgauge.Cell(item="q", answer=2, probs=(0.5, 0.5))],
        [vlmgauge.Cell(item="q", answer=0, probs=(float("nan"), 0.5))],
    ],
    ids=["repeated", "answer out of range", "nan"],
)
def test_bad_cells_are_not_imported(stack, cells):
    with pytest.raises(vlmgauge.InputError):
        stack.client.import_run(vlmgauge.Predictions(cells))
    assert stack.client.list_runs() == []
