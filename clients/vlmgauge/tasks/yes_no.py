"""Yes/no questions, as POPE and MME ask them: the answer is read from the two words."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import YES_NO, Item
from vlmgauge.core.prompts import YES_NO_PROMPT
from vlmgauge.core.scorers import normalise
from vlmgauge.core.tasks import Task, task
from vlmgauge.metrics.formulas import Floats, f1, where
from vlmgauge.metrics.intervals import Tally
from vlmgauge.metrics.registry import Metric, register
from vlmgauge.metrics.scores import Slice


@task("yes-no")
class YesNo(Task):
    options = ("prompt",)
    default_prompt = YES_NO_PROMPT
    yes_no = True
    needs_labels = False
    headline = ("clean_accuracy", "yes_f1", "corrupted_accuracy", "ras")
    figures = ("clean_accuracy", "yes_f1", "yes_rate", *Task.figures[1:])

    @property
    def open_questions(self) -> bool:
        return True

    def suits(self, item: Item) -> bool:
        return bool(item.options and item.answers)

    def prepare(self, item: Item) -> Item:
        """An item with no options gets the two, as one of an unlabelled file needs."""
        if item.options:
            return item
        said = set(map(normalise, item.answers))
        if len(said) > 1 or not said <= set(YES_NO):
            raise DatasetError(
                f"The yes-no task needs the answer yes or no, and item {item.id!r} has "
                f"{', '.join(map(repr, sorted(said)))}. Use --task free-text."
            )
        return replace(item, options=YES_NO, answer=YES_NO.index(said.pop()) if said else None)

    def check(self, item: Item) -> None:
        if item.message is not None:
            raise DatasetError(f"Item {item.id!r} has a message and no question. Use persuasion.")


def confusion(s: Slice, *, formula: Callable[[Floats], Floats]) -> Tally:
    """A figure of hits, misses, false alarms and rejections. No answer counts as the wrong one."""
    chosen = s.had_to_decide & ~np.isnan(s["right"])
    is_no = s.scores.table.rows["answer"][s.rows] == YES_NO.index("no")
    outcome = 2 * is_no + (is_no == (s["right"] == 1))
    sums = s.by_image(chosen, s["weight"], outcome, 4)
    weight = sums.sum(axis=1)
    with np.errstate(invalid="ignore"):
        value = float(formula(sums.sum(axis=0)))
    if np.isnan(value):
        return Tally(sums, weight, int(chosen.sum()), (0.0, 1.0), formula, None)
    imagined = np.eye(4) * weight[weight > 0].mean()
    return Tally(sums, weight, int(chosen.sum()), (0.0, 1.0), formula, value, imagined)


_metric = partial(Metric, cells="clean", only_with="yes-no", exported="sliced")
register(
    _metric("yes_f1", "F1 of yes", "lower", default_drop=0.03, is_mean=False,
            tally=partial(confusion, formula=f1),
            meaning="An unanswered cell counts as the wrong answer."),
    _metric("yes_rate", "Answers that are yes", None,
            values=lambda s: where(s.decided, s.said_yes)),
)  # fmt: skip
