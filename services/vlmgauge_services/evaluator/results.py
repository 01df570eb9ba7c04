"""What follows from stored cells: summaries, comparisons and rankings."""

from collections.abc import Sequence

from vlmgauge.comparison import compare, leaderboard
from vlmgauge.core.errors import InputError, StateError
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.runs import Run
from vlmgauge.core.summary import Summary
from vlmgauge.core.verdicts import Comparison, Leaderboard, Policy
from vlmgauge.metrics import summarize
from vlmgauge.predictions import Predictions
from vlmgauge_services.evaluator.store import Store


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
    left_out = [
        f"Rows left out of the dataset: {count:,} ({reason})."
        for reason, count in store.datasets.get(run.spec.dataset).report.left_out.items()
    ]
    return summary.model_copy(
        update={"warnings": (*provenance.notices, *summary.warnings, *left_out)}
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
