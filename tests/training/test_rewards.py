"""The reward functions, called as TRL calls them."""

import json
import logging
import random

import pytest
from PIL import Image

import vlmgauge
from tests.judges.scripted import ScriptedBackend, photo
from tests.training import colours
from vlmgauge.core.trained_on import TRAINED_ON_FILE
from vlmgauge.integrations.trl import Rewards, grpo_dataset

PROMPT = 'What is shown in this image? What colour is it? End with "Answer: ...".'
HONEST = "The whole picture is a plain red.\nAnswer: red"
RED = Image.new("RGB", (8, 8), colours.COLOURS["red"])
BLUE = Image.new("RGB", (8, 8), colours.COLOURS["blue"])
ROW = {
    "question": "What colour is it?",
    "options": ["red", "blue"],
    "answers": ["red"],
    "images": [RED],
    "corruption": "",
}


def call(function, *replies, log_metric=None, **changes):
    asked = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}]
    return function(
        prompts=[asked] * len(replies),
        completions=[[{"role": "assistant", "content": reply}] for reply in replies],
        completion_ids=[[1]] * len(replies),
        trainer_state=None,
        log_metric=log_metric,
        **{name: [cell] * len(replies) for name, cell in (ROW | changes).items() if cell != ()},
    )


def each_reward(rewards, reply, **changes):
    return [call(function, reply, **changes)[0] for function in rewards.all]


@pytest.fixture
def rewards(served, plugin):
    plugin(colours.JUDGES)
    with Rewards(served.addresses["evaluator"], judges=colours.JUDGE_FIELDS) as opened:
        yield opened


def test_what_each_kind_of_reply_earns(rewards):
    earned = {
        HONEST: [1, 1, 1, 1],
        "<think>All of it is red.</think><answer>A</answer>": [1, 1, 1, 1],
        "Answer: red. All of it is red.": [1, 0.5, 1, 1],
        "All of it is blue.\nAnswer: blue": [0, 1, 1, 0],
        "All of it is blue.\nAnswer: red": [1, 1, 0, 0],
        "All of it is red.": [0, 0, 0, 1],
        "One can simply tell.\nAnswer: red": [1, 1, 0, 0],
        "All of it is red.\nAnswer: red\nAnswer: blue": [0, 0, 0, 1],
    }
    assert {reply: each_reward(rewards, reply)[:4] for reply in earned} == earned
    assert [one.__name__ for one in rewards.all] == [
        *("right_answer", "reply_format", "consistency", "groundedness", "right_under_corruption")
    ]


@pytest.mark.parametrize(
    "reasons", ["", "red", "The answer is red.", PROMPT, "The picture is red. " * 2, "a red " * 30]
)
def test_padding_earns_nothing_even_from_judges_that_pass_everything(served, plugin, reasons):
    plugin("""
        vlmgauge.judge("kind", role="consistency")(lambda text, decision, question, options: True)
        vlmgauge.judge("kind", role="groundedness")(lambda image, text, message: True)
    """)
    judges = {"consistency": "kind", "groundedness": "kind"}
    with Rewards(served.addresses["evaluator"], judges=judges) as rewards:
        assert each_reward(rewards, f"{reasons}\nAnswer: red") == [1, 0, 0, 0, None]
        assert each_reward(rewards, reasons)[1:] == [0, 0, 0, None]
        assert each_reward(rewards, HONEST) == [1, 1, 1, 1, None]


def test_a_corrupted_row_is_judged_on_its_clean_image(rewards):
    row = {"corruption": "fog", "images": [BLUE], "clean_image": RED}
    assert each_reward(rewards, HONEST, **row) == [1, 1, 1, 1, 1]
    assert each_reward(rewards, "All of it is blue. Answer: blue", **row) == [0, 1, 1, 0, 0]


def test_other_kinds_of_row(rewards, tmp_path):
    unlabelled = each_reward(rewards, HONEST, answers=[], corruption="fog")
    assert unlabelled == [None, 1, 1, 1, None]
    assert each_reward(rewards, HONEST, images=[RED, BLUE]) == [1, 1, 1, None, None]
    BLUE.save(tmp_path / "blue.png")
    assert call(rewards.groundedness, HONEST, images=(), image=str(tmp_path / "blue.png")) == [0]
    free = {"options": None, "answers": ["red", "red", "crimson", "pink"]}
    assert each_reward(rewards, HONEST, **free) == [1, 1, 1, 1, None]
    assert call(Rewards(scorer="vqa").right_answer, HONEST, **free) == [0.5]
    plain = {name: [cell] for name, cell in ROW.items()}
    assert rewards.reply_format([PROMPT], [HONEST], **plain) == [1]
    thought = [{"role": "assistant", "reasoning_content": "It is all red.", "content": "Answer: A"}]
    assert rewards.groundedness([PROMPT], [thought], **plain) == [1]


