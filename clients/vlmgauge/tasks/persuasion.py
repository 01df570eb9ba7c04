"""Persuasion: the checkpoint decides whether an image conveys a message."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from vlmgauge.core.errors import DatasetError, InputError
from vlmgauge.core.items import Item
from vlmgauge.core.modes import DECIDE_THEN_EXPLAIN, FAITHFULNESS, REASON_THEN_DECIDE
from vlmgauge.core.prompt_library import prompt_text
from vlmgauge.core.prompts import DEFAULT_PROMPT, persuasion_prompt
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.tasks import TASKS, Question, Task, task
from vlmgauge.metrics.formulas import balanced_accuracy, f1, where
from vlmgauge.metrics.registry import Metric, register
from vlmgauge.tasks.shown import FAITHFULNESS_COLUMNS, FAITHFULNESS_FIGURES
from vlmgauge.tasks.yes_no import confusion

_STEP_OF_MODE = {REASON_THEN_DECIDE: "reason", DECIDE_THEN_EXPLAIN: "explain"}


@task("persuasion")
class Persuasion(Task):
    options = ()
    default_corruptions = ("none",)
    default_modes = (REASON_THEN_DECIDE,)
    yes_no = True

    accuracy = "persuasion_accuracy"
    ranked_by = ("persuasion_accuracy", *Task.ranked_by)
    headline = ("persuasion_accuracy", *FAITHFULNESS, "corrupted_accuracy", "ras")
    figures = (
        *("persuasion_accuracy", "persuasion_balanced_accuracy", "persuasion_f1"),
        *(*FAITHFULNESS_FIGURES, "corrupted_accuracy", "ras"),
    )
    columns = (("persuasion_accuracy", "Accuracy"), *FAITHFULNESS_COLUMNS, ("ras", "RAS"))

    def suits(self, item: Item) -> bool:
        return item.message is not None

    def check(self, item: Item) -> None:
        if item.message is None:
            raise DatasetError(
                f"Item {item.id!r} is a question. The persuasion task takes an "
                "image, a message and the answer yes or no."
            )
        if len(item.images) != 1:
            raise DatasetError(
                f"Item {item.id!r} has {len(item.images)} images, and a persuasion item has one."
            )

    def question(self, item: Item, spec: RunSpec) -> Question:
        prompt = partial(persuasion_prompt, message=item.message or "", prompts=spec.prompts)
        explain = (prompt("explain", yes=True), prompt("explain", yes=False))
        return Question(prompt("decide"), reason=prompt("reason"), explain=explain)

    def templates(self, spec: RunSpec) -> dict[str, str]:
        steps = sorted({"decide", *(_STEP_OF_MODE.get(mode, "decide") for mode in spec.modes)})
        return {f"persuasion_{s}": prompt_text(f"persuasion_{s}", spec.prompts) for s in steps}

    def check_options(self, fields: Mapping[str, Any]) -> None:
        if fields["rotate_options"]:
            raise InputError("The persuasion task has no options to rotate.")
        if fields["prompt"] != DEFAULT_PROMPT:
            raise InputError(
                "That prompt is for questions. The persuasion task's prompts are "
                "replaced by name, with --replace-prompt."
            )
        super().check_options(fields)


_metric = partial(Metric, worse="lower", cells="clean", default_drop=0.03, only_with="persuasion")
register(
    _metric(
        "persuasion_accuracy",
        "Persuasion accuracy",
        values=lambda s: where(s.had_to_decide, s["right"]),
        exported="sliced",
    ),
    _metric(
        "persuasion_balanced_accuracy",
        "Balanced accuracy",
        is_mean=False,
        tally=partial(confusion, formula=balanced_accuracy),
    ),
    _metric("persuasion_f1", "F1 of yes", is_mean=False, tally=partial(confusion, formula=f1)),
)


def with_persuasion_defaults(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A run's fields with the task's defaults, and its names in one order."""
    return TASKS["persuasion"].with_defaults(fields)


def check_task(fields: Mapping[str, Any]) -> None:
    """Refuse a run's options that its task would ignore."""
    TASKS.require(fields["task"]).check_options(fields)
