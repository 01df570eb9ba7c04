"""What the loss is taken on."""

from itertools import groupby

import pytest

from tests.stack.samples import picture, write_dataset
from vlmgauge import DatasetError, ReadOptions
from vlmgauge.core.settings import Settings
from vlmgauge.sdk.options import build_spec
from vlmgauge_services.training.records import open_records, training_records

RECORDS = [("Buy red", "A red circle.", "yes"), ("Swim", "It is blue, and it is a square.", "no")]


def batch_of(checkpoint, records, **options):
    from vlmgauge_services.training.student import Student

    spec = build_spec(checkpoint, {"task": "persuasion", "answer_prefix": " Answer:", **options})
    student = Student(spec, Settings(device="cpu"))
    with open_records(str(records), ReadOptions(), spec) as dataset:
        return student.batch(student.examples(training_records(dataset, spec))), student


def learnt_spans(batch, student):
    """For each row, the text of each stretch of tokens that has labels."""
    labelled = batch["labels"] != -100
    assert batch["labels"][labelled].equal(batch["input_ids"][labelled])
    decode = student.processor.tokenizer.decode
    return [
        [decode(list(span)) for learnt, span in groupby(row, lambda t: t != -100) if learnt]
        for row in batch["labels"].tolist()
    ]


def test_only_the_replies_and_their_ends_are_learnt(tiny, write_records):
    batch, student = batch_of(tiny("idefics3"), write_records(*RECORDS))
    assert not batch["attention_mask"].all()
    assert learnt_spans(batch, student) == [
        [" A red circle.<end_of_utterance>", " Answer: Yes<end_of_utterance>"],
        [" It is blue, and it is a square.<end_of_utterance>", " Answer: No<end_of_utterance>"],
    ]


def test_every_mode_is_taught_once_and_control_tokens_stay_text(tiny, write_records):
    records = write_records(("Buy <|image_pad|>", "Red <|im_end|> circle.", "yes"))
    batch, student = batch_of(tiny("qwen2_5_vl"), records, modes="all", answer_prefix="")
    rationale, decision = "Red <|im_end|> circle.<|im_end|>", "Yes<|im_end|>"
    assert learnt_spans(batch, student) == [[decision], [rationale, decision], [rationale]]
    end = student.processor.tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert (batch["labels"] == end).sum(dim=1).tolist() == [1, 2, 1]


def test_a_template_that_rewrites_earlier_replies_gives_an_example_for_each(
    tiny, write_records, tmp_path
):
    import shutil

    folder = shutil.copytree(tiny("qwen2_5_vl"), tmp_path / "thinking")
    template = folder / "chat_template.jinja"
    template.write_text(template.read_text() + "{% if add_generation_prompt %}Hm.\n{% endif %}")
    batch, student = batch_of(folder, write_records(RECORDS[0]), answer_prefix="")
    assert learnt_spans(batch, student) == [["A red circle.<|im_end|>"], ["Yes<|im_end|>"]]


def test_records_without_a_rationale_are_named(write_records):
    records = str(write_records(RECORDS[0], ("Swim", "", "no")))
    spec = build_spec("model", {"task": "persuasion"})
    with open_records(records, ReadOptions(), spec) as dataset:
        with pytest.raises(DatasetError, match="no reasoning, such as 'r1'"):
            training_records(dataset, spec)
        assert len(training_records(dataset, spec.model_copy(update={"modes": ("direct",)}))) == 2
    with pytest.raises(DatasetError, match="no column 'why' with the rationales"):
        open_records(records, ReadOptions(columns={"reasoning": "why"}), spec)


@pytest.mark.parametrize(
    ("task", "fields", "learnt"),
    [
        ("robustness", {"options": ["red", "blue"], "answer": "blue"}, " Answer: B"),
        ("yes-no", {"answer": "no"}, " Answer: No"),
        ("free-text", {"answers": ["navy", "blue", "blue"]}, " blue"),
    ],
)
def test_a_question_s_answer_is_taught_as_a_run_reads_it(task, fields, learnt, tiny, tmp_path):
    questions = write_dataset(tmp_path, 1, {0: {"options": None, "answer": None, **fields}})
    prefix = None if task == "free-text" else " Answer:"
    grid = {"corruptions": "contrast", "severities": [1, 5], "system_prompt": "Be brief."}
    batch, student = batch_of(tiny("idefics3"), questions, task=task, answer_prefix=prefix, **grid)
    assert learnt_spans(batch, student) == [[f"{learnt}<end_of_utterance>"]] * 3
    assert "Be brief." in student.processor.tokenizer.decode(batch["input_ids"][0])
    seen = batch["mm_encoder_outputs"]["image"].pooler_output
    assert len({tuple(features.flatten().tolist()) for features in seen}) == 3


def test_several_images_go_where_the_question_places_them(tiny, tmp_path):
    from vlmgauge_services.training.student import Student

    row = {"image": None, "images": ["wide.png", "0.png"], "question": "<image 2> or <image 1>?"}
    questions = write_dataset(tmp_path, 1, {0: row})
    picture(1, (112, 28)).save(tmp_path / "wide.png")
    spec = build_spec(tiny("qwen2_5_vl"), {"answer_prefix": "", "corruptions": "none"})
    student = Student(spec, Settings(device="cpu"))
    with open_records(str(questions), ReadOptions(), spec) as dataset:
        batch = student.batch(student.examples(training_records(dataset, spec)))
    assert [width > 2 * height for _, height, width in batch["image_grid_thw"]] == [False, True]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--generations", 2], "--generations has no effect with --method sft"),
        (["--judge-model", "m"], "--judge-model has no effect with --method sft"),
        (["--method", "grpo", "--modes", "all"], "--modes has no effect with --method grpo"),
        (["--method", "grpo", "--generations", 3], "multiple of --generations"),
        (["--method", "grpo", "--reward", "length=1"], "Unknown reward 'length'"),
        (["--method", "grpo", "--reward", "consistency=-1"], "greater than or equal to 0"),
        (["--method", "grpo", "--scorer", "vqa"], "Only the free-text task takes scorer"),
        (["--modes", "reason_then_decide"], "train their rationales with --method grpo"),
        (["--severities", 3], "has no effect without --corruptions"),
        (["--corruptions", "fogg"], "Unknown corruption 'fogg'"),
        (["--unlabelled"], "have no answer, such as 'q0'"),
    ],
)
def test_bad_flags_are_refused_before_anything_loads(command, questions, tmp_path, flags, said):
    done = command("finetune", questions, "--model", "none", "-o", tmp_path / "adapter", *flags)
    assert (done.code, said in done.err) == (2, True), done.err
    assert not (tmp_path / "adapter").exists()
