"""A run's cells, with what is known of the run."""

from collections.abc import Sequence
from dataclasses import dataclass

from vlmgauge.cells import Cell
from vlmgauge.metrics import summarize
from vlmgauge.provenance import Provenance
from vlmgauge.summary import CellCounts, Summary


@dataclass(frozen=True)
class Predictions:
    cells: Sequence[Cell]
    provenance: Provenance | None = None
    counts: CellCounts | None = None
    """Without it, the cells are taken to be all that was planned."""
    warnings: tuple[str, ...] = ()
    """What was amiss with the file that held the cells."""


def score_predictions(predictions: Predictions, seed: int = 0) -> Summary:
    summary = summarize(predictions.cells, seed=seed, counts=predictions.counts)
    return summary.model_copy(update={"warnings": (*predictions.warnings, *summary.warnings)})