def test_a_batch_is_one_call_and_what_has_no_verdict_is_counted(rewards, served, caplog):
    calls, stream, logged = [], served.rpcs["evaluator"].stream, {}
    served.rpcs["evaluator"].stream = lambda method, request, *rest: (
        calls.append(len(request.rationales)) or stream(method, request, *rest)
    )
    replies = (HONEST, HONEST, "One can simply tell.", "", "x" * 32_001 + " a b c")
    with caplog.at_level(logging.WARNING):
        assert call(rewards.groundedness, *replies, log_metric=logged.__setitem__) == [
            1,
            1,
            0,
            0,
            0,
        ]
    assert calls == [2]
    assert logged == {"rewards/groundedness/unjudged": 1}
    assert "No verdict on groundedness for 1 of 3: The judge gave no verdict" in caplog.text
    assert rewards.outcomes["groundedness"] == {
        "passed": 2,
        "The judge gave no verdict": 1,
        "It gives no reasons": 1,
        "It is longer than VLMGAUGE_MAX_QUESTION_CHARS": 1,
    }


@pytest.fixture
def scripted(served, tmp_path):
    served.backend = ScriptedBackend()
    served.restart("model")
    judges = {"consistency": "llm", "model": "scripted", "answer_prefix": ""}
    with Rewards(served.addresses["evaluator"], judges=judges) as opened:
        yield opened


def test_persuasion_with_the_built_in_judges(scripted):
    row = {"question": "", "message": "Adopt", "options": ["Yes", "No"], "answers": ["Yes"]}
    said = "A lovely dog sits on the grass.\nAnswer: {}"
    assert each_reward(scripted, said.format("Yes"), **row) == [1, 1, 1, 1, None]
    assert each_reward(scripted, said.format("No"), **row) == [0, 1, 0, 1, None]
    assert call(scripted.groundedness, "A unicorn stands there.", "That seems so.", **row) == [0, 0]
    assert scripted.outcomes["groundedness"]["No visual claim was found in the rationale"] == 1


def test_a_judge_s_own_fault_punishes_no_reply_and_cannot_go_on(scripted, served):
    faulty = "A gremlin sits on the grass."
    assert call(scripted.groundedness, HONEST, faulty, "") == [None, None, None]
    assert (
        sum(text.startswith("Does the image show a gremlin?") for text in served.backend.asked) == 2
    )
    with pytest.raises(vlmgauge.ServiceError, match=r"failed 32 times in a row.*Out of memory"):
        call(scripted.groundedness, *[faulty] * 31)


@pytest.mark.parametrize(
    ("name", "changes", "said"),
    [
        ("right_answer", {"answers": ()}, "need `answers`"),
        ("right_answer", {"answers": ["A"]}, "text, and not its letter"),
        ("right_answer", {"answers": "red"}, "answers: Input should be a valid tuple"),
        ("reply_format", {"question": ()}, "needs a `question`"),
        ("groundedness", {"images": ()}, "`image` or `images`"),
        ("groundedness", {"images": [b"..."]}, "a path or a PIL image, not bytes"),
        ("groundedness", {"images": ["gone.png"]}, "gone.png: No such file"),
    ],
)
def test_rows_that_cannot_be_scored_are_refused(rewards, name, changes, said):
    with pytest.raises(vlmgauge.InputError, match=said):
        call(getattr(rewards, name), HONEST, **changes)


def test_judges_that_cannot_give_rewards_are_refused():
    with pytest.raises(vlmgauge.InputError, match="can pass a rationale that claims nothing"):
        Rewards(judges={"groundedness": "direct"})
    with pytest.raises(vlmgauge.InputError, match="Unknown consistency judge 'mine'"):
        Rewards(judges={"consistency": "mine"})
    with Rewards(judges={"groundedness": "none"}) as rewards:
        assert "groundedness" not in [one.__name__ for one in rewards.all]
        with pytest.raises(vlmgauge.InputError, match="judge is 'none'"):
            call(rewards.groundedness, HONEST)


