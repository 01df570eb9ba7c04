"""What a prune removes, and what it leaves."""

import hashlib

import pytest
import sqlalchemy as sa

from tests.housekeeping.aging import SMALL, age, image_files, run_ids
from tests.model.stand_ins import write_stand_in
from tests.persuasion.fakes import Bench, example, write_judge, write_persuadable
from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import GRID, picture, write_dataset
from vlmgauge import InputError, NotFoundError, SetupError, StorageError
from vlmgauge.core.settings import Settings, load_settings
from vlmgauge.v1.checkpoint_pb2 import CheckpointFile, CreateCheckpointRequest
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.checkpoints import UploadedCheckpoints
from vlmgauge_services.model.checkpoints.copies import local_copy

on_sqlite = pytest.mark.parametrize("database_url", [None])
EVERYTHING = {"older_than_days": 0, "unused_days": 0}


def usage(report, kind):
    (found,) = (one for one in report.usage if one.kind == kind)
    return found


def test_with_no_rule_only_what_nothing_uses_goes(stack, fake_checkpoint, tmp_path):
    client, folder = stack.client, tmp_path / "data"
    picture(99).save(tmp_path / "dusk.png")
    variants = {0: {"variants": [{"name": "dusk", "image": str(tmp_path / "dusk.png")}]}}
    run = client.run(fake_checkpoint, write_dataset(folder, 2, variants), **SMALL)
    needed = image_files(stack)
    unused = client.upload_dataset(write_dataset(folder, 5))
    assert (len(needed), client.prune().removed) == (3, {})
    age(stack)
    report = client.prune()
    assert report.removed == {"datasets": 1, "items": 5, "images": 3, "image files": 3}
    sizes = [(folder / f"{number}.png").stat().st_size for number in (2, 3, 4)]
    assert usage(report, "image files").removed_bytes == sum(sizes)
    assert (image_files(stack), run_ids(stack)) == (needed, {run.id})
    with pytest.raises(NotFoundError):
        client.get_dataset(unused.id)
    again = client.run(fake_checkpoint, client.get_dataset(run.spec.dataset), **SMALL)
    assert again.summary.cells.computed == 0


def test_a_dry_run_changes_nothing_and_has_the_real_figures(stack, fake_checkpoint, questions):
    client, home = stack.client, stack.settings["home"]
    base = client.run(fake_checkpoint, questions, **GRID)
    client.wait(client.create_gate(base.id, fake_checkpoint, questions, **GRID).id)
    client.upload_checkpoint(write_stand_in(questions.parent / "weights"))
    local_copy(Settings(home=home), "key", lambda folder: (folder / "w").write_text("12345"))
    # As processes that were killed leave them.
    for left in ("scratch/upload", "blobs/ab/tmp1234", "checkpoints/key.1234"):
        (home / left).mkdir(parents=True)
        (home / left / "partial").write_text("123")
    assert client.prune(**EVERYTHING).removed == {}
    age(stack)
    dry = client.prune(**EVERYTHING, dry_run=True)
    assert client.prune(**EVERYTHING, dry_run=True).usage == dry.usage
    assert client.prune(**EVERYTHING).usage == dry.usage
    assert dry.removed == {
        "series_runs": 2,
        **{"runs": 2, "cells": 60, "cache": usage(dry, "cache").count, "datasets": 1},
        **{"items": 6, "images": 6, "image files": 6, "uploaded checkpoints": 1},
        **{"checkpoint copies": 2, "scratch folders": 2},
    }
    assert usage(dry, "checkpoint copies").size_bytes == 8
    assert all(one.removed_bytes == one.size_bytes for one in dry.usage)
    assert {(one.count, one.size_bytes) for one in client.prune().usage} == {(0, 0)}


def test_runs_go_by_age_or_count_and_with_both_must_meet_both(stack, fake_checkpoint, questions):
    runs = []
    for _ in range(4):
        runs.append(stack.client.run(fake_checkpoint, questions, limit=1, **SMALL).id)
        age(stack, 10)

    def removed(**rules):
        return stack.client.prune(**rules, dry_run=True).removed.get("runs", 0)

    assert [removed(older_than_days=days) for days in (5, 25, 45)] == [4, 2, 0]
    assert [removed(keep_runs=count) for count in (0, 1, 9)] == [4, 3, 0]
    assert (removed(unused_days=0), removed(older_than_days=25, keep_runs=1)) == (0, 2)
    stack.client.prune(older_than_days=25, keep_runs=3)
    assert run_ids(stack) == set(runs[1:])


