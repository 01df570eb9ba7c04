"""Writes the report of predictions in hand, or of stored runs."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from vlmgauge.comparison import compare
from vlmgauge.core.errors import InputError, NotFoundError, StateError
from vlmgauge.core.runs import Run
from vlmgauge.core.verdicts import Comparison, Policy
from vlmgauge.metrics.registry import metric_named
from vlmgauge.predictions import Predictions, score_predictions
from vlmgauge.predictions.writing import write_whole
from vlmgauge.report.exhibits import Source
from vlmgauge.report.subject import Result, Subject, alone, compared


class Runs(Protocol):
    """A client, or the evaluator's own store."""

    def get_run(self, run_id: str) -> Run: ...

    def predictions(self, run_id: str) -> Predictions: ...


def write_report(
    predictions: Predictions,
    path: str | os.PathLike[str],
    *,
    baseline: Predictions | None = None,
    policy: Policy | None = None,
    early_stop: bool = False,
    seed: int | None = None,
    labels: str | os.PathLike[str] | None = None,
    baseline_labels: str | os.PathLike[str] | None = None,
) -> None:
    """Write one self-contained HTML file. With `baseline`, it reports their comparison.

    Predictions hold no images. `Client.write_report` shows those of a stored run. The other
    keywords are as for `compare`.

    Examples:
        >>> vlmgauge.write_report(after, "report.html", baseline=before)
    """
    before = None if baseline is None else Result(baseline)
    sides = labelled(Result(predictions), before, labels, baseline_labels)
    save(subject_of(*sides, policy, early_stop, seed), path)


def labelled(
    result: Result,
    baseline: Result | None,
    labels: str | os.PathLike[str] | None,
    baseline_labels: str | os.PathLike[str] | None,
) -> tuple[Result, Result | None]:
    if baseline is None and baseline_labels is not None:
        raise InputError("The baseline's labels apply to a comparison. Give a baseline.")
    return result.with_labels(labels), baseline and baseline.with_labels(baseline_labels)


def stored_result(runs: Runs, reference: str) -> Result:
    run = runs.get_run(reference)
    return Result(runs.predictions(run.id), run)


def subject_of(
    result: Result,
    baseline: Result | None = None,
    policy: Policy | None = None,
    early_stop: bool = False,
    seed: int | None = None,
    runs: Runs | None = None,
) -> Subject:
    """A gate is set beside its own baseline in `runs`, unless another is given."""
    seed = result.seed if seed is None else seed
    if baseline is not None:
        sides = (baseline.predictions, result.predictions)
        comparison = compare(*sides, policy, early_stop=early_stop, seed=seed)
        return compared(baseline, result, comparison, seed)
    if policy is not None or early_stop:
        raise InputError("A policy and early stopping apply to a comparison. Give a baseline.")
    run = result.run
    if run and run.baseline_run == run.id:
        # A monitor's first run is its own baseline, which leaves nothing to compare.
        return alone(replace(result, run=run.model_copy(update={"comparison": None})), seed)
    if runs and run and run.comparison and run.baseline_run:
        try:
            baseline = stored_result(runs, run.baseline_run)
        except (NotFoundError, StateError):
            return alone(result, seed)
        return compared(baseline, result, _corrected(run.comparison, result, seed), seed)
    return alone(result, seed)


def _corrected(verdict: Comparison, candidate: Result, seed: int) -> Comparison:
    """A gate's verdict stands as it was given, and later labels only add to its figures."""
    if (labels := candidate.predictions.labels) is None:
        return verdict
    own = score_predictions(candidate.predictions, seed)
    added = {name: it for name, it in own.metrics.items() if metric_named(name).needs == "labels"}
    return verdict.with_agreement(own.judge_agreement).model_copy(
        update={
            "candidate": verdict.candidate | added,
            "warnings": (*verdict.warnings, *labels.warnings),
        }
    )


def save(subject: Subject, path: str | os.PathLike[str], source: Source | None = None) -> None:
    # Here, so that `import vlmgauge` does not wait for Jinja.
    from vlmgauge.report.rendering import Report

    page = Report(subject, source).file()
    write_whole(Path(path), lambda file: file.write(page))
