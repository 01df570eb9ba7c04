"""What follows from cells: summaries, comparisons, rankings, and runs that are imported."""

from collections.abc import Sequence
from datetime import UTC, datetime

from vlmgauge.comparison import compare, leaderboard
from vlmgauge.core.cells import Cell
from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import InputError, StateError
from vlmgauge.core.monitors import Publication
from vlmgauge.core.names import check_lengths
from vlmgauge.core.provenance import Provenance, left_out_warnings
from vlmgauge.core.runs import Run
from vlmgauge.core.summary import Summary
from vlmgauge.core.verdicts import Comparison, Leaderboard, Policy
from vlmgauge.metrics import summarize
from vlmgauge.predictions import Predictions, score_predictions
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.evaluator.store.cells import cell_row
from vlmgauge_services.evaluator.store.runs import new_run


def predictions_of(store: Store, run: Run, *, light: bool = False) -> Predictions:
    """`light` leaves out what no figure needs: messages, rationales and evidence."""
    cells = list(store.cells.stream(run.id, light=light))
    counts = store.cells.counts(run.id, run.summary.cells.planned)
    return Predictions(cells=cells, provenance=run.provenance, counts=counts)


def summary_of(store: Store, run: Run) -> Summary:
    assert run.spec is not None
    counts = store.cells.counts(run.id, run.summary.cells.planned)
    provenance = run.provenance or Provenance()
    cells = store.cells.stream(run.id, light=True)
    summary = summarize(cells, seed=run.spec.seed, counts=counts, judges=provenance.judges)
    # From the dataset, since a run that has not been prepared has no provenance.
    left_out = left_out_warnings(store.datasets.get(run.spec.dataset).report.left_out)
    return summary.with_agreement(provenance.judge_agreement).model_copy(
        update={
            "warnings": (*provenance.notices, *summary.warnings, *left_out),
            "task": run.spec.task,
            "breaking_drop": run.spec.breaking_drop,
        }
    )


def compare_runs(
    store: Store, baseline: str, candidate: str, policy: Policy, early_stop: bool, seed: int
) -> Comparison:
    before, after = (ended_predictions(store, reference) for reference in (baseline, candidate))
    return compare(before, after, policy, early_stop=early_stop, seed=seed)


def rank_runs(store: Store, references: Sequence[str], seed: int) -> Leaderboard:
    if len(set(references)) != len(references):
        raise InputError("A run is listed twice.")
    runs = {reference: ended_predictions(store, reference) for reference in references}
    return leaderboard(runs, seed=seed)


def ended_predictions(store: Store, reference: str) -> Predictions:
    run = store.runs.get(reference).run
    if not run.ended:
        raise StateError(f"Run {run.id} is still {run.state}. Wait for it, or cancel it.")
    return predictions_of(store, run, light=True)


def import_run(store: Store, predictions: Predictions, publication: Publication | None) -> Run:
    provenance = predictions.provenance
    check_lengths(provenance=provenance, publication=publication, **_names_in(predictions.cells))
    summary = score_predictions(predictions, seed=provenance.seed if provenance else 0)
    # By content, so that a CI job which imports its baseline every time stores it once.
    content: list[object] = [
        provenance and _as_first_released(provenance),
        summary.cells.planned,
        sorted(digest_of(cell_row("", cell, cached=False)) for cell in predictions.cells),
    ]
    run = new_run(
        state="succeeded" if summary.cells.complete else "incomplete",
        provenance=provenance,
        summary=summary,
        finished_at=datetime.now(UTC),
    )
    if publication:
        if provenance is None or predictions.counts is None:
            raise InputError("A published run needs its provenance and counts, for its grid.")
        content += [publication.line, publication.source_run]
        run = _published(run, publication)
    request_id = f"import {digest_of(content)}"
    store.runs.create_ended(run, predictions.cells, request_id)
    stored = store.runs.find_request(request_id)
    return stored.run if stored else run


def _names_in(cells: Sequence[Cell]) -> dict[str, set[str]]:
    fields = ("item", "corruption", "mode", "category", "cluster", "task_name", "scorer")
    names = {field: {getattr(cell, field) for cell in cells} for field in fields}
    return names | {"task_values": {name for cell in cells for name in cell.task_values or ()}}


def _as_first_released(provenance: Provenance) -> dict[str, object]:
    """Without the later fields where they are empty, so that an earlier import is still found."""
    later: tuple[str, ...] = (
        "plugins",
        "metrics",
        "options",
        "processor",
        "unpinned",
        "rows",
        "left_out",
    )
    later += ("scorer", "thinks", "judge_agreement", "variants")
    unused = {name for name in later if not getattr(provenance, name)}
    return provenance.model_dump(mode="json", exclude=unused)


def _published(run: Run, publication: Publication) -> Run:
    comparison, cells = publication.comparison, run.summary.cells
    stopped_early = comparison and comparison.estimated and not (cells.complete or cells.failed)
    fields = {
        "line": publication.line,
        "comparison": comparison,
        "state": "stopped_early" if stopped_early else run.state,
        # A runner whose clock is ahead must not hold the place of the latest run.
        "finished_at": min(publication.finished_at, run.created_at),
    }
    return run.model_copy(update=fields)
