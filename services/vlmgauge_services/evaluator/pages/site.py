"""Answers the pages' requests."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from cachetools import TTLCache
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from vlmgauge.core.errors import InputError, NotFoundError, StateError
from vlmgauge.core.monitors import line_of
from vlmgauge.core.runs import Run
from vlmgauge.predictions import Predictions
from vlmgauge.report.exhibits import Exhibit, Shot
from vlmgauge.report.pages import SERVED_POLICY, render_page, scripts
from vlmgauge.report.rendering import Report
from vlmgauge.report.writing import stored_result, subject_of
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.pages import history
from vlmgauge_services.evaluator.runs import results
from vlmgauge_services.evaluator.runs.active import ActiveRuns
from vlmgauge_services.evaluator.runs.exhibits import find_exhibits
from vlmgauge_services.evaluator.store import Store

_RUNS_LISTED = 50
_REPORTS_KEPT = 8
_REPORT_SECONDS = 120
_HEADERS = {"content-security-policy": SERVED_POLICY, "cache-control": "no-store"}


class Site:
    def __init__(self, context: Context, runner: ActiveRuns) -> None:
        self._context = context
        self._runner = runner
        self._reports: TTLCache[object, bytes] = TTLCache(_REPORTS_KEPT, _REPORT_SECONDS)
        # A report holds all of a run's cells, so making one at a time bounds the memory.
        self._making = asyncio.Lock()

    async def runs(self, request: Request) -> Response:
        after = request.query_params.get("after", "")
        stored, token = await asyncio.to_thread(self._context.store.runs.page, _RUNS_LISTED, after)
        runs = [self._runner.find(run.id) or run for run in stored]
        return await _page("runs.html", runs=runs, after=after, next_page=token)

    async def run(self, request: Request) -> Response:
        run = await self._runner.get(request.path_params["id"])
        if not run.ended:
            return await _page("progress.html", run=run)
        if "live" in request.query_params:
            # The progress page only needs to learn that the run has ended.
            return HTMLResponse("", headers=_HEADERS)
        return HTMLResponse(await self._report(run, served=True), headers=_HEADERS)

    async def download(self, request: Request) -> Response:
        run = await self._runner.get(request.path_params["id"])
        saving = {"content-disposition": f'attachment; filename="{run.id}.html"'}
        return HTMLResponse(await self._report(run, served=False), headers=_HEADERS | saving)

    async def history(self, request: Request) -> Response:
        if not (line := request.query_params.get("line")):
            raise InputError("Name a model line, as in /history?line=NAME.")
        found = await asyncio.to_thread(history.history_of, self._context.store, line)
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
