"""Free text, yes/no, no labels and thinking, through the three services."""

import json

import pytest

from tests.questions.writer import END, FOG, WORD, questions
from tests.report.reading import Page
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import write_dataset
from vlmgauge import DatasetError, IncomparableError, InputError
from vlmgauge.v1 import evaluator_pb2, run_pb2

CLEAN = {"corruptions": "none"}
OPTIONS = {"options": ["cup", "cat"]}


def cells_of(stack, run):
    return {(c.item, c.corruption, c.mode): c for c in stack.client.predictions(run.id).cells}


def value(run, name):
    return run.summary.metrics[name].value


@pytest.fixture
def charts(tmp_path):
    return questions(tmp_path, ("Two dogs.", {"answer": "2 dogs"}), ("102", {"answers": ["100"]}))


def test_a_cell_holds_the_reply_its_score_and_its_confidence(
    stack, writer, model, charts, tmp_path
):
    run = stack.client.run(model, charts, **FOG)
    assert (run.spec.task, run.provenance.scorer) == ("free-text", "exact")
    assert (
        writer.asked[0][0]
        .parts[1]
        .endswith("]\nAnswer the question using a single word or phrase.")
    )
    cells = cells_of(stack, run)
    first = cells["q0", None, "direct"]
    assert (first.reply, first.score, first.answers) == ("Two dogs.", 1, ("2 dogs",))
    assert first.confidence == pytest.approx(WORD * WORD * END)
    assert cells["q0", "contrast", "direct"].reply == "Blur"
    assert (value(run, "clean_accuracy"), value(run, "answer_flip_rate")) == (0.5, 1)
    # The first item goes from right at 0.32 to wrong at 0.4. The second stays wrong at 0.4.
    assert value(run, "ras") == pytest.approx((0.68 - 0.4) / 2)
    stack.client.write_report(run.id, tmp_path / "report.html")
    assert Page(tmp_path / "report.html").words("tiles").startswith("Accuracy on clean images 50")


def test_another_scorer_asks_nothing_and_is_another_grid(stack, writer, model, charts):
    exact = stack.client.run(model, charts, **FOG)
    relaxed = stack.client.run(model, charts, scorer="relaxed", **FOG)
    assert (relaxed.summary.cells.cached, len(writer.asked)) == (4, 4)
    assert cells_of(stack, relaxed)["q1", None, "direct"].score == 1
    with pytest.raises(IncomparableError, match="scorer: 'exact' in the baseline"):
        stack.client.compare(exact.id, relaxed.id)


def test_a_gate_grades_a_baseline_file_by_its_own_scorer(stack, writer, model, charts, tmp_path):
    rows = [("q0", "2 dogs", "2 dogs"), ("q1", "100", "101")]
    (theirs := tmp_path / "theirs.jsonl").write_text(
        "\n".join(json.dumps({"item": i, "answers": [a], "reply": r}) for i, a, r in rows)
    )
    gate = stack.client.create_gate(theirs, model, charts, scorer="relaxed", **CLEAN)
    result = stack.client.wait(gate.id).comparison
    assert (result.verdict, result.baseline["clean_accuracy"].value) == ("fail", 1)
    by_exact = stack.client.import_run(theirs).id
    gate = stack.client.create_gate(by_exact, model, charts, scorer="relaxed", **CLEAN)
    with pytest.raises(IncomparableError, match="scorer: 'exact' in the baseline"):
        stack.client.wait(gate.id)


def test_a_reply_that_is_cut_short_is_counted(stack, writer, model, tmp_path):
    dataset = questions(tmp_path, ("a b c d", {"answer": "cup"}), ("cup", {"answer": "cup"}))
    assert value(stack.client.run(model, dataset, **CLEAN), "truncated_reply_rate") == 0
    run = stack.client.run(model, dataset, reply_tokens=3, **CLEAN)
    cut = cells_of(stack, run)["q0", None, "direct"]
    assert (cut.reply, cut.reply_truncated, cut.confidence) == (
        "a b c",
        True,
        pytest.approx(WORD**3),
    )
    assert value(run, "truncated_reply_rate") == 0.5
    assert any("1 of 2 replies were cut short" in text for text in run.summary.warnings)


def test_with_no_log_probabilities_there_is_accuracy_and_a_gate(stack, writer, model, charts):
    writer.has_log_probs = False
    run = stack.client.wait(stack.client.create_gate(model, model, charts, **FOG).id)
    assert (value(run, "clean_accuracy"), value(run, "ras")) == (0.5, None)
    assert [one.rule.metric for one in run.comparison.rules] == [
        "clean_accuracy",
        "corrupted_accuracy",
    ]
    assert any("so there is no RAS" in text for text in run.comparison.warnings)


