"""The task: what a checkpoint is asked about an item, and what counts as right."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

from pydantic import Field

from vlmgauge.core.cells import DEFAULT_TASK
from vlmgauge.core.errors import DatasetError, InputError, PluginError
from vlmgauge.core.items import YES_NO, Item
from vlmgauge.core.modes import (
    DECIDE_THEN_EXPLAIN,
    MODE_OPTIONS,
    REASON_THEN_DECIDE,
    with_mode_defaults,
    with_modes,
)
from vlmgauge.core.prompt_library import prompt_text
from vlmgauge.core.prompts import DEFAULT_PROMPT, check_prompt, mode_prompt, render_prompt
from vlmgauge.core.records import Record
from vlmgauge.core.registry import Registry
from vlmgauge.core.scorers import DEFAULT_SCORER, grade

if TYPE_CHECKING:
    from vlmgauge.core.specs import RunSpec

Prompt: TypeAlias = str | tuple[str | int, ...]
"""Text, which follows the item's images; or parts, in which a number stands for that image."""

DEFAULT_REPLY_TOKENS = 64
_FREE_TEXT_OPTIONS = ("scorer", "reply_tokens")
_MODE_PROMPTS = {REASON_THEN_DECIDE: "question_reason", DECIDE_THEN_EXPLAIN: "question_explain"}
# The options whose default is not empty, and so does not show that they were given.
_DEFAULTS = {"prompt": DEFAULT_PROMPT, "reply_tokens": DEFAULT_REPLY_TOKENS}


def prompt_parts(prompt: Prompt, images: int) -> tuple[str | int, ...]:
    return (*range(images), prompt) if isinstance(prompt, str) else prompt


class Question(NamedTuple):
    """What a task asks. The checkpoint answers with one label or, in free text, in words."""

    prompt: Prompt
    labels: tuple[str, ...] = ()
    """By default a letter for each of the item's options, or yes and no in a yes/no task."""
    reason: str = ""
    """For `reason_then_decide`: asks for a rationale, which `prompt` then follows."""
    explain: tuple[str, ...] = ()
    """For `decide_then_explain`: asks why each answer was given. Both have defaults."""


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
    text: str | None = None
    """In free text: the answer, in place of `probs`. The run's scorer grades it."""
    confidence: float | None = None
    """The probability of `text`, if the back end gives one."""
    text_truncated: bool = False
    bounded: bool = False
    """An endpoint did not list some label. Keep it in a reply that you make from this one."""

    @property
    def pick(self) -> int:
        """The number of the label that was chosen."""
        return self.probs.index(max(self.probs)) if self.margin is None else int(self.margin < 0)

    def with_values(self, **values: float) -> Self:
        """A copy with more of the task's own numbers: `reply.with_values(length=12)`."""
        return self.model_validate(dict(self) | {"values": self.values | values})


