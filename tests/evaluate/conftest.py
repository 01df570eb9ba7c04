import pytest

from tests.model.conftest import tiny
from tests.stack.samples import write_dataset

__all__ = ["tiny"]


@pytest.fixture
def questions(tmp_path):
    return write_dataset(tmp_path / "data", 3)
