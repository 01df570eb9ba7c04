"""The figures of one run."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import Field, computed_field, model_validator

from vlmgauge.core.breaking_points import DEFAULT_DROP, BreakingPoint, find_breaking_points
from vlmgauge.core.cells import DEFAULT_TASK
from vlmgauge.core.records import Record, validate

_ROLES = ("consistency", "groundedness", "sensitivity")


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

    def __str__(self) -> str:
        figure = self.balanced_accuracy
        if figure.value is None:
            return f"unknown on {self.labels}, which are all alike"
        interval = "" if figure.low is None else f"{figure.low:.2f} to {figure.high:.2f}, "
        return f"{figure.value:.2f} ({interval}n = {figure.n:,}) on {self.labels}"


class Judged(Record):
    """Figures that may rest on judges. Whatever shows them shows `judge_notes` too."""

    judge_agreement: tuple[JudgeAgreement, ...] = ()
    """From the run's provenance, and from its own labels. A role with none was not measured."""

    def _figure_sets(self) -> Iterable[Mapping[str, Estimate]]:
        raise NotImplementedError

    @property
    def judged_roles(self) -> list[str]:
        """The faithfulness checks that have a figure."""
        sets = list(self._figure_sets())
        return [role for role in _ROLES if any(role in it and it[role].n for it in sets)]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def judge_notes(self) -> tuple[str, ...]:
        """For each of those: how well its judge agreed with people, or that no one knows."""
        return tuple(map(self._note, self.judged_roles))

    def _note(self, role: str) -> str:
        if measured := [str(one) for one in self.judge_agreement if one.role == role]:
            return (
                f"{role.capitalize()}: the judge’s balanced accuracy against people, where chance "
                f"is 0.5, is {'; '.join(measured)}."
            )
        who = "the judge agrees"
        if role == "sensitivity":
            who = "the planner, and the judge that confirms an edit, agree"
        return f"{role.capitalize()}: how well {who} with people was not measured."

    def with_agreement(self, known: Iterable[JudgeAgreement]) -> Self:
        """A copy that also holds these."""
        joined = tuple(dict.fromkeys([*known, *self.judge_agreement]))
        return self.model_copy(update={"judge_agreement": joined})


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


class Summary(Judged):
    """A run's figures by name, their breakdowns, and the reasons to doubt them."""

    metrics: dict[str, Estimate] = Field(default_factory=dict)
    slices: dict[str, dict[str, dict[str, Estimate]]] = Field(default_factory=dict)
    """By dimension, then value, then metric: `slices["corruption"]["fog"]["ras"]`."""
    cells: CellCounts = CellCounts()
    illusory_gains: tuple[str, ...] = ()
    """Conditions, as `fog:3`, where accuracy rose while RAS is negative."""
    warnings: tuple[str, ...] = ()
    task: str = DEFAULT_TASK
    breaking_drop: float = Field(default=DEFAULT_DROP, gt=0, le=1)
    """The fall in accuracy from clean at which a corruption counts as breaking the checkpoint."""
    right_when_blank: tuple[str, ...] = ()
    """Up to 1,000 of the items that are right when clean, and on a blank image too."""
    right_when_blank_total: int = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def breaking_points(self) -> tuple[BreakingPoint, ...]:
        """One for each corruption, if the items have labels."""
        conditions = self.slices.get("condition", {})
        shifts = {name: it.get("accuracy_shift", Estimate()) for name, it in conditions.items()}
        return find_breaking_points(shifts, self.breaking_drop)

    def with_breaking_drop(self, drop: float) -> Self:
        """A copy whose `breaking_points` are for another fall in accuracy.

        Examples:
            >>> [str(point) for point in run.summary.with_breaking_drop(0.05).breaking_points]
        """
        return validate(dict(self) | {"breaking_drop": drop}, type(self))

    def _figure_sets(self) -> Iterable[Mapping[str, Estimate]]:
        return self.metrics, *self.slices.get("severity", {}).values()

    @model_validator(mode="before")
    @classmethod
    def _name_the_task(cls, fields: Any) -> Any:
        """Version 0.1 stored no task here, and had only these two."""
        if not isinstance(fields, dict) or fields.get("task"):
            return fields
        is_persuasion = "persuasion_accuracy" in fields.get("metrics", ())
        return fields | {"task": "persuasion" if is_persuasion else DEFAULT_TASK}
