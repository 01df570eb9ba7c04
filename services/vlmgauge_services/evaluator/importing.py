"""Stores cells that were computed elsewhere as a run."""

from datetime import UTC, datetime

from vlmgauge.core.errors import InputError
from vlmgauge.core.monitors import Publication
from vlmgauge.core.runs import Run
from vlmgauge.predictions import Predictions, score_predictions
from vlmgauge_services.evaluator.digests import digest_of
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.evaluator.store.cells import cell_row
from vlmgauge_services.evaluator.store.runs import new_run


def import_run(store: Store, predictions: Predictions, publication: Publication | None) -> Run:
    provenance = predictions.provenance
    summary = score_predictions(predictions, seed=provenance.seed if provenance else 0)
    # By content, so that a CI job which imports its baseline every time stores it once.
    content: list[object] = [
        provenance and provenance.model_dump(mode="json"),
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