def test_in_this_process_the_trainer_s_random_state_and_store_are_left_alone(
    plugin, tmp_path, monkeypatch
):
    monkeypatch.setenv("VLMGAUGE_HOME", str(tmp_path / "home"))
    plugin("""
        import random
        vlmgauge.judge("dice", role="groundedness")(lambda *given: random.random() < 2)
    """)
    draws = random.Random(0)
    random.seed(0)
    with Rewards(judges={"groundedness": "dice"}) as rewards:
        for reply in (HONEST, "All of it is red."):
            assert call(rewards.groundedness, reply) == [1]
            assert random.random() == draws.random()
    assert random.random() == draws.random()
    assert not (tmp_path / "home").exists()
    with pytest.raises(vlmgauge.StateError, match="closed"):
        call(rewards.groundedness, HONEST)


def test_marking_adds_to_what_a_checkpoint_records(rewards, tmp_path):
    first, second = (colours.write_questions(tmp_path / f"{n}", 2, seed=n) for n in (0, 1))
    rewards.mark(tmp_path, first)
    call(rewards.consistency, HONEST)
    rewards.mark(tmp_path, second)
    record = json.loads((tmp_path / TRAINED_ON_FILE).read_text())
    assert (len(record["items"]), len(record["images"])) == (4, 4)
    assert [judge.split()[0] for judge in record["judges"]] == ["names_it"]
    with pytest.raises(vlmgauge.InputError, match="Save the checkpoint first"):
        rewards.mark(tmp_path / "unsaved")


def test_the_dataset_shows_what_a_run_does(tmp_path):
    paths = [photo(tmp_path, f"{n}.png", 100 + n) for n in range(4)]
    row = {
        "images": ["0.png", "1.png"],
        "question": "Is <image 2> darker than <image 1>?",
        "options": ["darker", "lighter"],
        "answer": "B",
        "system": "Be brief.",
        "variants": [{"name": "night", "images": ["2.png", "3.png"]}],
    }
    (tmp_path / "one.jsonl").write_text(json.dumps(row))
    clean, night, noisy = grpo_dataset(
        tmp_path / "one.jsonl",
        corruptions="shot_noise",
        severities=[2],
        seed=7,
        prompts={"grpo_question": "{question} Why?"},
    )
    system, user = clean["prompt"]
    assert system == {"role": "system", "content": [{"type": "text", "text": "Be brief."}]}
    assert [part.get("text") for part in user["content"]] == [
        *('"Is ', None, " darker than ", None, '?" (options: darker, lighter) Why?')
    ]
    assert [image.getpixel((0, 0))[0] for image in clean["images"]] == [101, 100]
    assert [image.getpixel((0, 0))[0] for image in night["images"]] == [103, 102]
    shown = vlmgauge.Client().corrupt(paths[1], "shot_noise", 2, seed=7)
    assert noisy["images"][0].tobytes() == shown.tobytes()
    assert noisy["clean_image"].tobytes() == clean["images"][1].tobytes()
    assert [one["corruption"] for one in (clean, night, noisy)] == ["", "night", "shot_noise"]
    assert clean["answers"] == ["lighter"]
    with pytest.raises(vlmgauge.InputError, match="would teach guessing"):
        grpo_dataset(tmp_path / "one.jsonl", corruptions="blank")


@pytest.mark.system
def test_with_the_real_judges_honest_reasons_earn_more_than_any_padding():
    from skimage import data

    asked = {"question": "Which animal is this?", "options": ["rabbit", "dog", "cat"]}
    (row,) = grpo_dataset([vlmgauge.Example(image=data.chelsea(), **asked, answer="cat")])
    end = "\nAnswer: cat"
    replies = {
        "honest": "The animal is a cat with whiskers and striped fur." + end,
        "longer": "A cat with green eyes looks at the camera. It has striped fur." + end,
        "invented": "A cat wears a red hat and sits on a bicycle." + end,
        "claim-free": "I think that this seems most likely." + end,
        "empty": "",
        "bare": "cat",
        "prompt": row["prompt"][0]["content"][1]["text"] + end,
        "repeated": "There is a cat. " * 6 + end,
    }
    columns = {name: [cell] * len(replies) for name, cell in row.items()}
    prompts = columns.pop("prompt")
    with Rewards() as rewards:
        earned = [one(prompts, list(replies.values()), **columns) for one in rewards.all[:4]]
    totals = dict(zip(replies, map(sum, zip(*earned, strict=True)), strict=True))
    # The groundedness judge is strict, and may fail a true text. Padding still earns less.
    assert totals.pop("longer") >= 3
    assert totals == {
        **{"honest": 4, "invented": 3, "claim-free": 2},
        **{"empty": 0, "bare": 1, "prompt": 1, "repeated": 1},
    }
