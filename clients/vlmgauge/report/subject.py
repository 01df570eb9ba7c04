"""What a report is about: one result, or two and the comparison between them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from vlmgauge.comparison.paired import SIDES
from vlmgauge.comparison.pairing import by_key, pair_runs
from vlmgauge.comparison.rules import apply_rule
from vlmgauge.core.cells import Cell, CellKey
from vlmgauge.core.runs import Run
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.summary import Estimate, Summary
from vlmgauge.core.tasks import Task
from vlmgauge.core.verdicts import Comparison, RuleOutcome
from vlmgauge.metrics import METRICS
from vlmgauge.metrics.registry import added_metrics, metric_named
from vlmgauge.metrics.scores import Scores
from vlmgauge.metrics.summarize import summarize_scores
from vlmgauge.predictions import Predictions
from vlmgauge.predictions.record import metric_changes
from vlmgauge.report.phrasing import is_clear
from vlmgauge.tasks.shown import task_shown

Figures = Mapping[str, Estimate]


@dataclass(frozen=True)
class Result:
    """Cells, and where they came from."""

    predictions: Predictions
    run: Run | None = None
    file: str = ""

    @property
    def model(self) -> str:
        known = self.predictions.provenance or (self.run and self.run.spec)
        return known.model if known else ""

    @property
    def origin(self) -> str:
        return self.run.id if self.run else self.file

    @property
    def seed(self) -> int:
        """The run's own, so that its intervals come out the same again."""
        return self.predictions.provenance.seed if self.predictions.provenance else 0

    def with_labels(self, path: str | os.PathLike[str] | None) -> "Result":
        return replace(self, predictions=self.predictions.with_labels(path))


@dataclass(frozen=True)
class Side:
    role: str
    """`baseline` or `candidate`, and `alone` where nothing is compared."""
    result: Result
    scores: Scores
    summary: Summary
    metrics: Figures

    @cached_property
    def cells(self) -> dict[CellKey, Cell]:
        return by_key(self.result.predictions.cells)

    @property
    def spec(self) -> RunSpec | None:
        """Only a run that was made on its server has one, and so has a dataset there."""
        return self.result.run.spec if self.result.run else None

    def key(self, row: int) -> CellKey:
        return self.scores.key(row)

    def sliced(self, dimension: str) -> Mapping[str, Figures]:
        return self.summary.slices.get(dimension, {})


@dataclass(frozen=True)
class Subject:
    sides: tuple[Side, ...]
    """Row n of each side's scores is the same cell."""
    seed: int
    comparison: Comparison | None = None

    @property
    def main(self) -> Side:
        return self.sides[-1]

    @property
    def paired(self) -> bool:
        return len(self.sides) == 2

    @property
    def spec(self) -> RunSpec | None:
        return self.main.spec or self.sides[0].spec

    @property
    def estimated(self) -> bool:
        """Whether the cells are the sample on which a gate stopped."""
        if self.comparison:
            return self.comparison.estimated
        run = self.main.result.run
        return run is not None and run.state == "stopped_early"

    @property
    def corrupted(self) -> bool:
        return bool(self.main.sliced("condition"))

    @cached_property
    def task(self) -> Task:
        return task_shown(self.main.scores.table.task, self.main.metrics)

    @property
    def has_faithfulness(self) -> bool:
        return self.main.scores.has_faithfulness

    @property
    def is_about_rationales(self) -> bool:
        """Whether the task is there for its rationales, whose cards then show every clean cell."""
        return self.has_faithfulness and bool(self.task.default_modes)

    @cached_property
    def is_unlabelled(self) -> bool:
        return self.main.scores.table.is_unlabelled

    @property
    def judge_notes(self) -> tuple[str, ...]:
        figures = self.comparison if self.comparison and self.paired else self.main.summary
        return figures.judge_notes

    @property
    def added(self) -> list[str]:
        """The metrics that plug-ins add."""
        return [name for name in added_metrics(self.main.metrics) if self.has(name)]

    def has(self, name: str) -> bool:
        """Whether any side has the figure. A sample has none that it would bias."""
        metric = metric_named(name)
        if self.estimated and not metric.is_mean and metric.cells != "clean":
            return False
        return any(figure_of(side.metrics, name).value is not None for side in self.sides)


