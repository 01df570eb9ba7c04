"""The clock is set back by a day, so that every time in the store is a day ahead."""

import time

import pytest
import sqlalchemy as sa

from tests.monitoring.turns import DAILY, settled, take_turn
from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from vlmgauge import StateError
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.store import tables

DAY = 86_400


def set_clock_back(stack):
    with stack.store.database.writing() as connection:
        for table in tables.metadata.sorted_tables:
            times = [it for it in table.c if it.name.endswith("_at") or it.name in ("at", "clock")]
            if times:
                connection.execute(sa.update(table).values({it: it + DAY for it in times}))


def test_a_monitor_goes_on_and_its_new_run_is_the_latest(stack, scraper, tmp_path, questions):
    model = write_checkpoint(tmp_path / "latest", skill=8)
    first = take_turn(stack, model, questions)
    stack.restart("evaluator", embedded=True)
    stack.client.set_monitor("nightly", write_checkpoint(model, skill=-8), questions, **DAILY)
    set_clock_back(stack)
    stack.restart("evaluator")
    second = stack.client.get_run(settled(stack, after=first.id).last_run)
    assert second.finished_at < stack.client.get_run(first.id).finished_at
    series = SeriesIndex(stack.store).of(second)
    assert (series.baseline.id, series.latest.id) == (first.id, second.id)
    assert scraper(stack)("clean_accuracy_drift") == [-1]


def test_a_long_wait_grows_no_longer(stack, fake_checkpoint, questions):
    run = take_turn(stack, fake_checkpoint, questions, interval_seconds=7 * DAY)
    set_clock_back(stack)
    eventually(lambda: stack.store.monitors.page()[0].due_at < time.time() + 7.5 * DAY)
    monitor = stack.client.list_monitors()["nightly"]
    assert monitor.next_run_at.timestamp() == pytest.approx(time.time() + 7 * DAY, abs=200)
    assert monitor.succeeded_at.timestamp() == pytest.approx(time.time(), abs=200)
    assert monitor.last_run == run.id


@pytest.mark.parametrize("database_url", [None])
def test_a_time_that_comes_twice_is_two_turns(stack, fake_checkpoint, questions):
    last, moment = "", time.time()
    for _ in range(2):
        stack.restart("evaluator", embedded=True)
        stack.client.set_monitor("nightly", fake_checkpoint, questions, **DAILY)
        with stack.store.database.writing() as connection:
            connection.execute(sa.update(tables.monitors).values(next_run_at=moment))
        stack.restart("evaluator")
        last = settled(stack, after=last).last_run
    assert len(stack.client.list_runs()) == 2


@pytest.mark.parametrize("database_url", [None])
def test_a_promotion_is_ordered_across_the_change(stack, fake_checkpoint, questions):
    client, baselines = stack.client, stack.store.baselines
    shipped, before = (client.run(fake_checkpoint, questions, corruptions="none") for _ in "ab")
    client.promote(shipped.id, "main")
    set_clock_back(stack)
    after = client.run(fake_checkpoint, questions, corruptions="none")
    baselines.promote("main", after, unless_moved=True)
    with pytest.raises(StateError, match="after this run began"):
        baselines.promote("main", client.get_run(before.id), unless_moved=True)
