import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.plugin_files", "tests.stack.command", "tests.stack.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# Every worker imports torch, transformers and all the tests. Walking those millions of objects in
# search of garbage, again and again, would take a tenth of the suite's time.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("VLMGAUGE_TEST_DATA")
    if not folder:
        pytest.skip("VLMGAUGE_TEST_DATA does not name the folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """Keeps the tests out of the user's own home, and the user's settings out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("VLMGAUGE_") and not name.startswith("VLMGAUGE_TEST_"):
                patch.delenv(name)
        patch.setenv("VLMGAUGE_HOME", str(tmp_path_factory.mktemp("home")))
        yield
