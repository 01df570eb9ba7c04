"""Where each finished run stands in its series, with the figures that Prometheus gets of it.

A run's own row can take a megabyte. This small copy is written in the transaction that ends the
run, so that finding a series or answering a scrape never reads those rows.
"""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from vlmgauge.comparison import grid_of
from vlmgauge.core.digests import digest_of
from vlmgauge.core.monitors import line_of, named_line
from vlmgauge.core.names import as_label
from vlmgauge.core.records import Record
from vlmgauge.core.runs import Run
from vlmgauge.core.summary import Estimate, JudgeAgreement
from vlmgauge.core.verdicts import Verdict
from vlmgauge.metrics.registry import metric_named
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.database import Database, in_chunks

_members = tables.series_runs

STATES_WITH_FIGURES = ("succeeded", "stopped_early")
_EXPORTED_DIMENSIONS = ("corruption", "severity", "condition")


class Stamp(NamedTuple):
    """Enough of a run to place it in its series."""

    id: str
    series: str
    line: str
    dataset: str
    grid: str
    named: bool
    state: str
    at: float
    """Orders the runs. It is when this one finished, unless the clock had been set back."""
    verdict: Verdict | None

    @classmethod
    def of(cls, run: Run) -> Self | None:
        """None for a run that has no grid yet, or was imported with no line."""
        if run.provenance is None or not (line := line_of(run)):
            return None
        grid = digest_of(grid_of(run.provenance))[:8]
        return cls(
            id=run.id,
            # The grid holds a digest of the items, so their file's name plays no part.
            series=digest_of([line, grid]),
            line=line,
            dataset=as_label(run.provenance.dataset_name),
            grid=grid,
            named=bool(named_line(run)),
            state=run.state,
            at=(run.finished_at or run.created_at).timestamp(),
            verdict=run.comparison.verdict if run.comparison else None,
        )


class Figures(Record):
    """What Prometheus gets of one run."""

    metrics: dict[str, Estimate]
    slices: dict[str, dict[str, dict[str, float | None]]]
    """By dimension, then value, then metric."""
    identities: dict[str, str]
    """Of the plug-ins' metrics."""
    illusory_gains: int
    judged_roles: list[str]
    judge_agreement: tuple[JudgeAgreement, ...]
    progress: float
    finished_at: float | None

    @classmethod
    def of(cls, run: Run, slices: Mapping[str, Any]) -> Self:
        """`slices` are the summary's as plain JSON, since making records of them all is slow."""
        summary = run.summary
        return cls(
            metrics=summary.metrics,
            slices={
                dimension: {
                    value: {
                        name: figure.get("value")
                        for name, figure in figures.items()
                        if metric_named(name).exported == "sliced"
                    }
                    for value, figures in slices.get(dimension, {}).items()
                }
                for dimension in _EXPORTED_DIMENSIONS
            },
            identities=run.provenance.metrics if run.provenance else {},
            illusory_gains=len(summary.illusory_gains),
            judged_roles=summary.judged_roles,
            judge_agreement=summary.judge_agreement,
            progress=summary.cells.done / max(summary.cells.planned, 1),
            finished_at=run.finished_at.timestamp() if run.finished_at else None,
        )


class SeriesStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def stamps(self, series: str | None = None) -> list[Stamp]:
        """Of one series or of all, oldest first."""
        columns = [_members.c[name] for name in Stamp._fields[1:]]
        query = sa.select(_members.c.run_id, *columns).order_by("at", "run_id")
        if series:
            query = query.where(_members.c.series == series)
        with self._database.reading() as connection:
            return [Stamp(*row) for row in connection.execute(query).all()]

    def figures(self, run_ids: Sequence[str]) -> dict[str, Figures]:
        query = sa.select(_members.c.run_id, _members.c.figures)
        with self._database.reading() as connection:
            return {
                row.run_id: Figures.model_validate(row.figures)
                for chunk in in_chunks(run_ids)
                for row in connection.execute(query.where(_members.c.run_id.in_(chunk)))
            }

    def set_inconclusive(self, run_id: str) -> None:
        """For a run that should have had a verdict, and could not be given one."""
        statement = sa.update(_members).where(_members.c.run_id == run_id)
        with self._database.writing() as connection:
            connection.execute(statement.values(verdict="inconclusive"))

    def enter(self, connection: sa.Connection, run: Run, slices: Mapping[str, Any]) -> None:
        """Add a run to its series. One that is there already keeps its place."""
        if (stamp := Stamp.of(run)) is None:
            return
        newest = connection.scalar(sa.select(sa.func.max(_members.c.at))) or 0
        if newest > time.time():
            # The clock has been set back, so only the order of arrival can be trusted.
            stamp = stamp._replace(at=math.nextafter(newest, math.inf))
        # Another label would start another series in Prometheus, so the first name stays.
        names = sa.select(_members.c.dataset).where(_members.c.series == stamp.series)
        if (dataset := connection.scalar(names.limit(1))) is not None:
            stamp = stamp._replace(dataset=dataset)
        row = stamp._asdict()
        row["run_id"] = row.pop("id")
        figures = Figures.of(run, slices).model_dump(mode="json")
        results = {"verdict": stamp.verdict, "figures": figures}
        insert = self._database.insert(_members).values(row | results)
        connection.execute(insert.on_conflict_do_update(index_elements=["run_id"], set_=results))

    def withdraw(self, connection: sa.Connection, run_id: str) -> None:
        connection.execute(sa.delete(_members).where(_members.c.run_id == run_id))
