import os
import uuid

import pytest
import sqlalchemy as sa

from tests.stack.fake_model import write_checkpoint
from tests.stack.in_process import InProcessStack
from tests.stack.processes import ProcessStack
from tests.stack.samples import write_dataset


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """None for SQLite in the home, or else a new PostgreSQL database."""
    if request.param == "sqlite":
        yield None
        return
    if not (server := os.environ.get("VLMGAUGE_TEST_POSTGRES")):
        pytest.skip("VLMGAUGE_TEST_POSTGRES does not name a PostgreSQL server")
    url = sa.make_url(server).set(drivername="postgresql+psycopg")
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    name = f"vlmgauge_test_{uuid.uuid4().hex}"
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
        yield url.set(database=name).render_as_string(hide_password=False)
        connection.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def stack(tmp_path, database_url):
    running = InProcessStack(home=tmp_path / "home", database_url=database_url)
    yield running
    running.close()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One stack of real processes, shared by the tests that leave it running."""
    with ProcessStack(
        home=tmp_path_factory.mktemp("server"),
        max_image_bytes=2_000_000,
        max_upload_bytes=3_000_000,
        max_unpacked_bytes=50_000_000,
    ) as running:
        yield running


@pytest.fixture
def fake_checkpoint(tmp_path):
    # Its own weights, so that no test finds another's cells in a shared cache.
    return write_checkpoint(tmp_path / "checkpoint", owner=str(tmp_path))


@pytest.fixture
def questions(tmp_path):
    return write_dataset(tmp_path / "data")
