"""The Trainer callback, on a real training of a tiny model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import vlmgauge
from tests.evaluate.training import GRID, logged, make_trainer
from vlmgauge.integrations.transformers import EvaluationCallback


def test_it_logs_and_keeps_the_best_and_changes_no_loss(tiny, questions, tmp_path):
    plain = make_trainer(tiny("llava"), tmp_path / "plain")
    plain.train()
    trainer = make_trainer(tiny("llava"), tmp_path / "watched", save_total_limit=1)
    trainer.add_callback(EvaluationCallback(trainer, questions, every=2, best="clean_nll", **GRID))
    trainer.train()

    assert len(logged(plain, "loss")) == 5
    assert logged(trainer, "loss") == logged(plain, "loss")
    assert list(logged(trainer, "eval_ras")) == [2, 4, 5]
    losses = logged(trainer, "eval_clean_nll")
    best = min(losses, key=losses.get)
    assert len(set(losses.values())) == 3
    assert trainer.state.best_model_checkpoint == str(tmp_path / "watched" / f"checkpoint-{best}")
    saved = vlmgauge.evaluate(
        tiny("llava"), questions, adapter=trainer.state.best_model_checkpoint, **GRID
    )
    assert saved.metrics["clean_nll"].value == pytest.approx(losses[best], abs=1e-5)


def test_the_trainer_can_load_the_best_by_ras(tiny, questions, tmp_path):
    schedule = {
        "eval_strategy": "steps",
        "save_strategy": "steps",
        "eval_steps": 2,
        "save_steps": 2,
    }
    trainer = make_trainer(
        tiny("llava"),
        tmp_path,
        load_best_model_at_end=True,
        metric_for_best_model="ras",
        **schedule,
    )
    trainer.add_callback(EvaluationCallback(trainer, questions, **GRID))
    trainer.train()
    best = max(logged(trainer, "eval_ras").values())
    assert trainer.state.best_metric == best
    assert trainer.evaluate()["eval_ras"] == pytest.approx(best, abs=1e-6)


_OWN_EVALUATION = {"eval_strategy": "steps", "eval_steps": 1}


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({}, {}, "Give `every`"),
        ({}, {"every": 0, "progress": False, "plugins": []}, "1 or more"),
        ({}, {"every": 1, "best": "ras", "corruptions": "none"}, "needs corrupted cells"),
        ({}, {"every": 1, "best": "rsa"}, "Unknown metric 'rsa'"),
        ({}, {"every": 1, "best": "entropy_shift"}, "no worse direction"),
        ({}, {"every": 1, "corruptions": "fgo"}, "Unknown corruption"),
        (_OWN_EVALUATION | {"metric_for_best_model": "clean_ece"}, {}, "greater_is_better=False"),
        (_OWN_EVALUATION | {"metric_for_best_model": "ras"}, {"every": 1}, "leave `every` out"),
    ],
)
def test_a_mistake_shows_before_any_training(
    tiny, questions, tmp_path, arguments, options, message
):
    with pytest.raises(vlmgauge.InputError, match=message):
        EvaluationCallback(make_trainer(tiny("llava"), tmp_path, **arguments), questions, **options)


@pytest.mark.system
def test_two_processes_evaluate_once_and_agree(tiny, questions, tmp_path):
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"MASTER_ADDR": "127.0.0.1"}
    command = [sys.executable, "-m", "tests.evaluate.training", tiny("llava"), questions, tmp_path]
    processes = [
        subprocess.Popen(
            command,
            cwd=Path(__file__).parents[2],
            env=os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    main, other = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in "01")
    assert (main["processes"], main["evaluated"], list(main["ras"])) == (2, True, ["2", "4", "5"])
    assert other == main | {"evaluated": False}
    assert Path(main["best"], "adapter_model.safetensors").exists()
