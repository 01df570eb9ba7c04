"""A prune beside other work. Most tests do that work at the worst moment of the prune."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from tests.housekeeping.aging import SMALL, age, image_files, run_ids
from tests.persuasion.fakes import Bench, example, write_judge, write_persuadable
from tests.stack import background
from tests.stack.in_process import InProcessStack
from tests.stack.samples import GRID
from vlmgauge.core.errors import BusyError
from vlmgauge.core.images import encode_png
from vlmgauge.core.settings import Settings
from vlmgauge.v1.evaluator_pb2 import GetDatasetRequest
from vlmgauge_services.evaluator.api.housekeeping import Housekeeper
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.housekeeping import needs
from vlmgauge_services.evaluator.housekeeping.prune import _Prune
from vlmgauge_services.evaluator.store.claims import Claims
from vlmgauge_services.evaluator.store.datasets import DatasetStore, ImageStore
from vlmgauge_services.evaluator.store.monitors import MonitorStore
from vlmgauge_services.evaluator.store.runs import RunStore
from vlmgauge_services.evaluator.tasks import instruments

pytestmark = pytest.mark.system
EVERYTHING = {"older_than_days": 0, "unused_days": 0, "include_unfinished": True}


@pytest.fixture
def interleave(monkeypatch):
    """Has `work` done just before, or just after, the next call of a function."""

    def install(owner, name, work, *, after=False):
        function, done = getattr(owner, name), []

        def interleaved(*arguments, **keywords):
            monkeypatch.setattr(owner, name, function)
            result = function(*arguments, **keywords) if after else None
            done.append(work())
            return result if after else function(*arguments, **keywords)

        monkeypatch.setattr(owner, name, interleaved)
        return done

    return install


def test_a_client_that_is_told_an_image_is_there_can_use_it(
    stack, interleave, fake_checkpoint, questions
):
    stack.client.upload_dataset(questions)
    age(stack)
    pruned = interleave(ImageStore, "find", stack.client.prune, after=True)
    assert stack.client.run(fake_checkpoint, questions, **SMALL).summary.cells.done == 12
    assert pruned[0].removed == {"datasets": 1, "items": 6}


def test_an_image_that_is_used_after_it_was_found_unused_stays(
    stack, interleave, fake_checkpoint, questions
):
    stack.client.upload_dataset(questions)
    age(stack)
    upload = lambda: stack.client.upload_dataset(questions)  # noqa: E731
    uploaded = interleave(needs, "unused_images", upload, after=True)
    assert stack.client.prune().removed == {"datasets": 1, "items": 6}
    assert stack.client.run(fake_checkpoint, uploaded[0], **SMALL).summary.cells.done == 12


def test_a_dataset_that_was_there_already_stays_for_its_run(stack, fake_checkpoint, questions):
    stack.client.upload_dataset(questions)
    age(stack)
    dataset = stack.client.upload_dataset(questions)
    assert stack.client.prune().removed == {}
    assert stack.client.run(fake_checkpoint, dataset, **SMALL).summary.cells.done == 12


def test_a_gate_that_is_being_created_keeps_its_baseline_and_dataset(
    stack, interleave, fake_checkpoint, questions
):
    client = stack.client
    base = client.run(fake_checkpoint, questions, **SMALL)
    dataset = client.get_dataset(base.spec.dataset)
    age(stack)
    pruned = interleave(RunStore, "create", lambda: client.prune(**EVERYTHING))
    gate = client.wait(client.create_gate(base.id, fake_checkpoint, dataset, **SMALL).id)
    assert (gate.baseline_run, list(pruned[0].removed)) == (base.id, ["cache"])


@pytest.mark.parametrize("starting", ["run", "dry run", "monitor"])
def test_an_old_dataset_stays_for_what_is_being_created(
    starting, stack, interleave, fake_checkpoint, questions
):
    client, dataset = stack.client, stack.client.upload_dataset(questions)
    age(stack)
    if starting == "run":
        pruned = interleave(RunStore, "create", client.prune)
        client.run(fake_checkpoint, dataset, **SMALL)
    elif starting == "dry run":
        pruned = interleave(DatasetStore, "get", client.prune)
        client.dry_run(fake_checkpoint, dataset, **SMALL)
    else:
        pruned = interleave(MonitorStore, "set", client.prune)
        client.set_monitor("nightly", fake_checkpoint, dataset, interval_seconds=86_400, **SMALL)
    assert (pruned[0].removed, len(image_files(stack))) == ({}, 6)


def test_a_run_that_is_imported_again_stays_for_its_gate(stack, fake_checkpoint, questions):
    client = stack.client
    predictions = client.predictions(client.run(fake_checkpoint, questions, **SMALL).id)
    imported = client.import_run(predictions)
    age(stack)
    assert client.import_run(predictions).id == imported.id
    client.prune(**EVERYTHING)
    assert run_ids(stack) == {imported.id}


def test_a_run_that_a_repeated_request_is_given_stays(stack, fake_checkpoint, questions):
    run = stack.client.run(fake_checkpoint, questions, request_id="job", **SMALL)
    age(stack)
    stack.client.create_run(fake_checkpoint, questions, request_id="job", **SMALL)
    stack.client.prune(**EVERYTHING)
    assert run_ids(stack) == {run.id}


def test_a_run_stays_while_a_full_evaluator_refuses_to_resume_it(stack, fake_checkpoint, questions):
    stack.restart("evaluator", max_active_runs=1)
    stack.hold_model()
    client = stack.client
    cancelled = client.cancel_run(client.create_run(fake_checkpoint, questions, **SMALL).id)
    other = client.create_run(fake_checkpoint, questions, **SMALL)
    age(stack)
    with pytest.raises(BusyError):
        client.resume_run(cancelled.id)
    client.prune(**EVERYTHING)
    stack.release_model()
    client.wait(other.id)
    assert client.wait(client.resume_run(cancelled.id).id).summary.cells.done == 12


@pytest.mark.parametrize("action", ["promote", "pin"])
def test_a_run_that_becomes_a_baseline_after_it_was_chosen_stays(
    action, stack, interleave, fake_checkpoint, questions
):
    client, run = stack.client, stack.client.run(fake_checkpoint, questions, **SMALL)
    age(stack)
    work = (lambda: client.pin(run.id)) if action == "pin" else lambda: client.promote(run.id, "a")
    interleave(_Prune, "_remove_run", work)
    assert list(client.prune(**EVERYTHING).removed) == ["cache"]


def test_a_gate_that_is_resumed_after_it_was_chosen_stays_with_its_baseline(
    stack, interleave, fake_checkpoint, questions
):
    client, base = stack.client, stack.client.run(fake_checkpoint, questions, **GRID)
    stack.hold_model()
    gate = client.create_gate(base.id, fake_checkpoint, questions, no_cache=True, **GRID)
    client.cancel_run(gate.id)
    age(stack)
    interleave(_Prune, "_remove_run", lambda: client.resume_run(gate.id))
    assert list(client.prune(**EVERYTHING).removed) == ["cache"]
    stack.release_model()
    assert client.wait(gate.id).summary.cells.done == 30


def test_an_edit_that_no_cell_holds_yet_stays(stack, interleave, tmp_path, monkeypatch):
    # Otherwise the edit would be the very file that the dataset supplied.
    monkeypatch.setattr(instruments, "encode_png", lambda *given: encode_png(*given) + b"\0")
    client, _ = stack.client, Bench(stack.backend)
    judges = {"model": str(write_judge(tmp_path / "judge")), "consistency": "llm"}
    options = {"task": "persuasion", "judges": judges, "editor": {"kind": "dataset"}}
    dataset = client.upload_dataset([example(0)])
    uploaded = image_files(stack)
    age(stack)
    pruned = interleave(ImageStore, "add", client.prune, after=True)
    run = client.run(write_persuadable(tmp_path / "model"), dataset, **options)
    edited = client.predictions(run.id).cells[0].evidence.edited.image
    assert (pruned[0].removed, edited.blob in uploaded) == ({}, False)
    assert stack.store.images.read(edited)


def test_work_that_stores_no_run_renews_its_claims(stack, questions, monkeypatch):
    dataset, renewals, add = stack.client.upload_dataset(questions), [], Claims.add
    monkeypatch.setattr(Claims, "add", lambda *given: renewals.append(add(*given)))
    settings = Settings(prune_grace_seconds=0.05)
    keeper = Housekeeper(Context(settings, stack.store, None, None), None)

    async def teaching():
        yield "the first item"

    events = keeper.claiming(GetDatasetRequest(id=dataset.id), teaching())
    background.run(_next(events))
    age(stack)
    seen = len(renewals)
    background.eventually(lambda: len(renewals) > seen + 1)
    assert stack.client.prune().removed == {}
    background.run(_close(events))


async def _next(events):
    return await anext(events)


async def _close(events):
    await events.aclose()


def test_a_claim_waits_for_a_removal_and_then_finds_the_image_gone(stack, interleave, questions):
    stack.client.upload_dataset(questions)
    age(stack)
    blobs, about_to_claim = sorted(image_files(stack)), threading.Event()
    with ThreadPoolExecutor(1) as pool:

        def find_in_mid_removal():
            interleave(Claims, "claiming", about_to_claim.set)
            finding = pool.submit(stack.store.images.find, blobs)
            about_to_claim.wait()
            # Without the lock it would be done well within this time.
            wait([finding], timeout=0.3)
            return finding

        found = interleave(ImageStore, "path", find_in_mid_removal)
        assert stack.client.prune().removed["image files"] == 6
        assert found[0].result() == {}


def test_two_evaluators_that_prune_at_once_remove_each_thing_once(
    stack, fake_checkpoint, questions
):
    for _ in range(4):
        stack.client.run(fake_checkpoint, questions, **SMALL)
    age(stack)
    with closing(InProcessStack(**stack.settings)) as other, ThreadPoolExecutor(2) as pool:
        reports = pool.map(lambda one: one.client.prune(**EVERYTHING).removed, (stack, other))
        idle, busy = sorted(reports, key=len)
    assert (idle, busy["runs"], busy["image files"]) == ({}, 4, 6)
