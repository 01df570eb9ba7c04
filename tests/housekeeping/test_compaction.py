"""The SQLite file and its log shrink, those of a released store too."""

import sqlite3
from contextlib import closing

import pytest

from tests.evaluator.test_stored_formats import STORED
from tests.housekeeping.aging import SMALL, age
from tests.stack.background import eventually
from tests.stack.in_process import InProcessStack
from vlmgauge_services.evaluator.store import compaction


@pytest.fixture(params=["new", "released"])
def filled(request, tmp_path):
    """A stack whose store has 20 MB of old cached results."""
    (home := tmp_path / "home").mkdir()
    if request.param == "released":
        with closing(sqlite3.connect(home / "store.db")) as database:
            database.executescript((STORED / "store.sql").read_text())
    with closing(InProcessStack(home=home)) as stack:
        stack.store.cache.add({f"key {number}": "x" * 20_000 for number in range(1000)})
        age(stack)
        yield stack


def on_disk(stack):
    return sum(path.stat().st_size for path in stack.settings["home"].glob("store.db*"))


def test_the_file_and_its_log_shrink(filled):
    runs = filled.client.list_runs()
    report = filled.client.prune(unused_days=0)
    assert report.database_bytes_before > 20e6
    assert report.database_bytes_after <= on_disk(filled) < 0.5e6
    assert (report.notes, filled.client.list_runs()) == ((), runs)


def test_only_a_rewrite_waits_for_runs_in_progress_and_it_is_needed_once(
    filled, request, fake_checkpoint, questions, monkeypatch
):
    monkeypatch.setattr(compaction, "_REWRITTEN_BYTES_PER_LEASE_SECOND", 1)
    client = filled.client

    def prune_beside_a_run():
        filled.hold_model()
        run = client.create_run(fake_checkpoint, questions, no_cache=True, **SMALL)
        eventually(lambda: filled.backend.waiting)
        report = client.prune(unused_days=0)
        filled.release_model()
        assert client.wait(run.id).summary.cells.done == 12
        return report

    if "released" in request.node.name:
        report = prune_beside_a_run()
        assert (report.database_bytes_after > 20e6, len(report.notes)) == (True, 1)
        assert "Prune again when there are none" in report.notes[0]
        assert client.prune().database_bytes_after < 0.5e6
        filled.store.cache.add({"large": "x" * 5_000_000})
        age(filled)
    report = prune_beside_a_run()
    assert (report.database_bytes_after < 0.5e6, report.notes) == (True, ())


@pytest.mark.parametrize("filled", ["new"], indirect=True)
def test_a_long_reader_delays_the_shrinking_and_the_report_says_so(filled, monkeypatch):
    monkeypatch.setattr(compaction, "_LOG_TRIES", 1)
    with closing(sqlite3.connect(filled.settings["home"] / "store.db")) as backup:
        backup.executescript("BEGIN; SELECT count(*) FROM cache")
        assert "log is in use" in filled.client.prune(unused_days=0).notes[0]
    assert filled.client.prune().database_bytes_after < 0.5e6