def clearest_first(outcomes: Iterable[RuleOutcome]) -> list[RuleOutcome]:
    """A change whose interval leaves out 0 says more than one that may be chance."""
    return sorted(outcomes, key=lambda outcome: not is_clear(outcome.difference))


def turns_on_change(outcome: RuleOutcome) -> bool:
    """Whether the limit on the difference explains the outcome, and not a floor or a ceiling."""
    if outcome.rule.max_drop is None:
        return False
    if outcome.rule.metric not in METRICS:
        return outcome.rule.floor is None and outcome.rule.ceiling is None
    drop_alone = outcome.rule.model_copy(update={"floor": None, "ceiling": None})
    figures = (outcome.baseline, outcome.candidate, outcome.difference)
    is_too_large = outcome.within_noise is not None
    return is_too_large or apply_rule(drop_alone, *figures).verdict == outcome.verdict


def figure_of(figures: Figures, name: str) -> Estimate:
    return figures.get(name, Estimate())


def alone(result: Result, seed: int | None = None) -> Subject:
    """One result. A gate whose baseline is no longer stored keeps its verdict."""
    predictions, run = result.predictions, result.run
    seed = result.seed if seed is None else seed
    scores = predictions.scores()
    summary = summarize_scores(scores, seed, predictions.counts)
    summary = summary.with_agreement(predictions.judge_agreement)
    # A stored run knows more than its cells do, such as the rows that its dataset left out.
    stored = run.summary if run else Summary(warnings=tuple(metric_changes(predictions)))
    known = (*predictions.cautions, *summary.warnings, *stored.warnings)
    summary = _with_absent(summary, stored).model_copy(
        update={"warnings": tuple(dict.fromkeys(known))}
    )
    side = Side("alone", result, scores, summary, summary.metrics)
    return Subject((side,), seed, run.comparison if run else None)


def _with_absent(summary: Summary, stored: Summary) -> Summary:
    """Adds the stored figures whose plug-ins only the server has."""

    def joined(own: Figures, other: Figures) -> Figures:
        return {**own, **{name: other[name] for name in other if name not in METRICS}}

    slices = {
        dimension: {
            value: joined(figures, stored.slices.get(dimension, {}).get(value, {}))
            for value, figures in values.items()
        }
        for dimension, values in summary.slices.items()
    }
    metrics = joined(summary.metrics, stored.metrics)
    update = {"metrics": metrics, "slices": slices, "breaking_drop": stored.breaking_drop}
    return summary.model_copy(update=update)


def compared(
    baseline: Result, candidate: Result, comparison: Comparison, seed: int | None = None
) -> Subject:
    """Both sides on the cells that both scored, as the comparison took them."""
    seed = candidate.seed if seed is None else seed
    pairing, *_ = pair_runs({SIDES[0]: baseline.predictions, SIDES[1]: candidate.predictions})
    before, after = pairing.scores()
    sides = zip(
        ("baseline", "candidate"),
        (baseline, candidate),
        (before, after),
        (comparison.baseline, comparison.candidate),
        strict=True,
    )
    drop = (candidate.run.summary if candidate.run else Summary()).breaking_drop

    def summary(scores: Scores) -> Summary:
        return summarize_scores(scores, seed, None).with_breaking_drop(drop)

    subject = Subject(
        tuple(
            Side(role, result, scores, summary(scores), metrics)
            for role, result, scores, metrics in sides
        ),
        seed,
        comparison,
    )
    # For the cells behind a rule on agreement. The comparison has the figures already.
    after.baseline = before.table
    return subject
