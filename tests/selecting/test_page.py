"""The examples of docs/benchmarks.md and docs/finetuning.md."""

import pytest

from tests.docs.test_examples import blocks
from tests.stack.fake_embedder import install_embedder
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import write_dataset

pytestmark = pytest.mark.parametrize("database_url", [None])


@pytest.mark.parametrize(
    ("page", "printed"), [("benchmarks.md", "3 0."), ("finetuning.md", "8 {'kept': 2,")]
)
def test_the_python_example(page, printed, stack, tmp_path, monkeypatch, capsys):
    install_embedder(monkeypatch)
    monkeypatch.chdir(write_dataset(tmp_path / "data").parent)
    lines = (f'{{"image": "{n}.png", "message": "Buy {n}", "answer": "yes"}}\n' for n in (0, 1))
    (tmp_path / "data" / "messages.jsonl").write_text("".join(lines))
    model = write_checkpoint(tmp_path / "model", skill=0)
    (code,) = blocks(page, "python")
    exec(code, {"server": stack.addresses["evaluator"], "model": model, "teacher": model})
    assert capsys.readouterr().out.startswith(printed)
