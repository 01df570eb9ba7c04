"""What a run is asked to do."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from vlmgauge.core.cells import DEFAULT_TASK
from vlmgauge.core.conditions import (
    CORRUPTIONS,
    SEVERITIES,
    Condition,
    check_severity,
    expand_corruptions,
)
from vlmgauge.core.edits import EditorSpec
from vlmgauge.core.errors import InputError
from vlmgauge.core.judges import JudgeSpec
from vlmgauge.core.modes import DIRECT
from vlmgauge.core.prompt_library import check_prompts
from vlmgauge.core.prompts import DEFAULT_PROMPT, check_prompt
from vlmgauge.core.records import ModelName, Record
from vlmgauge.core.tasks import SCORERS, TASKS
from vlmgauge.core.verdicts import Policy


class Selection(Record):
    categories: tuple[str, ...] = ()
    splits: tuple[str, ...] = ()
    sample: int | None = Field(default=None, ge=1)
    """Draw this many items, from each category in proportion to its size."""
    limit: int | None = Field(default=None, ge=1)
    """Keep only the first so many."""


MAX_SEED = 2**32 - 1


class Gate(Record):
    """What a run is compared with, and by which rules."""

    baseline: ModelName
    baseline_revision: str = ""
    baseline_answer_prefix: str | None = None
    policy: Policy | None = None
    early_stop: bool = False


class CheckpointSpec(Record):
    """A checkpoint, and how it is loaded and read."""

    model: ModelName
    revision: str = ""
    adapter: str = ""
    backend: str = ""
    dtype: str = ""
    processor_options: dict[str, str] = Field(default_factory=dict)
    answer_prefix: str | None = None

    @field_validator("backend", mode="before")
    @classmethod
    def _auto_is_no_choice(cls, name: object) -> object:
        return "" if name == "auto" else name


class RunSpec(CheckpointSpec):
    """What a run evaluates. proto/vlmgauge/v1/run.proto describes each field."""

    model_config = ConfigDict(extra="forbid")

    dataset: str = Field(min_length=1)
    task: str = DEFAULT_TASK
    corruptions: tuple[str, ...] = CORRUPTIONS
    severities: tuple[int, ...] = SEVERITIES
    seed: int = Field(default=0, ge=0, le=MAX_SEED)
    selection: Selection = Selection()
    rotate_options: bool = False
    max_side: int | None = Field(default=None, ge=1, le=2**31)
    prompt: str = DEFAULT_PROMPT
    engine: Literal["fast", "reference"] = "fast"
    line: str = ""
    no_cache: bool = False
    gate: Gate | None = None
    modes: tuple[str, ...] = ()
    faithfulness: tuple[str, ...] = ()
    rationale_tokens: int | None = Field(default=None, ge=1, le=8192)
    prompts: dict[str, str] = Field(default_factory=dict)
    judges: JudgeSpec | None = None
    editor: EditorSpec | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_in_task_defaults(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        task = TASKS.get(str(fields.get("task", DEFAULT_TASK)))
        # The defaults of a task that only the server has are left for the server to fill in.
        return task.with_defaults(fields) if task else {"corruptions": ()} | fields

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        # A plug-in may have changed since a run was stored, and the run must still open.
        if self.task in TASKS and not TASKS.is_plugin(self.task):
            TASKS[self.task].check_options(dict(self))
        check_prompts(self.prompts)
        return self

    @field_validator("corruptions")
    @classmethod
    def _order_corruptions(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        # On the wire an empty list means "not given", so "none" has to stay spelt out.
        return names and (expand_corruptions(names) or ("none",))

    @field_validator("severities")
    @classmethod
    def _order_severities(cls, severities: tuple[int, ...]) -> tuple[int, ...]:
        for severity in severities:
            check_severity(severity)
        return tuple(sorted(set(severities))) or SEVERITIES

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, template: str) -> str:
        check_prompt(template)
        return template

    def check_names(self) -> None:
        """Refuse what this process has no code for. Only a run that is about to start needs it."""
        task = TASKS.require(self.task)
        task.check_options(dict(self))
        SCORERS.check(task.scorer)
        for instrument in filter(None, (self.judges, self.editor)):
            instrument.check()
        if self.checks_faithfulness and not task.yes_no:
            raise InputError(
                f"Faithfulness needs a yes/no task, and {task.name} is not one. "
                "Add --faithfulness none."
            )

    @property
    def further_options(self) -> dict[str, str]:
        return {}

    @property
    def checks_faithfulness(self) -> bool:
        return bool(set(self.faithfulness) - {"none"})

    @property
    def has_rationales(self) -> bool:
        return bool(set(self.modes) - {DIRECT})

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """The corrupted conditions of the grid."""
        names = expand_corruptions(self.corruptions)
        return tuple(Condition(name, severity) for name in names for severity in self.severities)
