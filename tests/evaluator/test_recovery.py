"""Restarts, outages and a store that cannot be written, on SQLite and on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import vlmgauge
from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from tests.stack.in_process import InProcessStack
from tests.stack.samples import GRID
from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.store import Store, tables
from vlmgauge_services.evaluator.store.cells import Result
from vlmgauge_services.evaluator.store.leases import LeaseLostError
from vlmgauge_services.evaluator.store.runs import new_run


def start_and_hold(stack, *arguments, **options):
    stack.hold_model(after=10)
    run = stack.client.create_run(*arguments, no_cache=True, **GRID, **options)
    stack.wait_until_held(run.id)
    return run


def test_an_embedded_stack_resumes_only_the_repeated_command(stack, fake_checkpoint, questions):
    stack.restart("evaluator", stack_id="first command")
    run = start_and_hold(stack, fake_checkpoint, questions)
    stack.restart("evaluator", stack_id="second command")
    stack.release_model()

    other = stack.client.run(fake_checkpoint, questions, resume=True, seed=1, **GRID)
    assert other.id != run.id
    assert stack.client.get_run(run.id).state == "interrupted"

    repeated = stack.client.run(fake_checkpoint, questions, resume=True, no_cache=True, **GRID)
    assert repeated.id == run.id
    assert repeated.summary.cells.done == 30 > repeated.summary.cells.computed


def test_a_repeated_request_id_resumes_but_not_on_other_weights(stack, fake_checkpoint, questions):
    stack.restart("evaluator", stack_id="first command")
    run = start_and_hold(stack, fake_checkpoint, questions, request_id="job")
    stack.restart("evaluator", stack_id="second command")
    stack.release_model()
    interrupted = stack.client.predictions(run.id)
    assert interrupted.counts.done == len(interrupted.cells)

    options = {"request_id": "job", "resume": True, "no_cache": True, **GRID}
    assert stack.client.run(fake_checkpoint, questions, **options).id == run.id
    write_checkpoint(fake_checkpoint, seed=1)
    with pytest.raises(vlmgauge.InputError, match="has been overwritten"):
        stack.client.run(fake_checkpoint, questions, **options)


def test_interrupted_runs_go_on_in_order_and_before_any_new_one(stack, fake_checkpoint, questions):
    stack.hold_model()
    create = partial(stack.client.create_run, fake_checkpoint, questions, no_cache=True, **GRID)
    older, newer = create(), create()
    stack.restart("evaluator", max_active_runs=1)
    eventually(lambda: stack.store.runs.get(older.id).lease_holder)
    assert stack.store.runs.get(newer.id).abandoned

    stack.client.cancel_run(older.id)
    with pytest.raises(vlmgauge.BusyError):
        stack.client.create_run(fake_checkpoint, questions, **GRID)
    stack.release_model()
    stack.client.wait(newer.id)
    assert stack.client.run(fake_checkpoint, questions, **GRID).state == "succeeded"


def test_cancels_that_race_all_succeed(stack, fake_checkpoint, questions):
    run = start_and_hold(stack, fake_checkpoint, questions)
    with ThreadPoolExecutor(4) as threads:
        states = [one.state for one in threads.map(stack.client.cancel_run, [run.id] * 4)]
    assert states == ["cancelled"] * 4


def test_a_run_never_mixes_two_sets_of_weights(stack, fake_checkpoint, questions):
    run = start_and_hold(stack, fake_checkpoint, questions)
    write_checkpoint(fake_checkpoint, seed=1)
    stack.restart("evaluator", stack_id="second command")
    stack.restart("model")
    stack.release_model()

    repeated = stack.client.run(fake_checkpoint, questions, resume=True, no_cache=True, **GRID)
    assert repeated.id != run.id
    assert repeated.summary.cells.computed == 30
    with pytest.raises(vlmgauge.StateError, match="has changed"):
        stack.client.wait(stack.client.resume_run(run.id).id)


@pytest.mark.parametrize("restarted", ["model", "evaluator", None])
def test_a_run_never_mixes_two_back_ends(stack, fake_checkpoint, questions, restarted):
    stack.restart("evaluator", cells_in_flight=6)
    run = start_and_hold(stack, fake_checkpoint, questions)
    stack.backend.name = "another"
    if restarted:
        stack.restart(restarted)
    stack.release_model()
    with pytest.raises(vlmgauge.StateError, match="Start a new run"):
        stack.client.wait(run.id)


def test_a_peer_that_stays_down_ends_the_run_by_name(stack, fake_checkpoint, questions):
    stack.restart("evaluator", peer_patience_seconds=0.3)
    stack.stop("corruption")
    address = stack.addresses["corruption"]
    with pytest.raises(vlmgauge.UnavailableError, match=f"the corruption service at {address}"):
        stack.client.run(fake_checkpoint, questions, **GRID)


def test_a_second_evaluator_can_watch_and_cancel(stack, fake_checkpoint, questions):
    run = start_and_hold(stack, fake_checkpoint, questions)
    second = InProcessStack(**stack.settings)
    try:
        eventually(lambda: second.client.get_run(run.id).summary.cells.done)
        assert second.client.cancel_run(run.id).state == "cancelled"
        assert second.backend.questions == []
    finally:
        second.close()
    eventually(lambda: stack.client.get_run(run.id).state == "cancelled")
    eventually(lambda: stack.backend.waiting == 0)


@pytest.fixture
def store(tmp_path, database_url):
    opened = Store(Settings(home=tmp_path, database_url=database_url, lease_seconds=0.01))
    yield opened
    opened.close()


def test_a_replaced_holder_can_store_nothing(store):
    run = new_run(state="running")
    stalled = store.runs.create(run)
    (abandoned,) = eventually(store.runs.abandoned_here)
    successor = store.runs.take(abandoned)
    assert store.runs.take(abandoned) is None

    result = Result(vlmgauge.Cell(item="q", answer=0, probs=(0.5, 0.5)), {"key": 1}, cached=False)
    with pytest.raises(LeaseLostError):
        store.cells.add(stalled, [result])
    store.cells.add(successor, [result])
    assert list(store.cells.stream(run.id)) == [result.cell]


def test_the_migrations_build_the_schema(store):
    with store.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_a_newer_store_is_refused(store, tmp_path, database_url):
    with store.database.writing() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '99'"))
    with pytest.raises(vlmgauge.SetupError, match=r"has format 99.*Upgrade vlmgauge"):
        Store(Settings(home=tmp_path, database_url=database_url))


def test_a_password_stays_out_of_errors(tmp_path):
    url = f"postgresql://someone:hunter2@/db?host={tmp_path}&password=hunter2"
    with pytest.raises(vlmgauge.StorageError) as caught:
        Store(Settings(home=tmp_path, database_url=url))
    assert "hunter2" not in str(caught.value)
