"""A model line's history: its runs, grouped by grid, and their charts."""

from collections.abc import Sequence
from dataclasses import dataclass

from vlmgauge.comparison import grid_of
from vlmgauge.core.digests import digest_of
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.runs import Run
from vlmgauge.metrics.registry import metric_named
from vlmgauge.report import plotting
from vlmgauge.report.phrasing import in_full
from vlmgauge.report.plotting import Json, label
from vlmgauge.report.subject import figure_of
from vlmgauge.tasks.shown import task_shown
from vlmgauge_services.evaluator.pages.checkpoints import checkpoint_lines, short_names
from vlmgauge_services.evaluator.store import Store

_MOST_RUNS = 200
_MOST_TICKS = 4


@dataclass(frozen=True)
class Grid:
    digest: str
    provenance: Provenance
    runs: list[Run]
    """Newest first."""

    @property
    def charts(self) -> dict[str, Json]:
        plotted = [run for run in self.runs[::-1] if run.state in ("succeeded", "stopped_early")]
        task = task_shown(self.provenance.task, (plotted or self.runs)[-1].summary.metrics)
        return {
            metric_named(name).label: _chart(
                [run for run in plotted if self._is_alike(run, name)], name
            )
            for name in (*task.headline, *self.provenance.metrics)
            if any(
                figure_of(run.summary.metrics, name).value is not None
                for run in plotted
                if self._is_alike(run, name)
            )
        }

    @property
    def judge_notes(self) -> tuple[str, ...]:
        """The runs of a grid share their judges."""
        return next(filter(None, (run.summary.judge_notes for run in self.runs)), ())

    def _is_alike(self, run: Run, metric: str) -> bool:
        """Whether it measured as the newest run did. A plug-in's metric may have been edited."""
        assert run.provenance is not None
        return run.provenance.metrics.get(metric) == self.provenance.metrics.get(metric)


@dataclass(frozen=True)
class History:
    line: str
    grids: list[Grid]
    unprepared: list[Run]
    """Those that never got as far as having a grid."""
    cut_at: int | None


def history_of(store: Store, line: str) -> History:
    members = store.catalog.read().lines.get(line, [])
    found = store.runs.briefs([member.id for member in members[:_MOST_RUNS]])
    runs = sorted(found, key=lambda run: (run.created_at, run.id), reverse=True)
    grids: dict[str, Grid] = {}
    for run in runs:
        if known := run.provenance:
            digest = digest_of(grid_of(known))
            grids.setdefault(digest, Grid(digest, known, [])).runs.append(run)
    unprepared = [run for run in runs if run.provenance is None]
    cut_at = _MOST_RUNS if len(members) > _MOST_RUNS else None
    return History(line, list(grids.values()), unprepared, cut_at)


def _chart(runs: Sequence[Run], metric: str) -> Json:
    """Runs are evenly spaced, since checkpoints come in bursts. The newest always has a tick."""
    places = range(len(runs) - 1, -1, len(runs) // -_MOST_TICKS)[::-1]
    names = short_names(runs)
    x = plotting.axis(
        tickvals=list(places),
        ticktext=[label(*names[place], f"{runs[place].created_at:%d %b}") for place in places],
        tickfont={"size": 10},
        range=[-0.5, len(runs) - 0.5],
        showgrid=False,
        zeroline=False,
    )
    traces = [_trace(runs, metric, state) for state in ("succeeded", "stopped_early")]
    return plotting.chart(traces, x, plotting.metric_axis(metric), 270)


def _trace(runs: Sequence[Run], metric: str, state: str) -> Json:
    shown = {place: run for place, run in enumerate(runs) if run.state == state}
    figures = [figure_of(run.summary.metrics, metric) for run in shown.values()]
    failed = [bool(run.comparison and run.comparison.verdict == "fail") for run in shown.values()]
    whole = state == "succeeded"
    return plotting.points(
        list(shown),
        [figure.value for figure in figures],
        [
            label(
                in_full(metric, figure) + ", an estimate" * (not whole),
                *checkpoint_lines(run),
                f"{run.id}, {run.created_at:%d %b %H:%M}",
            )
            for run, figure in zip(shown.values(), figures, strict=True)
        ],
        name=state,
        hoverlabel={"align": "left", "font": {"size": 11}},
        mode="lines+markers" if whole else "markers",
        line={"color": plotting.INK, "width": 2},
        marker={
            "size": [12 if fail else 9 for fail in failed],
            "color": [plotting.WORSE if fail else plotting.INK for fail in failed],
            "symbol": [("x" if fail else "circle") + "-open" * (not whole) for fail in failed],
            "opacity": 1,
        },
        error_y=plotting.whiskers(figures, plotting.FAINT),
        customdata=[f"/runs/{run.id}" for run in shown.values()],
    )
