import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("VLMGAUGE_TEST_DATA")
    if not folder:
        pytest.skip("VLMGAUGE_TEST_DATA does not name the folder of real data")
    return Path(folder).resolve()
