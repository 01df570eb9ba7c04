"""The examples of docs/evaluate.md."""

from pathlib import Path

import pytest

import vlmgauge
from tests.docs.test_examples import blocks
from tests.evaluate.training import logged, make_trainer


def test_in_a_training_loop(tiny, questions, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(questions.parent)
    Path("val.jsonl").write_text("".join(questions.read_text().splitlines(keepends=True)[:2]))
    # A model with random weights has no answer prefix to find, and too low a mass to pass.
    evaluate = vlmgauge.evaluate

    def without_a_search(model, dataset, **options):
        return evaluate(model, dataset, answer_prefix="", **options)

    monkeypatch.setattr("vlmgauge.evaluate", without_a_search)
    monkeypatch.setattr("vlmgauge.integrations.transformers.evaluate", without_a_search)
    trainer = make_trainer(tiny("llava"), tmp_path / "out", max_steps=1)
    names = {"trainer": trainer, "model": trainer.model, "processor": trainer.processing_class}
    by_hand, with_callback, own_model = blocks("evaluate.md", "python")
    with pytest.raises(vlmgauge.GateError, match="option mass"):
        exec(by_hand, names)
    assert names["after"].metrics["ras"].n == 10
    assert Path("report.html").stat().st_size

    exec(with_callback, names)
    assert list(logged(trainer, "eval_ras")) == [1]
    exec(own_model, names)
    *_, best, guessed = capsys.readouterr().out.splitlines()
    assert (Path(best).name, float(guessed)) == ("checkpoint-1", 0)