@pytest.fixture
def pope(tmp_path):
    said_and_right = [("Yes", "yes"), ("Yes", "no"), ("No", "no"), ("Yes", "Yes")]
    return questions(tmp_path, *((said, {"answer": right}) for said, right in said_and_right))


def test_yes_no_is_read_from_the_words(stack, writer, model, pope):
    run = stack.client.run(model, pope, **FOG)
    assert run.spec.task == run.summary.task == "yes-no"
    assert writer.asked[-1][0].parts[1].endswith("]\nAnswer Yes or No.")
    assert [value(run, n) for n in ("clean_accuracy", "yes_f1", "yes_rate")] == [0.75, 0.8, 0.75]
    assert run.summary.slices["corruption"]["contrast"]["yes_rate"].value == 0
    as_text = stack.client.run(model, pope, task="free-text", **CLEAN)
    assert (as_text.summary.task, value(as_text, "clean_accuracy")) == ("free-text", 0.75)


def test_a_limit_does_not_turn_free_text_into_yes_no(stack, writer, model, tmp_path):
    dataset = questions(tmp_path, ("Yes", {"answer": "yes"}), ("2", {"answer": "2"}))
    assert stack.client.run(model, dataset, limit=1, **CLEAN).spec.task == "free-text"


def test_the_server_decides_the_task_of_a_request_that_names_none(stack, writer, model, pope):
    dataset = stack.client.upload_dataset(pope)
    assert stack.client.run(model, dataset, **CLEAN).spec.task == "yes-no"
    spec = run_pb2.RunSpec(model=str(model), dataset=dataset.id, corruptions=["none"])
    request = evaluator_pb2.CreateRunRequest(spec=spec)
    assert stack.client._transport.call("CreateRun", request, run_pb2.Run).spec.task == "yes-no"
    monitor = stack.client.set_monitor("nightly", model, dataset, interval_seconds=86_400, **CLEAN)
    assert monitor.spec.task == "yes-no"


@pytest.mark.parametrize(
    ("fields", "task"), [({}, "free-text"), ({}, "yes-no"), (OPTIONS, "robustness")]
)
def test_a_gate_with_no_labels(stack, writer, model, tmp_path, fields, task):
    said = "A" if fields else "Yes"
    dataset = questions(tmp_path, *[(said, fields)] * 8)
    with pytest.raises(DatasetError, match="--unlabelled"):
        stack.client.run(model, dataset, **FOG)
    options = FOG | {"unlabelled": True} | ({"task": task} if task == "yes-no" else {})
    same = stack.client.wait(stack.client.create_gate(model, model, dataset, **options).id)
    assert (same.spec.task, same.comparison.verdict) == (task, "pass")
    assert (value(same, "clean_accuracy"), value(same, "answer_flip_rate")) == (None, not fields)
    assert (value(same, "divergence") is None) == (task == "free-text")
    forecast = stack.client.dry_run(model, dataset, baseline=model, **options)
    limited = [one.rule for one in same.comparison.rules if one.rule.max_drop]
    assert [one.rule for one in forecast.rules] == limited
    if not fields:
        broken = write_checkpoint(tmp_path / "broken", seed=1)
        gate = stack.client.wait(stack.client.create_gate(model, broken, dataset, **options).id)
        assert gate.comparison.verdict == "fail"
        assert gate.comparison.candidate["answer_agreement"].value == 0.5
        stack.client.write_report(gate.id, tmp_path / "gate.html")
        assert "8 answers changed" in Page(tmp_path / "gate.html").words("hero")


def test_labels_that_come_later_cost_nothing(stack, writer, model, charts):
    stack.client.run(model, charts, unlabelled=True, **FOG)
    assert stack.client.run(model, charts, **FOG).summary.cells.cached == 4


def test_a_cancelled_run_of_replies_goes_on(stack, writer, model, tmp_path):
    dataset = questions(tmp_path, *((f"word{n}", {"answer": f"word{n}"}) for n in range(30)))
    started = stack.client.create_run(model, dataset, **FOG)
    stack.client.cancel_run(started.id)
    run = stack.client.wait(stack.client.resume_run(started.id).id)
    assert (run.state, run.summary.cells.done, value(run, "clean_accuracy")) == ("succeeded", 60, 1)


def test_system_prompts_and_template_options_reach_the_model_and_the_key(
    stack, writer, model, tmp_path
):
    def run(own, **options):
        rows = [("A", OPTIONS | {"answer": "A"}), ("B", OPTIONS | {"answer": "B", "system": own})]
        writer.asked.clear()
        ended = stack.client.run(model, questions(tmp_path, *rows), **CLEAN, **options)
        return ended, {turns.chat.system for turns in writer.asked}

    first, systems = run("Mine.", system_prompt="Ours.")
    assert systems == {"Ours.", "Mine."}
    assert first.provenance.options == {"system_prompt": '"Ours."'}
    assert run("Mine.", system_prompt="Ours.")[0].summary.cells.computed == 0
    assert run("Changed.", system_prompt="Ours.")[0].summary.cells.computed == 1
    assert run("Mine.", system_prompt="Changed.")[0].summary.cells.computed == 2
    last, _ = run("Mine.", system_prompt="Ours.", template_options={"enable_thinking": False})
    assert last.summary.cells.computed == 2
    assert {turns.chat.template_options for turns in writer.asked} == {
        (("enable_thinking", "false"),)
    }
    assert last.provenance.options["template_options"] == '{"enable_thinking": "false"}'


