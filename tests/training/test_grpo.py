"""GRPO on tiny checkpoints: through `vlmgauge finetune`, and through TRL's own trainer."""

import json
import re
from pathlib import Path

import pytest

import vlmgauge
from tests.model.tiny_checkpoints import ARCHITECTURES
from tests.training import colours
from vlmgauge.core.trained_on import TRAINED_ON_FILE

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("nothing_is_reported")]

QUICK = ("--max-steps", 1, "--batch-size", 2, "--generations", 2, "--completion-tokens", 4)


@pytest.fixture
def train(tmp_path):
    return colours.write_questions(tmp_path / "train", 8, seed=0)


@pytest.fixture
def grpo(command, train, plugin, tmp_path):
    plugin(colours.JUDGES)
    judges = ("--plugin", tmp_path / "mine.py", *colours.JUDGE_FLAGS)
    fixed = ("-o", tmp_path / "adapter", "--method", "grpo", *judges, "--json", "-")
    return lambda model, *flags: command("finetune", train, "--model", model, *fixed, *flags)


def test_the_reward_rises_on_held_out_items_and_the_gate_knows_the_judges(grpo, train, tmp_path):
    base = colours.write_waverer(tmp_path / "base", train)
    held_out = colours.write_questions(tmp_path / "held-out", 64, seed=1)
    done = grpo(
        *(base, "--test-records", held_out, "--max-steps", 30, "--learning-rate", 0.003),
        *("--batch-size", 16, "--micro-batch-size", 16, "--generations", 8),
        *("--completion-tokens", 24),
    )
    assert done.code == 0, done.err
    rewards = done.json["test_rewards"]
    assert rewards["total"]["after"] > rewards["total"]["before"] + 1
    for name in ("reply_format", "consistency", "groundedness"):
        assert rewards[name]["after"] > rewards[name]["before"] + 0.2, name
    assert sum(done.json["outcomes"]["groundedness"].values()) == 30 * 16

    def warnings(questions):
        return vlmgauge.evaluate(
            tmp_path / "adapter",
            questions,
            limit=2,
            corruptions="none",
            faithfulness="consistency",
            judges=colours.JUDGE_FIELDS,
            answer_prefix=" Answer:",
            rationale_tokens=24,
            progress=False,
        ).summary.warnings

    assert [text[:70] for text in warnings(held_out) if "train" in text] == [
        "The checkpoint was trained on the rewards of its consistency judge (na"
    ]
    assert any("training data held 2 of these 2 items" in text for text in warnings(train))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_architecture_takes_a_step_on_clean_and_corrupted_images(grpo, tiny, architecture):
    grid = ("--corruptions", "fog", "--severities", "1,3", "--system-prompt", "Be <image> brief.")
    done = grpo(tiny(architecture), *QUICK, *grid, "--batch-size", 4, "--kl-weight", 0.1)
    assert done.code == 0, done.err
    assert (done.json["method"], done.json["examples"]) == ("grpo", 24)
    assert done.json["recipe"]["learning_rate"] == 1e-5
    assert done.json["step_rewards"][0]["right_answer"] == 0


def test_trl_gets_the_processor_options(grpo, tiny, monkeypatch):
    from transformers import Qwen2_5_VLForConditionalGeneration as Network

    grids, generate = [], Network.generate

    def noting(self, *inputs, **named):
        grids.append(named["image_grid_thw"][0].tolist())
        return generate(self, *inputs, **named)

    monkeypatch.setattr(Network, "generate", noting)
    size = '--processor-option=size={"shortest_edge": 28224, "longest_edge": 28224}'
    assert grpo(tiny("qwen2_5_vl"), *QUICK, size).code == 0
    assert grids[-1] == [1, 12, 12]


def test_the_page_s_own_trainer(train, tiny, plugin, tmp_path, monkeypatch):
    import transformers
    from trl import GRPOConfig

    page = (Path(__file__).parents[2] / "docs" / "grpo.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.chdir(train.parent)
    train.rename("train.jsonl")
    plugin(colours.JUDGES)
    base = colours.write_waverer(tmp_path / "base", "train.jsonl")
    given = {
        "model": transformers.AutoModelForImageTextToText.from_pretrained(base),
        "judges": colours.JUDGE_FIELDS,
        "args": GRPOConfig(
            str(tmp_path / "scratch"),
            max_steps=2,
            max_completion_length=24,
            logging_steps=1,
            use_cpu=True,
            bf16=False,
            report_to="none",
        ),
    }
    exec(code, given)
    logged = given["trainer"].state.log_history[0]
    assert 0 < logged["rewards/reply_format/mean"] < 1
    assert logged["rewards/groundedness/unjudged"] >= 0
    record = json.loads(Path("tuned", TRAINED_ON_FILE).read_text())
    assert len(record["items"]) == 8
    assert [judge.split()[0] for judge in record["judges"]] == ["names_it", "sees_it"]
