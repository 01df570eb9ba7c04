"""From cells to a run's summary."""

from collections.abc import Collection, Iterable

from vlmgauge.core.cells import Cell
from vlmgauge.core.summary import CellCounts, Estimate, Summary
from vlmgauge.metrics import cautions
from vlmgauge.metrics.correction import label_agreement
from vlmgauge.metrics.formulas import ROUNDING
from vlmgauge.metrics.intervals import Resampler
from vlmgauge.metrics.registry import METRICS, added_metrics, reported, tallies
from vlmgauge.metrics.scores import Scores, Slice
from vlmgauge.metrics.table import tabulate

_ITEMS_LISTED = 1000


def summarize(
    cells: Iterable[Cell],
    *,
    seed: int = 0,
    counts: CellCounts | None = None,
    judges: Collection[str] = (),
) -> Summary:
    """Every figure of a run. The cells are read once, and their order changes nothing.

    `seed` moves the intervals only. Without `counts`, the cells given are taken as the whole plan.
    `judges` holds the roles in the provenance, so that one which covered no cell has coverage 0.

    Examples:
        >>> summarize(vlmgauge.read_predictions("run.jsonl").cells).metrics["ras"]
    """
    return summarize_scores(Scores(tabulate(cells), judges), seed, counts)


def summarize_scores(scores: Scores, seed: int, counts: CellCounts | None) -> Summary:
    table = scores.table
    resampler = Resampler(scores.clusters, seed)
    is_part = counts is not None and counts.done < counts.planned

    def figures(part: Slice) -> dict[str, Estimate]:
        # Part of a grid has more than its share of clean cells, which biases a mean over them all.
        mixed = added_metrics(METRICS) if is_part and not part.by_condition else ()
        names = [name for name in reported(part) if name not in mixed or METRICS[name].is_mean]
        return resampler.estimates(tallies(part, names))

    slices: dict[str, dict[str, dict[str, Estimate]]] = {}
    for part in scores.slices():
        slices.setdefault(part.dimension, {})[part.value] = figures(part)
    own_counts = CellCounts(
        planned=table.scored + table.failed, computed=table.scored, failed=table.failed
    )
    blind = right_when_blank(scores)
    return Summary(
        metrics=figures(scores.everything()),
        slices=slices,
        task=table.task,
        judge_agreement=tuple(label_agreement(scores, resampler, "this run")),
        cells=counts or own_counts,
        illusory_gains=tuple(
            name for name, metrics in slices.get("condition", {}).items() if _illusory(metrics)
        ),
        right_when_blank=tuple(blind[:_ITEMS_LISTED]),
        right_when_blank_total=len(blind),
        warnings=(
            *cautions.gaps(table, counts),
            *(cautions.ragged_grid(table) if counts is None or counts.complete else ()),
            *cautions.unpaired_cells(scores),
            *cautions.no_labels(table),
            *cautions.doubts(scores),
            *cautions.rationale_gaps(table),
            *cautions.thin_data(scores),
        ),
    )


def right_when_blank(scores: Scores) -> list[str]:
    """The items that are right both clean and blank, in every rotation and mode."""
    views = scores.table.views
    both = (scores.right == 1) & (scores.when_blank("right") == 1)
    right = set(scores.view[both].tolist())
    missed = {view.item for number, view in enumerate(views) if number not in right}
    return [item for item in scores.table.items if item not in missed]


def _illusory(metrics: dict[str, Estimate]) -> bool:
    gain, ras = metrics["accuracy_shift"].value, metrics["ras"].value
    return gain is not None and ras is not None and gain > ROUNDING and ras < -ROUNDING
