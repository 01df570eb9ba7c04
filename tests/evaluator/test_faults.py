"""Real processes that are killed, and a disk that fills, on SQLite and on PostgreSQL."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest
import sqlalchemy as sa

import vlmgauge
from tests.stack.background import eventually
from tests.stack.fake_model import write_checkpoint
from tests.stack.processes import ProcessStack
from tests.stack.samples import write_dataset

GRID = {"corruptions": "gaussian_noise,fog,impulse_noise,contrast,pixelate", "no_cache": True}
KILLS = 20


def cells_done(client, run):
    with suppress(vlmgauge.UnavailableError):
        return client.get_run(run.id).summary.cells.done
    return 0


@pytest.mark.system
def test_twenty_kills_change_nothing(tmp_path, database_url):
    dataset = write_dataset(tmp_path / "data", 50)
    # The delay keeps the run going through all the kills. It changes no probability.
    quick, slow = (write_checkpoint(tmp_path / f"{delay}", delay=delay) for delay in (0, 0.012))
    with (
        ProcessStack(
            home=tmp_path / "home", database_url=database_url, cells_in_flight=12
        ) as stack,
        # Over HTTP there is no pause before reconnecting, in which the run could get far ahead.
        vlmgauge.Client(stack.http) as client,
        vlmgauge.Client(stack.grpc) as watcher,
        ThreadPoolExecutor() as threads,
    ):
        calm = client.run(quick, dataset, **GRID)
        run = client.create_run(slow, dataset, **GRID)
        watching = watcher.watch(run.id)
        next(watching)
        watched = threads.submit(list, watching)

        done = 0
        for name in itertools.islice(itertools.cycle(stack.addresses), KILLS):
            victim = stack.process(name)
            done = eventually(
                lambda done=done: (now := cells_done(client, run)) > done + 12 and now
            )
            assert done < calm.summary.cells.planned, "The run ended before the last kill."
            victim.kill()
            eventually(lambda victim=victim: not victim.is_running())

        troubled = watched.result(120)[-1]
        assert troubled.state == "succeeded"
        assert troubled.summary == calm.summary
        stack.process("evaluator")
        eventually(lambda: cells_done(client, run))
        assert client.predictions(run.id).cells == client.predictions(calm.id).cells


@contextmanager
def full_disk(stack, database_url):
    """Makes the store's writes fail as they do on a full disk, with no need to be root."""
    if database_url is None:
        evaluator = stack.process("evaluator")
        limits = evaluator.rlimit(psutil.RLIMIT_FSIZE)
        evaluator.rlimit(psutil.RLIMIT_FSIZE, (1, limits[1]))
        yield
        evaluator.rlimit(psutil.RLIMIT_FSIZE, limits)
        return
    engine = sa.create_engine(database_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(
            "CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            "RAISE 'No space left on the disk' USING ERRCODE = 'disk_full'; END $$; "
            "CREATE TRIGGER no_space BEFORE UPDATE ON runs EXECUTE FUNCTION no_space()"
        )
        yield
        connection.exec_driver_sql("DROP FUNCTION no_space CASCADE")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can limit another process's files")
@pytest.mark.system
def test_a_full_disk_ends_the_run_and_it_resumes(tmp_path, database_url):
    dataset = write_dataset(tmp_path / "data", 8)
    checkpoint = write_checkpoint(tmp_path / "model", delay=0.025)
    with (
        ProcessStack(home=tmp_path / "home", database_url=database_url) as stack,
        vlmgauge.Client(stack.grpc) as client,
    ):
        stack.process("evaluator")
        run = client.create_run(checkpoint, dataset, **GRID)
        eventually(lambda: cells_done(client, run))
        with (
            full_disk(stack, database_url),
            pytest.raises(vlmgauge.StorageError, match=r"Cannot write to the store.*disk"),
        ):
            client.wait(run.id)

        resumed = client.run(checkpoint, dataset, resume=True, **GRID)
        assert resumed.id == run.id
        assert resumed.summary.cells.cached > 0
        calm = client.run(write_checkpoint(tmp_path / "quick"), dataset, **GRID)
        assert resumed.summary.metrics == calm.summary.metrics
