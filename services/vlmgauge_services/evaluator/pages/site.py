"""Answers the pages' requests: the runs, one run, and a model line's history."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from cachetools import TTLCache
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from vlmgauge.comparison import grid_of
from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import InputError, NotFoundError, StateError
from vlmgauge.core.monitors import line_of
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.runs import Run
from vlmgauge.metrics.registry import metric_named
from vlmgauge.predictions import Predictions
from vlmgauge.report import plotting
from vlmgauge.report.exhibits import Exhibit, Shot
from vlmgauge.report.phrasing import in_full
from vlmgauge.report.plotting import Json, label
from vlmgauge.report.rendering import SERVED_POLICY, Report, render_page, scripts
from vlmgauge.report.subject import figure_of
from vlmgauge.report.writing import stored_result, subject_of
from vlmgauge.tasks.shown import task_shown
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.runs import results
from vlmgauge_services.evaluator.runs.active import ActiveRuns
from vlmgauge_services.evaluator.runs.exhibits import find_exhibits
from vlmgauge_services.evaluator.store import Store

_MOST_RUNS = 200
_MOST_TICKS = 4


@dataclass(frozen=True)
class Grid:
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
    runs = list(islice((run for run in store.runs.every() if line_of(run) == line), _MOST_RUNS + 1))
    if not runs:
        raise NotFoundError(f"No run belongs to the model line {line!r}.")
    grids: dict[str, Grid] = {}
    for run in runs[:_MOST_RUNS]:
        if known := run.provenance:
            grids.setdefault(digest_of(grid_of(known)), Grid(known, [])).runs.append(run)
    unprepared = [run for run in runs[:_MOST_RUNS] if run.provenance is None]
    cut_at = _MOST_RUNS if len(runs) > _MOST_RUNS else None
    return History(line, list(grids.values()), unprepared, cut_at)


def _chart(runs: Sequence[Run], metric: str) -> Json:
    """Runs are evenly spaced, since checkpoints come in bursts."""
    places = range(0, len(runs), -(-len(runs) // _MOST_TICKS))
    x = plotting.axis(
        tickvals=list(places),
        ticktext=[f"{runs[place].created_at:%d %b<br>%H:%M}" for place in places],
        range=[-0.5, len(runs) - 0.5],
        showgrid=False,
        zeroline=False,
    )
    traces = [_trace(runs, metric, state) for state in ("succeeded", "stopped_early")]
    return plotting.chart(traces, x, plotting.metric_axis(metric), 220)


def _trace(runs: Sequence[Run], metric: str, state: str) -> Json:
    shown = {place: run for place, run in enumerate(runs) if run.state == state}
    figures = [figure_of(run.summary.metrics, metric) for run in shown.values()]
    failed = [bool(run.comparison and run.comparison.verdict == "fail") for run in shown.values()]
    whole = state == "succeeded"
    return plotting.points(
        list(shown),
        [figure.value for figure in figures],
        [
            label(run.id, in_full(metric, figure) + ", an estimate" * (not whole))
            for run, figure in zip(shown.values(), figures, strict=True)
        ],
        name=state,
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


_RUNS_LISTED = 50
_REPORTS_KEPT = 8
_REPORT_SECONDS = 120
_HEADERS = {"content-security-policy": SERVED_POLICY, "cache-control": "no-store"}


class Site:
    def __init__(self, context: Context, active: ActiveRuns) -> None:
        self._context = context
        self._active = active
        self._reports: TTLCache[object, bytes] = TTLCache(_REPORTS_KEPT, _REPORT_SECONDS)
        # A report holds all of a run's cells, so making one at a time bounds the memory.
        self._making = asyncio.Lock()

    async def runs(self, request: Request) -> Response:
        after = request.query_params.get("after", "")
        stored, token = await asyncio.to_thread(self._context.store.runs.page, _RUNS_LISTED, after)
        runs = [self._active.find(run.id) or run for run in stored]
        return await _page("runs.html", runs=runs, after=after, next_page=token)

    async def run(self, request: Request) -> Response:
        run = await self._active.get(request.path_params["id"])
        if not run.ended:
            return await _page("progress.html", run=run)
        if "live" in request.query_params:
            # The progress page only needs to learn that the run has ended.
            return HTMLResponse("", headers=_HEADERS)
        return HTMLResponse(await self._report(run, served=True), headers=_HEADERS)

    async def download(self, request: Request) -> Response:
        run = await self._active.get(request.path_params["id"])
        saving = {"content-disposition": f'attachment; filename="{run.id}.html"'}
        return HTMLResponse(await self._report(run, served=False), headers=_HEADERS | saving)

    async def history(self, request: Request) -> Response:
        if not (line := request.query_params.get("line")):
            raise InputError("Name a model line, as in /history?line=NAME.")
        found = await asyncio.to_thread(history_of, self._context.store, line)
        return await _page("history.html", history=found)

    async def asset(self, request: Request) -> Response:
        name = request.path_params["name"]
        if (script := (await asyncio.to_thread(scripts)).get(name)) is None:
            raise NotFoundError(f"There is no asset named {name!r}.")
        # The pages link to it with its digest, so an upgrade changes the address.
        headers = {"cache-control": "private, max-age=31536000, immutable"}
        return Response(script.text, headers=headers, media_type="text/javascript")

    async def _report(self, run: Run, *, served: bool) -> bytes:
        loop, stored = asyncio.get_running_loop(), _StoredRuns(self._context.store)

        def fetch(run_id: str, shots: Sequence[Shot], shot_bytes: int) -> list[Exhibit]:
            finding = find_exhibits(self._context, run_id, shots, shot_bytes)
            return asyncio.run_coroutine_threadsafe(finding, loop).result()

        def make() -> tuple[bytes, bool]:
            report = Report(subject_of(stored_result(stored, run.id), runs=stored), fetch)
            return report.html(served=served), not report.gallery.notes

        key = (run.id, run.finished_at, run.summary.cells, run.baseline_run, served)
        async with self._making:
            if (page := self._reports.get(key)) is None:
                page, whole = await asyncio.to_thread(make)
                if whole:
                    self._reports[key] = page
        return page


class _StoredRuns:
    def __init__(self, store: Store) -> None:
        self._store = store

    def get_run(self, run_id: str) -> Run:
        return self._store.runs.get(run_id).run

    def predictions(self, run_id: str) -> Predictions:
        if not (run := self.get_run(run_id)).ended:
            raise StateError(f"Run {run.id} has no report while it is {run.state}.")
        return results.predictions_of(self._store, run)


async def _page(template: str, **context: Any) -> Response:
    page = await asyncio.to_thread(
        render_page, template, served=True, package=__package__, line_of=line_of, **context
    )
    return HTMLResponse(page, headers=_HEADERS)


PAGES: dict[str, Callable[[Any, Request], Awaitable[Response]]] = {
    "/runs": lambda servicer, request: servicer.site.runs(request),
    "/runs/{id}": lambda servicer, request: servicer.site.run(request),
    "/runs/{id}/report.html": lambda servicer, request: servicer.site.download(request),
    "/history": lambda servicer, request: servicer.site.history(request),
    "/assets/{name}": lambda servicer, request: servicer.site.asset(request),
}