def test_baselines_and_what_they_need_stay(stack, fake_checkpoint, questions, tmp_path):
    client = stack.client

    def run(**options):
        return client.run(fake_checkpoint, questions, limit=2, **SMALL, **options).id

    forgotten, previous, shipped = (client.promote(run(), "shipped").id for _ in range(3))
    first, between, latest = (run(line="a") for _ in range(3))
    replaced, pinned, other_latest = (run(line="b") for _ in range(3))
    client.pin(pinned)
    old = write_checkpoint(tmp_path / "old", seed=1)
    gate = client.wait(
        client.create_gate(old, fake_checkpoint, questions, limit=2, line="c", **SMALL).id
    )
    age(stack)
    report = client.prune(**EVERYTHING)
    kept = {previous, shipped, first, latest, pinned, other_latest, gate.id, gate.baseline_run}
    assert run_ids(stack) == kept, (forgotten, between, replaced)
    assert report.notes == ("Old runs kept for a baseline, a line, a monitor or another run: 8.",)
    assert client.roll_back_baseline("shipped").run_id == previous
    client.write_report(gate.id, tmp_path / "report.html")
    assert len(image_files(stack)) == 2


def test_a_monitor_keeps_its_dataset_and_last_run(stack, questions, tmp_path):
    client = stack.client
    client.set_monitor("nightly", tmp_path / "not there yet", questions, interval_seconds=86_400)
    failed = eventually(lambda: client.list_monitors()["nightly"].last_run)
    eventually(lambda: client.get_run(failed).ended)
    age(stack)
    client.prune(**EVERYTHING, include_unfinished=True)
    assert run_ids(stack) == {failed}
    client.delete_run(failed)
    assert client.prune(**EVERYTHING).removed == {}
    client.delete_monitor("nightly")
    assert client.prune().removed["image files"] == 6


def test_unfinished_runs_go_only_when_asked_and_never_in_progress(
    stack, fake_checkpoint, questions
):
    client = stack.client
    stack.hold_model(after=3)
    cancelled, running = (
        client.create_run(fake_checkpoint, questions, seed=seed, **GRID).id for seed in (1, 2)
    )
    eventually(lambda: stack.backend.waiting)
    client.cancel_run(cancelled)
    age(stack)
    assert client.prune(**EVERYTHING).notes == ("Old runs kept since they can be resumed: 2.",)
    assert run_ids(stack) == {cancelled, running}
    client.prune(**EVERYTHING, include_unfinished=True)
    assert run_ids(stack) == {running}
    stack.release_model()
    assert client.wait(running).summary.cells.done == 30


def test_an_edit_stays_while_a_cell_or_the_cache_names_it(stack, tmp_path):
    client, _ = stack.client, Bench(stack.backend)
    judges = {"model": str(write_judge(tmp_path / "judge")), "consistency": "llm"}
    options = {"task": "persuasion", "judges": judges, "editor": {"kind": "dataset"}}
    model = write_persuadable(tmp_path / "model")
    run = client.run(model, [example(0)], **options)
    predictions = client.predictions(run.id)
    evidence = predictions.cells[0].evidence
    edits = {evidence.edited.image.blob, evidence.control.image.blob}

    client.delete_run(run.id)
    age(stack)
    assert client.prune().removed["datasets"] == 1
    assert image_files(stack) == edits
    imported = client.import_run(predictions)
    assert "cache" in client.prune(unused_days=0).removed
    assert image_files(stack) == edits
    client.delete_run(imported.id)
    client.prune()
    assert image_files(stack) == set()


@on_sqlite
def test_offers_that_stall_give_their_quota_back(stack, tmp_path):
    stack.restart("evaluator", checkpoint_storage_bytes=3000)
    client, uploads = stack.client, UploadedCheckpoints(Settings(home=stack.settings["home"]))

    def offer(data):
        sha256 = hashlib.sha256(data).hexdigest()
        file = CheckpointFile(path="model.safetensors", sha256=sha256, size=len(data))
        request = CreateCheckpointRequest(label="x", files=[file])
        client._transport.call("CreateCheckpoint", request, object)
        return sha256

    whole = client.upload_checkpoint(write_stand_in(tmp_path / "whole"))
    _silent, stalled, slow = (offer(letter * 700) for letter in (b"a", b"b", b"c"))
    uploads.append(stalled, 700, 0, b"b" * 100)
    with pytest.raises(StorageError, match="vlmgauge prune"):
        offer(b"d" * 1000)
    age(stack)
    uploads.append(slow, 700, 0, b"c" * 100)
    assert client.prune().removed == {"uploaded checkpoints": 2}
    offer(b"d" * 1000)
    assert uploads.append(slow, 700, 100, b"c" * 600) is None
    assert whole.partition("@")[2] in uploads.digests()


@on_sqlite
def test_uploads_stay_for_monitors_and_unfinished_runs(stack, questions, tmp_path):
    client, names = stack.client, []
    for number in range(3):
        folder = write_stand_in(tmp_path / f"step-{number}")
        (folder / "merges.txt").write_text(f"{number}")
        names.append(client.upload_checkpoint(folder))
    # The fake model cannot load an upload, so these runs fail, and could be resumed.
    failed = client.create_run(names[0], questions).id
    client.set_monitor("nightly", names[1], questions, interval_seconds=86_400)
    last = eventually(lambda: client.list_monitors()["nightly"].last_run)
    eventually(lambda: client.get_run(failed).ended and client.get_run(last).ended)
    client.delete_run(last)
    age(stack, 10)
    assert client.prune().removed == client.prune(unused_days=11).removed == {}
    assert client.prune(unused_days=9).removed == {"uploaded checkpoints": 1}
    kept = UploadedCheckpoints(Settings(home=stack.settings["home"])).digests()
    assert set(kept) == {name.partition("@")[2] for name in names[:2]}