TASKS = {
    "robustness": ("B", OPTIONS | {"answer": "B"}),
    "yes-no": ("No", {"answer": "no"}),
    "free-text": ("cat", {"answer": "cat"}),
}


@pytest.mark.parametrize("thinking", ["", "Option A is a cup."])
@pytest.mark.parametrize("task", TASKS)
def test_every_task_takes_every_mode(stack, writer, model, tmp_path, task, thinking):
    writer.thinking = thinking
    run = stack.client.run(model, questions(tmp_path, TASKS[task]), modes="all", **CLEAN)
    assert (run.summary.task, value(run, "clean_accuracy")) == (task, 1)
    assert {mode: cell.rationale for (*_, mode), cell in cells_of(stack, run).items()} == {
        "direct": thinking or None,
        "reason_then_decide": "I see it.",
        "decide_then_explain": "I see it.",
    }
    reason, rationale, decide = next(turns for turns in writer.asked if len(turns) == 3)
    assert (reason.parts[0], rationale.parts, len(decide.parts)) == (0, ("I see it.",), 1)
    assert ("(options: " in reason.parts[1]) == (task == "robustness")
    answer = "cat" if task == "robustness" else TASKS[task][0]
    assert any(f'your answer "{answer}"' in turns[0].parts[1] for turns in writer.asked)
    assert set(run.provenance.prompts) == {"question_reason", "question_explain"}


def test_naming_the_direct_mode_changes_nothing(stack, fake_checkpoint, tmp_path):
    dataset = write_dataset(tmp_path / "data")
    runs = [
        stack.client.run(fake_checkpoint, dataset, **CLEAN, **o) for o in ({}, {"modes": "direct"})
    ]
    assert runs[0].spec == runs[1].spec


@pytest.mark.parametrize("task", TASKS)
def test_thinking_past_its_budget_is_counted_and_never_read(stack, writer, model, tmp_path, task):
    writer.thinking = "It is B, or No, or a cat."
    said, fields = TASKS[task]
    dataset = questions(tmp_path, (said, fields), (said, fields | {"hint": "Think forever."}))
    run = stack.client.run(model, dataset, thinking_tokens=40, **CLEAN)
    assert run.state == "succeeded"
    assert (value(run, "clean_accuracy"), value(run, "unanswered_rate")) == (0.5, 0.5)
    cell = cells_of(stack, run)["q1", None, "direct"]
    assert (cell.unanswered, cell.probs, cell.reply) == (True, (), None)
    assert cell.rationale.startswith(writer.thinking)
    assert stack.client.run(model, dataset, thinking_tokens=40, **CLEAN).summary.cells.cached == 2
    longer = stack.client.run(model, dataset, thinking_tokens=400, **CLEAN)
    assert (value(longer, "clean_accuracy"), value(longer, "unanswered_rate")) == (1, 0)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"task": "robustness"}, DatasetError, "has no options.*Use --task free-text"),
        ({"task": "yes-no"}, DatasetError, "needs the answer yes or no"),
        ({"scorer": "vqa"}, DatasetError, "4 people or more"),
        ({"scorer": "bleu"}, InputError, "Unknown scorer 'bleu'"),
        ({"rotate_options": True}, InputError, "Only the robustness task takes rotate_options"),
        ({"prompt": "{question} {options}"}, InputError, "lists no options"),
        ({"judges": {"consistency": "llm"}}, InputError, "Add --faithfulness all"),
        ({"rationale_tokens": 9}, InputError, "The direct mode asks for no rationale"),
    ],
)
def test_what_free_text_cannot_take_is_refused(stack, model, charts, options, error, words):
    with pytest.raises(error, match=words):
        stack.client.create_run(model, charts, **options)


def test_what_multiple_choice_cannot_take_is_refused(stack, model, tmp_path):
    dataset = write_dataset(tmp_path / "data")
    with pytest.raises(InputError, match="Only the free-text task takes scorer"):
        stack.client.create_run(model, dataset, scorer="vqa")
    with pytest.raises(DatasetError, match=r"has options.*Use --task robustness"):
        stack.client.create_run(model, dataset, task="free-text")
    with pytest.raises(InputError, match="has been read already"):
        stack.client.create_run(model, stack.client.upload_dataset(dataset), unlabelled=True)
