"""Runs, and the other resources that the evaluator keeps."""

import re
from datetime import datetime
from typing import Any, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field, field_validator, model_validator

from vlmgauge.comparison import Comparison, Policy
from vlmgauge.conditions import (
    CORRUPTIONS,
    SEVERITIES,
    Condition,
    check_severity,
    expand_corruptions,
)
from vlmgauge.datasets import ReadReport, Selection
from vlmgauge.edits import EditorSpec
from vlmgauge.errors import InputError, RunError, error_named
from vlmgauge.judging import JudgeSpec
from vlmgauge.persuasion import check_task, with_persuasion_defaults
from vlmgauge.prompt_library import check_prompts
from vlmgauge.prompts import DEFAULT_PROMPT, check_prompt
from vlmgauge.provenance import Provenance
from vlmgauge.records import ModelName, Record
from vlmgauge.summary import Summary

MAX_SEED = 2**32 - 1
_NAME = re.compile(r"(?!run-)[A-Za-z0-9][A-Za-z0-9._-]{0,99}")

RunState: TypeAlias = Literal[
    "preparing",
    "running",
    "succeeded",
    "stopped_early",
    "incomplete",
    "failed",
    "cancelled",
    "interrupted",
]
ACTIVE_STATES: tuple[RunState, ...] = ("preparing", "running")


class Gate(Record):
    """What a run is compared with, and by which rules."""

    baseline: ModelName
    baseline_revision: str = ""
    baseline_answer_prefix: str | None = None
    policy: Policy | None = None
    early_stop: bool = False


class RunSpec(Record):
    """What a run evaluates. proto/vlmgauge/v1/run.proto describes each field."""

    model_config = ConfigDict(extra="forbid")

    model: ModelName
    dataset: str = Field(min_length=1)
    task: Literal["robustness", "persuasion"] = "robustness"
    corruptions: tuple[str, ...] = CORRUPTIONS
    severities: tuple[int, ...] = SEVERITIES
    seed: int = Field(default=0, ge=0, le=MAX_SEED)
    selection: Selection = Selection()
    rotate_options: bool = False
    max_side: int | None = Field(default=None, ge=1, le=2**31)
    revision: str = ""
    dtype: str = ""
    processor_options: dict[str, str] = Field(default_factory=dict)
    answer_prefix: str | None = None
    prompt: str = DEFAULT_PROMPT
    engine: Literal["fast", "reference"] = "fast"
    line: str = ""
    no_cache: bool = False
    gate: Gate | None = None
    adapter: str = ""
    backend: Literal["", "transformers", "vllm"] = ""
    modes: tuple[str, ...] = ()
    faithfulness: tuple[str, ...] = ()
    rationale_tokens: int | None = Field(default=None, ge=1, le=8192)
    prompts: dict[str, str] = Field(default_factory=dict)
    judges: JudgeSpec | None = None
    editor: EditorSpec | None = None

    @model_validator(mode="before")
    @classmethod
    def _fill_in_task_defaults(cls, fields: Any) -> Any:
        is_persuasion = isinstance(fields, dict) and fields.get("task") == "persuasion"
        return with_persuasion_defaults(fields) if is_persuasion else fields

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        check_task(dict(self))
        check_prompts(self.prompts)
        return self

    @field_validator("corruptions")
    @classmethod
    def _order_corruptions(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        # On the wire an empty list means "not given", so "none" has to stay spelt out.
        return expand_corruptions(names or ("all",)) or ("none",)

    @field_validator("severities")
    @classmethod
    def _order_severities(cls, severities: tuple[int, ...]) -> tuple[int, ...]:
        for severity in severities:
            check_severity(severity)
        return tuple(sorted(set(severities))) or SEVERITIES

    @field_validator("backend", mode="before")
    @classmethod
    def _auto_is_no_choice(cls, name: object) -> object:
        return "" if name == "auto" else name

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, template: str) -> str:
        check_prompt(template)
        return template

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """The corrupted conditions of the grid."""
        names = expand_corruptions(self.corruptions)
        return tuple(Condition(name, severity) for name in names for severity in self.severities)


class Failure(Record):
    kind: str
    message: str


class Run(Record):
    """A run at one moment."""

    id: str
    state: RunState
    spec: RunSpec | None = None
    activity: str = ""
    provenance: Provenance | None = None
    summary: Summary = Summary()
    seconds_left: float | None = None
    failure: Failure | None = None
    baseline_run: str = ""
    comparison: Comparison | None = None
    created_at: datetime
    finished_at: datetime | None = None
    line: str = ""

    @property
    def ended(self) -> bool:
        return self.state not in ACTIVE_STATES

    def raise_for_state(self) -> None:
        """Raise unless the run did all that was asked. A gate's verdict is a separate matter."""
        if self.state in ("succeeded", "stopped_early"):
            return
        if self.failure is not None:
            raise error_named(self.failure.kind, self.failure.message)
        cells = self.summary.cells
        if self.comparison and not cells.failed:
            raise RunError(f"Run {self.id} is {self.state}. {' '.join(self.comparison.blockers)}")
        raise RunError(
            f"Run {self.id} is {self.state}: {cells.computed + cells.cached:,} of "
            f"{cells.planned:,} cells were scored, and {cells.failed:,} failed."
        )


class StoredDataset(Record):
    """A dataset that the evaluator holds."""

    id: str
    name: str
    digest: str
    item_count: int
    report: ReadReport
    created_at: datetime


class Baseline(Record):
    name: str
    run_id: str
    promoted_at: datetime


def check_baseline_name(name: str) -> None:
    check_name(name, "baseline")


def check_name(name: str, kind: str) -> None:
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a {kind}. Use up to 100 letters, digits, dots, dashes and "
            "underscores, and do not start with 'run-'."
        )