def test_images_have_a_quota_that_a_prune_frees(stack, tmp_path):
    stack.client.upload_dataset(write_dataset(tmp_path / "data", 3))
    size = stack.store.images.measure()[1]
    # A store of an earlier format has images, and no total.
    with stack.store.database.writing() as connection:
        connection.execute(sa.text("DELETE FROM totals"))
    stack.restart("evaluator", image_storage_bytes=size + 100)
    stack.client.upload_dataset(write_dataset(tmp_path / "data", 3))
    picture(50).save(tmp_path / "new.png")
    new = write_dataset(tmp_path / "new", 1, {0: {"image": str(tmp_path / "new.png")}})
    with pytest.raises(StorageError, match=r"VLMGAUGE_IMAGE_STORAGE_BYTES.*`vlmgauge prune`"):
        stack.client.upload_dataset(new)
    assert len(image_files(stack)) == 3
    age(stack)
    stack.client.prune()
    assert stack.client.upload_dataset(new).item_count == 1


@on_sqlite
def test_the_images_of_another_database_are_left_alone(stack, questions, tmp_path):
    stack.client.upload_dataset(questions)
    age(stack)
    stack.restart("evaluator", database_url=f"sqlite:///{tmp_path}/other.db")
    assert stack.client.prune(**EVERYTHING).removed == {}
    assert len(image_files(stack)) == 6


def test_a_table_that_is_added_later_is_counted(stack, fake_checkpoint, questions):
    owner = sa.Column("run_id", sa.ForeignKey("runs.id", ondelete="CASCADE"))
    later = sa.Table("later", tables.metadata, owner, sa.Column("data", sa.LargeBinary))
    try:
        runs = [stack.client.run(fake_checkpoint, questions, limit=1, **SMALL).id for _ in range(2)]
        with stack.store.database.writing() as connection:
            later.create(connection)
            connection.execute(later.insert(), [{"run_id": r, "data": bytes(984)} for r in runs])
        age(stack)
        found = usage(stack.client.prune(keep_runs=1), "later")
    finally:
        tables.metadata.remove(later)
    assert (found.count, found.size_bytes, found.removed, found.removed_bytes) == (2, 2000, 1, 1000)


@on_sqlite
def test_the_schedule_takes_runs_only_if_a_setting_says_so(stack, fake_checkpoint, tmp_path):
    run = stack.client.run(fake_checkpoint, write_dataset(tmp_path / "data", 2), **SMALL)
    stack.client.upload_dataset(write_dataset(tmp_path / "data", 4))
    age(stack, 1000)
    stack.restart("evaluator", prune_interval_seconds=86_400)
    eventually(lambda: len(image_files(stack)) == 2)
    assert run_ids(stack) == {run.id}
    stack.restart("evaluator", prune_interval_seconds=0.05, prune_older_than_days=2000)
    age(stack, 1001)
    eventually(lambda: not image_files(stack))
    assert not run_ids(stack)


def test_a_rule_without_a_schedule_is_refused(monkeypatch):
    monkeypatch.setenv("VLMGAUGE_PRUNE_KEEP_RUNS", "0")
    with pytest.raises(SetupError, match=r"KEEP_RUNS.*set VLMGAUGE_PRUNE_INTERVAL_SECONDS"):
        load_settings()


@on_sqlite
def test_the_command_and_bad_rules(stack, command, fake_checkpoint, questions):
    stack.client.run(fake_checkpoint, questions, **GRID)
    age(stack)
    prune = ("prune", "--server", stack.addresses["evaluator"], "--keep-runs", 0)
    rows = [line.split() for line in command(*prune, "--dry-run").out.splitlines()]
    (cells,) = (row for row in rows if row[:1] == ["cells"])
    assert (cells[1], cells[4], rows[-1][-3:]) == ("30", "30", ["nothing", "was", "removed."])
    assert command(*prune, "--older-than-days", "nan").code == 2
    for options in ({"keep_runs": -1}, {"unused_days": -1}, {"keep_runs": 0, "dryrun": True}):
        with pytest.raises(InputError, match=list(options)[-1]):
            stack.client.prune(**options)
    report = command(*prune, "--json", "-").json
    assert {one["kind"]: one["removed"] for one in report["usage"]}["cells"] == 30


@pytest.mark.system
@on_sqlite
def test_the_command_on_the_local_home(stack, command, questions, monkeypatch):
    stack.client.upload_dataset(questions)
    age(stack)
    monkeypatch.setenv("VLMGAUGE_HOME", str(stack.settings["home"]))
    assert (command("prune").code, image_files(stack)) == (0, set())
