"""One run over several replicas, and several runs over one."""

from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from tests.stack.in_process import InProcessStack
from tests.stack.replicas import replicated
from tests.stack.samples import GRID, write_dataset
from vlmgauge import BusyError, StateError
from vlmgauge_services.model.backends.choice import _WithNotice


@pytest.fixture
def database_url():
    return None


@pytest.fixture
def replicas(stack, tmp_path):
    """Three stacks, the first of which has an evaluator that calls the services of all."""
    with ExitStack() as running:
        others = [running.enter_context(closing(InProcessStack(home=tmp_path / n))) for n in "ab"]
        stacks = [stack, *others]
        addresses = {
            f"{name}_address": "ipv4:" + ",".join(one.addresses[name] for one in stacks)
            for name in ("model", "corruption")
        }
        stack.restart("evaluator", **addresses)
        yield stacks


def cells_of(client, run):
    return set(client.predictions(run.id).cells)


def test_a_run_is_spread_and_outlives_a_replica(replicas, fake_checkpoint, questions):
    first, _, last = replicas
    whole = first.client.run(fake_checkpoint, questions, **GRID)
    assert all(6 <= len(one.backend.questions) <= 14 for one in replicas)

    last.hold_model()
    run = first.client.create_run(fake_checkpoint, questions, no_cache=True, **GRID)
    eventually(lambda: last.backend.waiting)
    last.stop("model")
    last.stop("corruption")
    run = first.client.wait(run.id)
    assert (run.state, run.summary) == ("succeeded", whole.summary)
    assert cells_of(first.client, run) == cells_of(first.client, whole)


def test_a_replica_with_another_back_end_ends_the_run(replicas, fake_checkpoint, questions):
    replicas[1].backend.name = "other"
    with pytest.raises(StateError, match="one of its replicas"):
        replicas[0].client.run(fake_checkpoint, questions, **GRID)


def test_replicas_may_word_a_fallback_differently(replicas, fake_checkpoint, questions):
    for number, replica in enumerate(replicas):

        async def fall_back(checkpoint, load=replica.backend.load, free=number):
            return _WithNotice(await load(checkpoint), f"Only {free} GiB are free.")

        replica.backend.load = fall_back
    run = replicas[0].client.run(fake_checkpoint, questions, **GRID)
    assert run.state == "succeeded"
    assert any("GiB are free" in warning for warning in run.summary.warnings)


def test_a_replica_with_other_weights_ends_the_run(replicas, fake_checkpoint, questions, tmp_path):
    backend, elsewhere = replicas[1].backend, write_checkpoint(tmp_path / "other", seed=1)
    resolve = backend.resolve

    async def resolve_elsewhere(checkpoint):
        found = await resolve(replace(checkpoint, name=str(elsewhere)))
        return replace(found, name=checkpoint.name)

    backend.resolve = resolve_elsewhere
    with pytest.raises(StateError, match="has changed"):
        replicas[0].client.run(fake_checkpoint, questions, **GRID)


def test_a_small_run_does_not_wait_for_a_large_one(stack, tmp_path):
    model, client = write_checkpoint(tmp_path / "slow", delay=0.005), stack.client
    data = client.upload_dataset(write_dataset(tmp_path / "data", count=200))
    large = client.create_run(model, data, **GRID)
    eventually(lambda: stack.backend.questions)
    client.run(model, data, corruptions="brightness", limit=12, no_cache=True)
    assert client.cancel_run(large.id).state == "cancelled"
    assert len(stack.backend.questions) < 600


def test_a_full_model_queue_only_slows_a_run(stack, tmp_path, questions):
    stack.restart("model", max_queued_calls=2)
    stack.restart("evaluator", peer_patience_seconds=0.01, cells_in_flight=8)
    run = stack.client.run(write_checkpoint(tmp_path / "slow", delay=0.01), questions, **GRID)
    assert run.summary.cells.computed == 30


def test_a_full_evaluator_refuses_until_a_run_ends(stack, fake_checkpoint, questions):
    stack.restart("evaluator", max_active_runs=1)
    client = stack.client
    stack.hold_model()
    first = client.create_run(fake_checkpoint, questions, request_id="once", **GRID)
    with pytest.raises(BusyError, match="VLMGAUGE_MAX_ACTIVE_RUNS"):
        client.create_run(fake_checkpoint, questions, **GRID)
    assert client.create_run(fake_checkpoint, questions, request_id="once", **GRID).id == first.id
    assert len(list(client.list_runs())) == 1
    stack.release_model()
    client.wait(first.id)
    assert client.run(fake_checkpoint, questions, **GRID).state == "succeeded"


@pytest.mark.system
def test_killing_a_replica_changes_no_result(tmp_path):
    model = write_checkpoint(tmp_path / "slow", delay=0.05)
    data = write_dataset(tmp_path / "data", count=24)
    with replicated(2, tmp_path / "home") as (client, models):
        run = client.create_run(model, data, **GRID)
        eventually(lambda: client.get_run(run.id).summary.cells.done >= 10)
        models[0].kill()
        assert not client.get_run(run.id).ended
        run, again = client.wait(run.id), client.run(model, data, no_cache=True, **GRID)
        assert (run.state, run.summary) == ("succeeded", again.summary)
        assert cells_of(client, run) == cells_of(client, again)
