"""The figures of one run."""

from typing import Any

from pydantic import Field, model_validator

from vlmgauge.core.cells import DEFAULT_TASK
from vlmgauge.core.records import Record


class Estimate(Record):
    """A figure with its 95% interval. `value` is None, never 0, when nothing was scored."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0


class JudgeAgreement(Record):
    """How well a judge's verdicts matched those of people, on one set of labels."""

    role: str
    labels: str
    """A short name for the set that people labelled."""
    balanced_accuracy: Estimate


class CellCounts(Record):
    """How far a run has got. A cached cell came from an earlier run, or an earlier attempt."""

    planned: int = 0
    computed: int = 0
    cached: int = 0
    failed: int = 0

    @property
    def done(self) -> int:
        return self.computed + self.cached + self.failed

    @property
    def complete(self) -> bool:
        """Whether every planned cell has a result."""
        return self.failed == 0 and self.done >= self.planned


class Summary(Record):
    """A run's figures by name, their breakdowns, and the reasons to doubt them."""

    metrics: dict[str, Estimate] = Field(default_factory=dict)
    slices: dict[str, dict[str, dict[str, Estimate]]] = Field(default_factory=dict)
    """By dimension, then value, then metric: `slices["corruption"]["fog"]["ras"]`."""
    cells: CellCounts = CellCounts()
    illusory_gains: tuple[str, ...] = ()
    """Conditions, as `fog:3`, where accuracy rose while RAS is negative."""
    warnings: tuple[str, ...] = ()
    task: str = DEFAULT_TASK

    @model_validator(mode="before")
    @classmethod
    def _name_the_task(cls, fields: Any) -> Any:
        """Version 0.1 stored no task here, and had only these two."""
        if not isinstance(fields, dict) or fields.get("task"):
            return fields
        is_persuasion = "persuasion_accuracy" in fields.get("metrics", ())
        return fields | {"task": "persuasion" if is_persuasion else DEFAULT_TASK}
