import json

import pytest

from tests.model.conftest import tiny  # noqa: F401
from tests.stack.in_process import InProcessStack
from tests.stack.samples import picture


@pytest.fixture
def write_records(tmp_path):
    def write(*records):
        """Each is a message, a rationale and an answer, and gets an image of its own."""
        lines = []
        for number, (message, reasoning, answer) in enumerate(records):
            picture(number, (60 + 30 * number, 60)).save(tmp_path / f"{number}.png")
            fields = {"message": message, "reasoning": reasoning, "answer": answer}
            lines.append(json.dumps({"id": f"r{number}", "image": f"{number}.png", **fields}))
        path = tmp_path / "train.jsonl"
        path.write_text("\n".join(lines))
        return path

    return write


@pytest.fixture
def nothing_is_reported(monkeypatch):
    from huggingface_hub import constants
    from huggingface_hub.utils import _telemetry

    # Each of these would keep TRL quiet, whatever the command did.
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(_telemetry, "_start_telemetry_thread", lambda: pytest.fail("Telemetry"))


@pytest.fixture
def served(tmp_path):
    stack = InProcessStack(home=tmp_path / "home")
    yield stack
    stack.close()