class Respondent(Protocol):
    """The checkpoint as a task sees it. It is shown the item's images, under the cell's condition.

    Every call is cached, and batched with those of other cells. If the checkpoint is still thinking
    at the end of its budget, the call does not return, and the cell is counted as unanswered.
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
    default_prompt = DEFAULT_PROMPT
    default_corruptions: tuple[str, ...] = ("all",)
    default_modes: tuple[str, ...] = ()
    """With any, it checks faithfulness by default. With none, it asks directly by default."""
    yes_no = False
    """Whether an item's two options are yes and then no, to be asked for as words."""
    free_text = False
    """Whether its items have no options, so that `ask` gives a written answer."""
    needs_labels = True
    generates = False
    """Whether it calls `generate`. That is slow, so fewer of its cells are in flight at once."""
    scorer = DEFAULT_SCORER
    """What `grade` uses, and in free text the default of `--scorer`."""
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
        *("corrupted_ece", "position_bias", "answer_flip_rate", "divergence"),
    )
    """The metrics that a terminal lists."""
    columns: tuple[tuple[str, str], ...] = (
        ("clean_accuracy", "Clean acc."),
        ("corrupted_accuracy", "Corrupted acc."),
        ("ras", "RAS"),
    )
    """The metrics in a terminal's breakdowns, with headings that fit 80 columns."""

    @property
    def is_lettered(self) -> bool:
        """Whether its prompt lists the options."""
        return not (self.yes_no or self.free_text)

    @property
    def open_questions(self) -> bool:
        """Whether, of a file with both kinds of question, it takes those that have no options."""
        return self.free_text

    def suits(self, item: Item) -> bool:
        """Whether a run that names no task takes this one, for a dataset of such items."""
        return False

    def prepare(self, item: Item) -> Item:
        """The item as the task asks it. This comes before `check`."""
        return item

    def check(self, item: Item) -> None:
        """Raise a `DatasetError` for an item that the task cannot take."""

    def question(self, item: Item, spec: "RunSpec") -> Question:
        """It is also given a few drawn shapes as items, to find the checkpoint's answer prefix."""
        return Question(render_prompt(spec.prompt, item))

    def reason_prompt(self, item: Item, spec: "RunSpec") -> Prompt:
        """For a `Question` that has no `reason`."""
        template = prompt_text(_MODE_PROMPTS[REASON_THEN_DECIDE], spec.prompts)
        return mode_prompt(template, item, lettered=self.is_lettered)

    def explain_prompt(self, item: Item, spec: "RunSpec", answer: str) -> Prompt:
        """For a `Question` that has no `explain`."""
        template = prompt_text(_MODE_PROMPTS[DECIDE_THEN_EXPLAIN], spec.prompts)
        return mode_prompt(template, item, lettered=self.is_lettered, answer=answer)

    async def examine(self, item: Item, spec: "RunSpec", model: Respondent) -> Reply:
        """One item under one condition. The reply needs `probs` or, in free text, `text`."""
        return await model.ask(self.question(item, spec))

    def grade(self, text: str, answers: Sequence[str]) -> float:
        """How right a generated answer is, from 0 to 1."""
        return grade(self.scorer, text, answers)

    def templates(self, spec: "RunSpec") -> dict[str, str]:
        """The named prompts that the run uses, for its provenance."""
        used = (_MODE_PROMPTS[mode] for mode in spec.modes if mode in _MODE_PROMPTS)
        return {name: prompt_text(name, spec.prompts) for name in used}

    def with_defaults(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """A run's fields, with the task's defaults filled in."""
        modes = self.default_modes
        filled = with_mode_defaults(fields, modes) if modes else with_modes(fields)
        filled["corruptions"] = fields.get("corruptions") or self.default_corruptions
        if fields.get("prompt", DEFAULT_PROMPT) == DEFAULT_PROMPT:
            filled["prompt"] = self.default_prompt
        if self.takes("scorer"):
            filled["scorer"] = fields.get("scorer") or self.scorer
        return filled

    def takes(self, option: str) -> bool:
        """Whether a run of this task may set that option."""
        if option in _FREE_TEXT_OPTIONS:
            return self.free_text
        return option in self.options or option in MODE_OPTIONS

    def check_options(self, fields: Mapping[str, Any]) -> None:
        """Refuse a run's options that the task would ignore."""
        own = (name for task in TASKS.values() for name in task.options)
        optional = {*MODE_OPTIONS, *_FREE_TEXT_OPTIONS, *own}
        given = [n for n in fields if n in optional and fields[n] and fields[n] != _DEFAULTS.get(n)]
        if refused := [name for name in given if not self.takes(name)]:
            takers = " or ".join(name for name, task in TASKS.items() if task.takes(refused[0]))
            raise InputError(
                f"Only the {takers} task takes {' and '.join(refused)}. Add --task {takers}."
            )
        if self.takes("prompt") and self.is_lettered:
            check_prompt(fields["prompt"])
        elif "prompt" in given and "{options}" in fields["prompt"]:
            raise InputError(f"The {self.name} task lists no options. Take {{options}} out.")


TASKS: Registry[Task] = Registry("task", dashes=True)

_T = TypeVar("_T", bound=type[Task])


def task(name: str, *, version: int | str = 1) -> Callable[[_T], _T]:
    """Add a task: a subclass of `vlmgauge.Task`, which `--task NAME` then runs.

    Examples:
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


def default_task(item: Item) -> str:
    """The task of a run that names none, from its dataset's first item."""
    # A plug-in that happens to be loaded must not change what such a run does.
    suited = (name for name, it in TASKS.items() if not TASKS.is_plugin(name) and it.suits(item))
    return next(suited, DEFAULT_TASK)


def check_fit(task: Task, item: Item) -> None:
    """Refuse an item of another kind than the task asks."""
    with TASKS.calling(task.name):
        task.check(item)
    if task.free_text == bool(item.options):
        has, needs = ("has options", "none") if item.options else ("has no options", "some")
        raise DatasetError(
            f"Item {item.id!r} {has}, and the {task.name} task needs {needs}. "
            f"Use --task {default_task(item)}."
        )
    if task.yes_no and [option.casefold() for option in item.options] != list(YES_NO):
        raise DatasetError(
            f"The {task.name} task needs the options yes and then no, and item {item.id!r} "
            f"has {', '.join(item.options)}."
        )
    if task.needs_labels and not item.is_labelled:
        raise DatasetError(f"The {task.name} task needs answers, and item {item.id!r} has none.")


def task_named(name: str = DEFAULT_TASK) -> Task:
    """For showing results. A task whose plug-in is absent is shown as the base task is."""
    if name in TASKS:
        return TASKS[name]
    absent = Task()
    absent.name = name
    return absent
