"""The task: what a checkpoint is asked about an item, and what counts as right."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np
from pydantic import Field

from vlmgauge.core.cells import DEFAULT_TASK
from vlmgauge.core.errors import InputError, PluginError
from vlmgauge.core.items import Item
from vlmgauge.core.modes import MODE_OPTIONS, with_mode_defaults
from vlmgauge.core.prompts import DEFAULT_PROMPT, render_prompt
from vlmgauge.core.records import Record
from vlmgauge.core.registry import Registry

if TYPE_CHECKING:
    from vlmgauge.core.specs import RunSpec

Prompt: TypeAlias = str | tuple[str | int, ...]
"""Text, which follows the item's images; or parts, in which a number stands for that image."""


class Question(NamedTuple):
    """What a task asks. The checkpoint answers with one label."""

    prompt: Prompt
    labels: tuple[str, ...] = ()
    """By default a letter for each of the item's options, or yes and no in a yes/no task."""
    reason: str = ""
    """For the `reason_then_decide` mode: asks for a rationale, which `prompt` then follows."""
    explain: tuple[str, ...] = ()
    """For the `decide_then_explain` mode: for each answer, asks why it was given."""


class Reply(Record):
    """What the checkpoint made of a question. The one that a task returns becomes the cell."""

    probs: tuple[float, ...] = ()
    """One for each label, summing to 1."""
    option_mass: float | None = None
    """How much of the checkpoint's probability was on the labels at all."""
    margin: float | None = None
    """In a yes/no task: logit(yes) − logit(no)."""
    rationale: str | None = None
    truncated: bool = False
    """Whether the limit on tokens cut the rationale short."""
    values: dict[str, float] = Field(default_factory=dict)
    """The task's own numbers, for its metrics to read."""

    @property
    def pick(self) -> int:
        return self.probs.index(max(self.probs)) if self.margin is None else int(self.margin < 0)

    def with_values(self, **values: float) -> Self:
        """A copy with more of the task's own numbers: `reply.with_values(length=12)`."""
        return self.model_validate(dict(self) | {"values": self.values | values})


class Respondent(Protocol):
    """The checkpoint as a task sees it. It is shown the item's images, under the cell's condition.

    Every call is cached, and batched with those of other cells.
    """

    async def ask(self, question: Question) -> Reply:
        """Ask in the cell's prompting mode."""
        ...

    async def generate(self, prompt: Prompt, max_tokens: int = 32) -> str:
        """Have it answer in its own words."""
        ...


