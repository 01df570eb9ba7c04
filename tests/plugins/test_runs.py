"""Runs with a plug-in's corruption, metric and task."""

import pytest

import vlmgauge
from tests.persuasion.fakes import Bench, example, write_judge, write_persuadable
from tests.stack.in_process import InProcessStack
from vlmgauge import IncomparableError, InputError, PluginError

GLARE = """
@vlmgauge.corruption("glare")
def glare(image, severity, rng):
    return image // {}

@vlmgauge.corruption("dusk")
def dusk(image, severity, rng):
    return image // 4
"""
GRID = {"corruptions": "glare,dusk,contrast", "severities": [1]}


@pytest.fixture
def stack(tmp_path):
    running = InProcessStack(home=tmp_path / "home", max_loaded_models=4)
    yield running
    running.close()


def test_an_edit_computes_that_corruptions_cells_and_no_others(
    plugin, stack, fake_checkpoint, questions, tmp_path
):
    client = stack.client
    plugin(GLARE.format(2))
    first, again = (client.run(fake_checkpoint, questions, **GRID) for _ in range(2))
    assert (first.summary.cells.computed, again.summary.cells.computed) == (24, 0)

    plugin(GLARE.format(3))
    edited = client.run(fake_checkpoint, questions, **GRID)
    assert edited.summary.cells.computed == 6
    before, after = (set(client.predictions(run.id).cells) for run in (first, edited))
    assert {cell.corruption for cell in after - before} == {"glare"}
    with pytest.raises(IncomparableError, match="plug-ins"):
        client.compare(first.id, edited.id)
    client.write_report(first.id, tmp_path / "report.html")
    assert "The plug-in that adds glare has changed" in (tmp_path / "report.html").read_text()


def test_a_run_opens_and_compares_without_its_plugin(plugin, stack, fake_checkpoint, questions):
    plugin(GLARE.format(2))
    run = stack.client.run(fake_checkpoint, questions, **GRID)
    plugin("")
    assert stack.client.get_run(run.id) == run
    assert stack.client.compare(run.id, run.id).verdict == "pass"
    with pytest.raises(InputError, match="Unknown corruption 'dusk'"):
        stack.client.create_run(fake_checkpoint, questions, **GRID)


def test_a_metric_that_fails_ends_the_run_and_loses_no_cell(
    plugin, stack, fake_checkpoint, questions
):
    source = "@vlmgauge.metric('mine', worse=None)\ndef mine(cells):\n    return {}"
    plugin(source.format("1 / 0"))
    with pytest.raises(PluginError, match=r"metric 'mine' .* raised ZeroDivisionError"):
        stack.client.run(fake_checkpoint, questions, corruptions="none")
    plugin(source.format("cells.severity + 2"))
    run = stack.client.run(fake_checkpoint, questions, corruptions="none")
    assert (run.summary.cells.cached, run.summary.metrics["mine"].value) == (6, 2)


TASK = """
@vlmgauge.task("toy")
class Toy(vlmgauge.Task):
    default_corruptions = ("none",)

    async def examine(self, item, spec, model):
        reply = await super().examine(item, spec, model)
        return {}
"""


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("reply.probs", "returned tuple, not a Reply"),
        ("vlmgauge.Reply(probs=(0.5, 0.5))", "it has 2 probs for 4 options"),
        ("vlmgauge.Reply(probs=(1, 1, 1, 1))", "its probs add up to 4"),
        ("reply.with_values(size=1)", "its value 'size' is not among the task's `values`"),
        ("reply.nothing", "raised AttributeError"),
    ],
)
def test_a_tasks_wrong_reply_names_it(plugin, stack, fake_checkpoint, questions, result, message):
    plugin(TASK.format(result))
    with pytest.raises(PluginError, match=rf"task 'toy' of the plug-in .*mine\.py .*{message}"):
        stack.client.run(fake_checkpoint, questions, task="toy")


def test_a_task_takes_rotations_and_is_kept_apart(plugin, stack, fake_checkpoint, questions):
    def run(**options):
        return stack.client.run(fake_checkpoint, questions, rotate_options=True, **options)

    plugin(TASK.format("reply"))
    plain, toy = run(corruptions="none"), run(task="toy")
    assert (toy.summary.task, toy.summary.metrics) == ("toy", plain.summary.metrics)
    assert run(task="toy").summary.cells.computed == 0
    with pytest.raises(IncomparableError, match="task"):
        stack.client.compare(plain.id, toy.id)
    plugin(TASK.format("reply.with_values()"))
    assert run(task="toy").summary.cells.computed == 24
    assert len(run(task="toy", modes="all").summary.slices["mode"]) == 3


def test_modes_and_faithfulness_wrap_a_plugins_task(plugin, stack, tmp_path):
    plugin("""
        from vlmgauge.core.prompts import persuasion_prompt

        @vlmgauge.task("convincing")
        class Convincing(vlmgauge.Task):
            options, yes_no = (), True
            default_corruptions, default_modes = ("none",), ("reason_then_decide",)

            def question(self, item, spec):
                decide, reason = (persuasion_prompt(s, item.message) for s in ("decide", "reason"))
                return vlmgauge.Question(decide, reason=reason, explain=("Why?",))
    """)
    Bench(stack.backend)
    model, judge = write_persuadable(tmp_path / "model"), write_judge(tmp_path / "judge")
    options = {"judges": {"model": str(judge), "consistency": "llm"}, "editor": {"kind": "dataset"}}
    own, built_in = (
        stack.client.run(model, [example(0)], task=task, **options).summary.metrics
        for task in ("convincing", "persuasion")
    )
    assert own == {name: it for name, it in built_in.items() if "persuasion" not in name}
    assert own["sensitivity"].n == own["consistency"].n == 1
    with pytest.raises(PluginError, match="no `explain` for some answer"):
        stack.client.run(model, [example(0)], task="convincing", modes="all", **options)


@pytest.mark.parametrize(
    ("text", "grade"), [("Red  Bus.", 1), ("a red bus", 1), ("red", 0), ("", 0)]
)
def test_the_exact_scorer(text, grade):
    assert vlmgauge.Task().grade(text, ["tram", "red bus"]) == grade


def test_a_metric_of_a_misspelt_task_is_refused(plugin, stack, fake_checkpoint, questions):
    plugin("@vlmgauge.metric('mine', worse=None, task='spokn')\ndef mine(cells): ...")
    with pytest.raises(PluginError, match="is for the task 'spokn', and there is no such task"):
        stack.client.create_run(fake_checkpoint, questions)
