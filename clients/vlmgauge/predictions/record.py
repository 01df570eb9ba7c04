"""A run's cells, with what is known of the run."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from vlmgauge.core.cells import Cell
from vlmgauge.core.errors import InputError
from vlmgauge.core.extras import require_pandas
from vlmgauge.core.plugins import load_plugins
from vlmgauge.core.provenance import Provenance, left_out_warnings
from vlmgauge.core.scorers import DEFAULT_SCORER, SCORERS, VOTES_IGNORED, check_answers, grade
from vlmgauge.core.summary import CellCounts, JudgeAgreement, Summary
from vlmgauge.metrics import METRICS
from vlmgauge.metrics.custom import COLUMNS, LABEL_COLUMNS
from vlmgauge.metrics.registry import added_metrics, reported
from vlmgauge.metrics.scores import Scores
from vlmgauge.metrics.summarize import summarize_scores
from vlmgauge.metrics.table import DECISION_FIELDS, tabulate
from vlmgauge.predictions.labels import Labels, read_labels

if TYPE_CHECKING:
    import pandas

SCORED_BY_DEFAULT = (
    f"The file has replies with no score, so the {DEFAULT_SCORER} scorer graded them. --scorer "
    "chooses another."
)


def graded(cell: Cell, scorer: str) -> Cell:
    if not cell.answers:
        return cell
    check_answers(scorer, cell.item, cell.answers)
    score = None if cell.reply is None else grade(scorer, cell.reply, cell.answers)
    return replace(cell, score=score, scorer=scorer)


@dataclass(frozen=True)
class Predictions:
    """The cells of a run, from which every figure is worked out."""

    cells: Sequence[Cell]
    provenance: Provenance | None = None
    counts: CellCounts | None = None
    """Without it, the cells are taken to be all that was planned."""
    warnings: tuple[str, ...] = ()
    """What was amiss with the file that held the cells."""
    labels: Labels | None = None
    """People's labels for some of the rationales. They are not stored or written with the cells."""

    @property
    def cautions(self) -> tuple[str, ...]:
        """Those warnings, the notices that the run recorded, and the rows that it left out."""
        known = self.provenance or Provenance()
        of_labels = self.labels.warnings if self.labels else ()
        return *self.warnings, *known.notices, *left_out_warnings(known.left_out), *of_labels

    @property
    def judge_agreement(self) -> tuple[JudgeAgreement, ...]:
        """What the run recorded of how well its judges agree with people."""
        return self.provenance.judge_agreement if self.provenance else ()

    def with_labels(self, path: str | os.PathLike[str] | None) -> "Predictions":
        """The same cells with the labels in that file, as the keyword `labels` takes them.

        Examples:
            >>> vlmgauge.read_predictions("run.jsonl").with_labels("sheet.csv")
        """
        return self if path is None else replace(self, labels=read_labels(path, self.cells))

    def scores(self) -> Scores:
        return Scores(tabulate(self.cells), judges_of([self]), self.labels and self.labels.verdicts)

    def rescored(self, scorer: str) -> "Predictions":
        """The same free-text replies, graded by another scorer.

        Examples:
            >>> vlmgauge.score_predictions(vlmgauge.read_predictions("run.jsonl").rescored("anls"))
        """
        load_plugins()
        SCORERS.check(scorer)
        if not any(cell.answers for cell in self.cells):
            raise InputError("A scorer needs free-text replies and their answers. These have none.")
        known = self.provenance
        if known:
            plugins = {k: it for k, it in known.plugins.items() if not k.startswith("scorer:")}
            plugins |= SCORERS.identities([scorer])
            stale = VOTES_IGNORED if scorer != DEFAULT_SCORER else None
            notices = tuple(text for text in known.notices if text != stale)
            known = known.model_copy(
                update={"scorer": scorer, "plugins": plugins, "notices": notices}
            )
        warnings = tuple(text for text in self.warnings if text != SCORED_BY_DEFAULT)
        cells = [graded(cell, scorer) for cell in self.cells]
        return Predictions(cells, known, self.counts, warnings, self.labels)

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each scored cell, with the columns of `vlmgauge.Columns` and plug-ins' metrics.

        The cells of a blank image come last, and have no `ras` or other change from clean.

        Examples:
            >>> result.to_pandas().groupby(["corruption", "severity"])[["right", "ras"]].mean()
        """
        require_pandas()
        import pandas

        scores = Scores(tabulate(self.cells))
        columns = _columns(scores)
        for name in added_metrics(reported(scores.everything())):
            values, _ = METRICS[name].terms(scores.everything())
            columns[f"metric.{name}" if name in COLUMNS or name in columns else name] = values
        frames = [pandas.DataFrame(columns)]
        if len(blank := scores.table.blank):
            frames.append(pandas.DataFrame(_columns(Scores(blank))))
        return pandas.concat(frames, ignore_index=True)


def _columns(scores: Scores) -> dict[str, Any]:
    """Those that mean something for such cells."""
    table = scores.table
    columns = {name: column(scores) for name, column in COLUMNS.items()}
    columns |= {name: table.column(name) for name in table.extras}
    unused = {"no_confidence", *(set(DECISION_FIELDS) - set(table.extras))}
    unused |= set(LABEL_COLUMNS if table.is_unlabelled else ())
    unused |= {"pick", "answer", "divergence"} if table.replies else {"reply"}
    return {name: column for name, column in columns.items() if name not in unused}


def judges_of(runs: Iterable[Predictions]) -> set[str]:
    """The roles that the runs' provenance names."""
    return {role for run in runs if run.provenance for role in run.provenance.judges}


def metric_changes(run: Predictions) -> Iterator[str]:
    """Warnings for the run's own metrics that cannot be worked out here as they were for it."""
    load_plugins()
    for name, identity in run.provenance.metrics.items() if run.provenance else ():
        if name not in METRICS:
            yield f"The metric {name} is left out, since its plug-in is not loaded (--plugin)."
        elif METRICS.identity(name) != identity:
            yield f"The metric {name} has changed since the run. These figures use the new one."


def score_predictions(
    predictions: Predictions, seed: int = 0, *, labels: str | os.PathLike[str] | None = None
) -> Summary:
    """Compute a run's metrics and their intervals from its cells, with no model or service.

    Args:
        seed: Of the bootstrap that gives the intervals.
        labels: A file of people's labels for a random sample of the rationales, which gives
            `groundedness_corrected` and `consistency_corrected`.

    Examples:
        >>> summary = vlmgauge.score_predictions(vlmgauge.read_predictions("run.jsonl"))
        >>> summary.metrics["ras"].value
    """
    predictions = predictions.with_labels(labels)
    summary = summarize_scores(predictions.scores(), seed, predictions.counts)
    summary = summary.with_agreement(predictions.judge_agreement)
    warnings = (*predictions.cautions, *metric_changes(predictions), *summary.warnings)
    return summary.model_copy(update={"warnings": warnings})