class Task:
    """The base of every task. As it stands it asks a multiple-choice question.

    A subclass overrides `question` to ask in another way, or `examine` to take several steps.
    One instance serves every run, so it must keep no state.
    """

    name = ""
    options: tuple[str, ...] = ("prompt", "rotate_options")
    """The run options that it takes, of those that not every task does."""
    default_corruptions: tuple[str, ...] = ("all",)
    default_modes: tuple[str, ...] = ()
    """With any, it takes the modes and faithfulness, and its questions need prompts for them."""
    yes_no = False
    """Whether an item's two options are yes and then no, to be asked for as words."""
    generates = False
    """Whether it calls `generate`. That is slow, so fewer of its cells are in flight at once."""
    scorer = "exact"
    """What `grade` uses."""
    values: tuple[str, ...] = ()
    """The names in its replies' `values`."""

    accuracy = "clean_accuracy"
    """Its name for the share of right answers on clean images."""
    ranked_by: tuple[str, ...] = ("corrupted_accuracy", "clean_accuracy")
    """A leaderboard goes by the first of these that has a figure."""
    headline: tuple[str, ...] = (
        *("clean_accuracy", "corrupted_accuracy", "ras", "silent_degradation_rate"),
    )
    """The metrics that lead a report, a breakdown and a line's history."""
    figures: tuple[str, ...] = (
        *("clean_accuracy", "plain_accuracy", "circular_accuracy", "corrupted_accuracy"),
        *("corrupted_circular_accuracy", "accuracy_shift", "ras", "ras_destructive"),
        *("ras_corrective", "ras_scaled", "silent_degradation_rate", "clean_ece"),
        *("corrupted_ece", "position_bias"),
    )
    """The metrics that a terminal lists."""
    columns: tuple[tuple[str, str], ...] = (
        ("clean_accuracy", "Clean acc."),
        ("corrupted_accuracy", "Corrupted acc."),
        ("ras", "RAS"),
    )
    """The metrics in a terminal's breakdowns, with headings that fit 80 columns."""

    def check(self, item: Item) -> None:
        """Raise a `DatasetError` for an item that the task cannot take."""

    def question(self, item: Item, spec: "RunSpec") -> Question:
        """It is also given a few drawn shapes as items, to find the checkpoint's answer prefix."""
        return Question(render_prompt(spec.prompt, item))

    async def examine(self, item: Item, spec: "RunSpec", model: Respondent) -> Reply:
        """One item under one condition. The reply needs a probability for each of its options."""
        return await model.ask(self.question(item, spec))

    def grade(self, text: str, answers: Sequence[str]) -> float:
        """How right a generated answer is, from 0 to 1."""
        with SCORERS.calling(self.scorer):
            grade: object = SCORERS.require(self.scorer)(text, answers)
        if not isinstance(grade, Real | np.bool_) or not 0 <= float(grade) <= 1:
            raise SCORERS.fault(self.scorer, f"returned {grade!r}, not a number from 0 to 1.")
        return float(grade)

    def templates(self, spec: "RunSpec") -> dict[str, str]:
        """The named prompts that the run uses, for its provenance."""
        return {}

    def with_defaults(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """A run's fields, with the task's defaults filled in."""
        filled = with_mode_defaults(fields, self.default_modes) if self.default_modes else fields
        return {**filled, "corruptions": fields.get("corruptions") or self.default_corruptions}

    def takes(self, option: str) -> bool:
        """Whether a run of this task may set that option."""
        return option in self.options or (bool(self.default_modes) and option in MODE_OPTIONS)

    def check_options(self, fields: Mapping[str, Any]) -> None:
        """Refuse a run's options that the task would ignore."""
        optional = {*MODE_OPTIONS, *(name for task in TASKS.values() for name in task.options)}
        given = [name for name in fields if name in optional and fields[name]]
        if refused := [n for n in given if not self.takes(n) and fields[n] != DEFAULT_PROMPT]:
            takers = " or ".join(name for name, task in TASKS.items() if task.takes(refused[0]))
            raise InputError(
                f"Only the {takers} task takes {' and '.join(refused)}. Add --task {takers}."
            )


Scorer: TypeAlias = Callable[[str, Sequence[str]], float]
TASKS: Registry[Task] = Registry("task")
SCORERS: Registry[Scorer] = Registry("scorer")

_T = TypeVar("_T", bound=type[Task])
_S = TypeVar("_S", bound=Scorer)


def task(name: str, *, version: int | str = 1) -> Callable[[_T], _T]:
    """Add a task: a subclass of `vlmgauge.Task`, which `--task NAME` then runs.

    Example:
        >>> @vlmgauge.task("terse")
        ... class Terse(vlmgauge.Task):
        ...     def question(self, item, spec):
        ...         prompt = f"{item.question} Say one of: {', '.join(item.options)}."
        ...         return vlmgauge.Question(prompt, labels=item.options)
    """

    def register(task_type: _T) -> _T:
        if not (isinstance(task_type, type) and issubclass(task_type, Task)):
            raise PluginError(f"The task {name!r} must be a subclass of vlmgauge.Task.")
        instance = task_type()
        instance.name = name
        TASKS.register(name, instance, version=version, code=task_type)
        return task_type

    return register


def scorer(name: str, *, version: int | str = 1) -> Callable[[_S], _S]:
    """Add a scorer: a function `(text, answers)` that says how right the text is, from 0 to 1.

    A task names it in `Task.scorer`, and applies it with `Task.grade`.

    Example:
        >>> @vlmgauge.scorer("contains")
        ... def contains(text, answers):
        ...     return any(answer in text for answer in answers)
    """

    def register(function: _S) -> _S:
        SCORERS.register(name, function, version=version, code=function)
        return function

    return register


@scorer("exact")
def _exact(text: str, answers: Sequence[str]) -> float:
    """Equal to one of the answers, but for case, spacing and a full stop at the end."""
    said, *right = (" ".join(one.casefold().split()).removesuffix(".") for one in (text, *answers))
    return said in right


def task_named(name: str = DEFAULT_TASK) -> Task:
    """For showing results. A task whose plug-in is absent is shown as the base task is."""
    if name in TASKS:
        return TASKS[name]
    absent = Task()
    absent.name = name
    return absent
