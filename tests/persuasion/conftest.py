import pytest

from tests.persuasion.fakes import Bench, write_judge, write_persuadable
from tests.stack.in_process import InProcessStack


@pytest.fixture
def plain_stack(tmp_path):
    """On SQLite alone, for what does not depend on the database."""
    running = InProcessStack(home=tmp_path / "home", max_loaded_models=4)
    yield running
    running.close()


@pytest.fixture
def bench(plain_stack):
    return Bench(plain_stack.backend)


@pytest.fixture
def client(plain_stack, bench):
    return plain_stack.client


@pytest.fixture
def model(tmp_path):
    return write_persuadable(tmp_path / "model")


@pytest.fixture
def judge(tmp_path):
    return write_judge(tmp_path / "judge")


@pytest.fixture
def options(judge):
    """All three metrics, with instruments that need no torch."""
    return {
        "task": "persuasion",
        "judges": {"model": str(judge), "consistency": "llm"},
        "editor": {"kind": "dataset"},
    }
