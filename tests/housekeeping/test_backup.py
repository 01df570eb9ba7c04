"""The commands of docs/housekeeping.md back up a store that is in use, and restore it whole."""

import fcntl
import shutil
from contextlib import closing

import pytest
import sqlalchemy as sa

from tests.docs.test_examples import PATH, blocks, shell
from tests.housekeeping.aging import SMALL, image_files
from tests.model.stand_ins import write_stand_in
from tests.stack.background import eventually
from tests.stack.in_process import InProcessStack
from tests.stack.samples import GRID
from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.housekeeping.prune import _Prune
from vlmgauge_services.model.checkpoints.sources import fetch

BACK_UP, RESTORE = blocks("housekeeping.md", "bash")


def run_script(script, folder, home, database_url):
    url = (database_url or "").replace("+psycopg", "")
    variables = {"VLMGAUGE_HOME": home, "VLMGAUGE_DATABASE_URL": url, "BACKUP": folder / "backup"}
    result = shell(script, folder, PATH=PATH, **variables)
    assert result.returncode == 0, result.stderr


def contents(stack, run_ids):
    client = stack.client
    dataset = client.get_run("shipped").spec.dataset
    images = [image for item in stack.store.datasets.items(dataset) for image in item.all_images]
    return {
        "runs": [(client.get_run(one), client.predictions(one).cells) for one in run_ids],
        "baselines": (client.list_baselines(), client.baseline_history("shipped")),
        "pins": stack.store.baselines.pins(),
        "monitors": {name: (it.spec, it.last_run) for name, it in client.list_monitors().items()},
        "images": (image_files(stack), [stack.store.images.read(image) for image in images]),
    }


@pytest.mark.system
def test_a_backup_comes_back_whole(stack, database_url, fake_checkpoint, questions, tmp_path):
    client, home = stack.client, stack.settings["home"]
    runs = [client.run(fake_checkpoint, questions, line="a", **SMALL).id for _ in range(2)]
    for run_id in runs:
        client.promote(client.pin(run_id).id, "shipped")
    client.set_monitor("nightly", fake_checkpoint, questions, interval_seconds=86_400, **SMALL)
    client.wait(eventually(lambda: client.list_monitors()["nightly"].last_run))
    upload = client.upload_checkpoint(write_stand_in(tmp_path / "weights"))
    stack.hold_model(after=5)
    unfinished = client.create_run(fake_checkpoint, questions, no_cache=True, **GRID)
    eventually(lambda: stack.backend.waiting)
    before = contents(stack, runs)

    run_script(BACK_UP, tmp_path, home, database_url)
    stack.release_model()
    client.wait(unfinished.id)
    whole = client.predictions(unfinished.id).cells
    stack.stop("evaluator")
    shutil.rmtree(home)
    if database_url:
        with sa.create_engine(database_url, poolclass=sa.NullPool).begin() as connection:
            connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    run_script(RESTORE, tmp_path, restored := tmp_path / "restored", database_url)

    with closing(InProcessStack(home=restored, database_url=database_url)) as again:
        assert contents(again, runs) == before
        assert fetch(Settings(home=restored), upload).digest == upload.partition("@")[2]
        # The process that held the run lives on here, so its lease would have to run out.
        again.client.cancel_run(unfinished.id)
        again.client.wait(again.client.resume_run(unfinished.id).id)
        assert again.client.predictions(unfinished.id).cells == whole
        assert again.client.promote(runs[0], "shipped").id == runs[0]


@pytest.mark.parametrize("database_url", [None])
def test_the_lock_that_a_backup_takes_is_the_one_that_a_prune_holds(stack, monkeypatch):
    run = _Prune.run
    with (stack.settings["home"] / "prune.lock").open("a") as lock:

        def run_if_locked(prune):
            with pytest.raises(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return run(prune)

        monkeypatch.setattr(_Prune, "run", run_if_locked)
        # Twice, since a lock file that is made anew each time would not be this one.
        assert stack.client.prune().removed == stack.client.prune().removed == {}
