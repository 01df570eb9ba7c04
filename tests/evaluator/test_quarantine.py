"""Work that kills a process, with the deaths acted out. test_poison.py has real ones."""

import asyncio
import time
from contextlib import contextmanager

import grpc
import pytest
import sqlalchemy as sa
from tenacity import wait_fixed

from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import GRID, picture, write_dataset
from vlmgauge_services.evaluator.peers import channel
from vlmgauge_services.evaluator.runs.progress import RunProgress
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.runs import RunStore
from vlmgauge_services.evaluator.sweep.images import VisitImages
from vlmgauge_services.evaluator.tasks.respondent import CellRespondent

SMALL = {"corruptions": "contrast", "severities": [1]}
on_sqlite = pytest.mark.parametrize("database_url", [None])


class Killer:
    """Stops the evaluator at a chosen call, leaving the store as a killed process leaves it."""

    def __init__(self, stack, monkeypatch):
        self.deaths, self.armed = 0, True
        self._stack, self._monkeypatch, self._struck = stack, monkeypatch, False

    def at(self, owner, name, when=lambda _: True):
        original = getattr(owner, name)

        async def deadly(subject, *arguments):
            if self.armed and when(subject):
                self._struck = True
                await asyncio.Future()
            return await original(subject, *arguments)

        self._monkeypatch.setattr(owner, name, deadly)

    def to_the_end(self, run, *, cleanly=False):
        def next_event():
            return self._struck or self._stack.client.get_run(run.id).ended

        while eventually(next_event) and self._struck:
            self.deaths += 1
            assert self.deaths < 20
            with self._keeping_leases(cleanly):
                self._stack.stop("evaluator")
            self._struck = False
            self._stack.client.close()
            self._stack.start("evaluator")
            self._stack.client = type(self._stack.client)(self._stack.addresses["evaluator"])
        return self._stack.client.get_run(run.id)

    @contextmanager
    def _keeping_leases(self, cleanly):
        def expire(runs, lease):
            with runs._database.writing() as connection:
                lease.update_run(connection, lease_expires_at=time.time() - 1)

        with self._monkeypatch.context() as patch:
            if not cleanly:
                patch.setattr(RunStore, "release", expire)
            yield


@pytest.fixture
def killer(stack, monkeypatch):
    return Killer(stack, monkeypatch)


def errors(stack, run_id):
    return [(one.item, one.error) for one in stack.client.predictions(run_id).cells if one.error]


def is_poison(respondent):
    return respondent.item.question == "deadly?"


def test_an_item_that_kills_the_evaluator_fails_alone(stack, killer, fake_checkpoint, tmp_path):
    # It shares its image with another item.
    dataset = write_dataset(tmp_path / "bad", 4, {2: {"question": "deadly?", "image": "1.png"}})
    killer.at(CellRespondent, "examined", is_poison)
    other = stack.client.create_run(fake_checkpoint, write_dataset(tmp_path / "good"), **GRID)
    run = killer.to_the_end(stack.client.create_run(fake_checkpoint, dataset, **SMALL))

    assert (killer.deaths, run.state, run.summary.cells.done) == (5, "incomplete", 8)
    (item, cause), second = errors(stack, run.id)
    assert (item, second) == ("q2", (item, cause))
    assert "evaluator died 3 times in a row while the run was working on item 'q2'" in cause
    assert stack.client.wait(other.id).state == "succeeded"

    killer.armed = False
    assert stack.client.wait(stack.client.resume_run(run.id).id).state == "succeeded"


@on_sqlite
def test_both_sides_of_a_gate_lose_only_that_item(stack, killer, fake_checkpoint, tmp_path):
    dataset = write_dataset(tmp_path / "bad", 3, {2: {"question": "deadly?"}})
    killer.at(CellRespondent, "examined", is_poison)
    other = write_checkpoint(tmp_path / "other", seed=1)
    gate = killer.to_the_end(stack.client.create_gate(other, fake_checkpoint, dataset, **SMALL))
    assert (killer.deaths, gate.state) == (5, "incomplete")
    for side in (gate.id, gate.baseline_run):
        assert [item for item, _ in errors(stack, side)] == ["q2"] * 2


@on_sqlite
def test_an_item_that_kills_the_check_of_the_reading(stack, killer, fake_checkpoint, tmp_path):
    dataset = write_dataset(tmp_path / "bad", 3, {1: {"image": ["0.png", "1.png"]}})
    killer.at(VisitImages, "shown", lambda images: len(images.refs) == 2)
    run = killer.to_the_end(stack.client.create_run(fake_checkpoint, dataset, **SMALL))
    assert (killer.deaths, run.state) == (5, "incomplete")
    assert [item for item, _ in errors(stack, run.id)] == ["q1"] * 2


@on_sqlite
def test_deaths_that_are_no_item_s_end_the_run(stack, killer, fake_checkpoint, questions):
    killer.at(RunProgress, "summarize")
    run = killer.to_the_end(stack.client.create_run(fake_checkpoint, questions, **SMALL))
    assert (killer.deaths, run.state, errors(stack, run.id)) == (5, "failed", [])
    assert "died 3 times in a row while the run was working out its figures" in run.failure.message


@on_sqlite
@pytest.mark.system
def test_deaths_with_progress_between_cost_nothing(stack, killer, fake_checkpoint, tmp_path):
    dataset, met = write_dataset(tmp_path / "data", 1), {}

    def is_new(respondent):
        """Each death is at the first cell that no earlier evaluator was killed at."""
        return met.setdefault(respondent.empty_cell.corruption, killer.deaths) == killer.deaths

    stack.restart("evaluator", cells_in_flight=1)
    killer.at(CellRespondent, "examined", is_new)
    grid = {
        "corruptions": "contrast,pixelate,brightness,saturate,gaussian_noise",
        "severities": [1],
    }
    # One visit to a window, so that no cell is begun before its turn.
    killer._monkeypatch.setattr("vlmgauge_services.evaluator.sweep.sweep.LOOKUPS_AT_ONCE", 1)
    run = killer.to_the_end(stack.client.create_run(fake_checkpoint, dataset, **grid))
    assert (killer.deaths, run.state) == (5, "succeeded")


@on_sqlite
def test_clean_stops_blame_nothing_and_store_nothing(stack, killer, fake_checkpoint, questions):
    killer.at(CellRespondent, "examined", lambda _: killer.deaths < 6)
    run = stack.client.create_run(fake_checkpoint, questions, **SMALL)
    assert killer.to_the_end(run, cleanly=True).state == "succeeded"
    with stack.store.database.reading() as connection:
        assert connection.execute(sa.select(tables.metadata.tables["deaths"])).all() == []


@pytest.fixture
def breaking(stack, monkeypatch):
    """Makes chosen calls to a service break as they do when it dies, and lists those calls."""
    monkeypatch.setattr(channel, "wait_random_exponential", lambda **_: wait_fixed(0.001))

    def install(service, rpc, when):
        stub, broken = getattr(stack.rpcs["evaluator"].servicer._context, service)._stub, []
        original = getattr(stub, rpc)

        def call(request, **options):
            if when(request):
                broken.append(request)
                nothing = grpc.aio.Metadata()
                raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, nothing, nothing, "Gone")
            return original(request, **options)

        monkeypatch.setattr(stub, rpc, call)
        return broken

    return install


def ended(stack, *arguments, **options):
    *_, run = stack.client.watch(stack.client.create_run(*arguments, **options).id)
    return run


@on_sqlite
@pytest.mark.parametrize(("image", "deaths"), [("4.png", 5), ("0.png", 10)])
def test_an_item_that_kills_the_model_service_is_tried_a_few_times(
    stack, breaking, fake_checkpoint, tmp_path, image, deaths
):
    stack.restart("evaluator", cells_in_flight=1)
    dataset = write_dataset(tmp_path / "bad", 5, {4: {"question": "deadly?", "image": image}})
    broken = breaking("model", "Score", lambda request: "deadly?" in str(request.questions))
    grid = {"corruptions": "contrast,pixelate,brightness", "severities": [1]}
    # With one condition to a visit, each of the calls that break would be a death of its own.
    stack.rpcs["evaluator"].servicer._context.memory.limit = 38_400
    run = ended(stack, fake_checkpoint, dataset, **grid)
    failed = errors(stack, run.id)
    assert (len(broken), run.summary.cells.computed) == (deaths, 16)
    assert [item for item, _ in failed] == ["q4"] * 4
    assert all("The model service crashed or timed out" in cause for _, cause in failed)


@on_sqlite
def test_an_image_that_kills_the_corruption_service(stack, breaking, fake_checkpoint, tmp_path):
    stack.restart("evaluator", cells_in_flight=1)
    dataset = write_dataset(tmp_path / "bad", 3, {1: {"image": "odd.png"}})
    picture(7, (33, 32)).save(dataset.with_name("odd.png"))
    broken = breaking("corruption", "Corrupt", lambda request: request.image.width == 33)
    run = ended(stack, fake_checkpoint, dataset, **GRID)
    failed = errors(stack, run.id)
    assert (len(broken), run.state, run.summary.cells.computed) == (5, "incomplete", 11)
    assert [item for item, _ in failed] == ["q1"] * 4
    assert "The corruption service crashed" in failed[0][1]


@on_sqlite
@pytest.mark.parametrize("rpc", ["LoadModel", "FindAnswerPrefix", "Answer"])
def test_a_checkpoint_that_kills_the_model_service_ends_the_run(
    stack, breaking, fake_checkpoint, questions, rpc
):
    broken = breaking("model", rpc, lambda _: True)
    run = ended(stack, fake_checkpoint, questions, **SMALL)
    assert (len(broken), run.state, run.summary.cells.done) == (5, "failed", 0)
    assert "The model service crashed" in run.failure.message
