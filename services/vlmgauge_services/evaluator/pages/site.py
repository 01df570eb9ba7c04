"""Answers the pages' requests: the runs, one run, the model lines and a line's history.

With `?live`, a page gives only the part of it that changes, which static/live.js asks for.

While its tab is visible, a page asks every 1.5 seconds, or up to every 10 if the answer is slow.
The first visit to a report reads all the run's cells. For over 20,000 of them, that visit gets a
waiting page, with status 202.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from importlib.resources import files
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import InputError, NotFoundError, StateError
from vlmgauge.core.monitors import line_of
from vlmgauge.core.runs import Run
from vlmgauge.report.explorer.index import CellIndex
from vlmgauge.report.explorer.listing import listed_ids, listing
from vlmgauge.report.gallery import as_shown
from vlmgauge.report.rendering import scripts
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.pages.checkpoints import checkpoint_facts
from vlmgauge_services.evaluator.pages.history import history_of
from vlmgauge_services.evaluator.pages.reports import Reports
from vlmgauge_services.evaluator.runs.active import ActiveRuns
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.hosting.pages import PAGE_HEADERS, page_response

_RUNS_LISTED = 50


class Site:
    def __init__(self, context: Context, active: ActiveRuns) -> None:
        self._context = context
        self._active = active
        self._reports = Reports(context)

    async def runs(self, request: Request) -> Response:
        after = request.query_params.get("after", "")
        stored, token = await asyncio.to_thread(self._context.store.runs.page, _RUNS_LISTED, after)
        runs = [self._active.find(run.id) or run for run in stored]
        return await self._page(request, "runs.html", runs=runs, after=after, next_page=token)

    async def lines(self, request: Request) -> Response:
        return await self._page(request, "lines.html")

    async def run(self, request: Request) -> Response:
        reference = request.path_params["id"]
        if not _is_poll(request):
            run = await self._active.get(reference)
        elif polled := self._active.find(reference) or await self._brief(reference):
            run = polled
        else:
            return await self._page(request, "deleted.html", run_id=reference)
        # A report is made from the store, which may not have the run's end yet.
        if not run.ended or self._active.find(run.id):
            return await self._page(request, "progress.html", run=run)
        if not _is_poll(request) or "preparing" in request.query_params:
            if (page := await self._reports.page(run)) is None:
                waiting = await self._page(request, "preparing.html", run=run)
                waiting.status_code = HTTPStatus.ACCEPTED
                return waiting
            if not _is_poll(request):
                return HTMLResponse(page, headers=PAGE_HEADERS)
        return await self._page(request, "beside_report.html", run=run)

    async def cells(self, request: Request) -> Response:
        index = await self._index(request)
        return _json(await asyncio.to_thread(listing, index, request.query_params))

    async def ids(self, request: Request) -> Response:
        index = await self._index(request)
        return _json(await asyncio.to_thread(listed_ids, index, request.query_params))

    async def item(self, request: Request) -> Response:
        item_id = request.query_params.get("id", "")
        markup = await self._reports.item(request.path_params["id"], item_id)
        return HTMLResponse(markup, headers=PAGE_HEADERS)

    async def previews(self, request: Request) -> Response:
        exhibit = await self._reports.exhibit(request.path_params["id"], request.query_params)
        return _json(as_shown(exhibit))

    async def download(self, request: Request) -> Response:
        run = await self._active.get(request.path_params["id"])
        saving = {"content-disposition": f'attachment; filename="{run.id}.html"'}
        return HTMLResponse(await self._reports.file(run), headers=PAGE_HEADERS | saving)

    async def history(self, request: Request) -> Response:
        if not (line := request.query_params.get("line")):
            raise InputError("Name a model line, as in /history?line=NAME.")
        found = await asyncio.to_thread(history_of, self._context.store, line)
        # A page that is open outlives its line's last run.
        if not (found.grids or found.unprepared or _is_poll(request)):
            raise NotFoundError(f"No run belongs to the model line {line!r}.")
        return await self._page(request, "history.html", history=found)

    async def asset(self, request: Request) -> Response:
        name = request.path_params["name"]
        if name == "live.js":
            text = await asyncio.to_thread((files(__package__) / "static" / name).read_bytes)
            # It is small, and its address stays the same from one version to the next.
            return Response(text, 200, {"cache-control": "no-cache"}, "text/javascript")
        if (script := (await asyncio.to_thread(scripts)).get(name)) is None:
            raise NotFoundError(f"There is no asset named {name!r}.")
        # The pages link to it with its digest, so an upgrade changes the address.
        headers = {"cache-control": "private, max-age=31536000, immutable"}
        return Response(script.text, headers=headers, media_type="text/javascript")

    async def _brief(self, run_id: str) -> Run | None:
        return await asyncio.to_thread(next, self._context.store.runs.briefs([run_id]), None)

    async def _page(self, request: Request, template: str, **context: Any) -> Response:
        store, is_poll = self._context.store, _is_poll(request)
        return await asyncio.to_thread(render, store, template, is_poll=is_poll, **context)

    async def _index(self, request: Request) -> CellIndex:
        index = await self._reports.index(request.path_params["id"])
        # An open page would otherwise give the counts against clean as those against a baseline.
        if request.query_params.get("legend", index.legend.digest) != index.legend.digest:
            raise StateError("The run or its baseline has changed. Load the page again.")
        return index


def _json(content: object) -> Response:
    return Response(json.dumps(content), headers=PAGE_HEADERS, media_type="application/json")


def _is_poll(request: Request) -> bool:
    return "live" in request.query_params


def render(store: Store, template: str, *, is_poll: bool = False, **context: Any) -> Response:
    return page_response(
        template,
        __package__,
        layout="fragment.html" if is_poll else "page.html",
        catalog=store.catalog.read(),
        checkpoint_facts=checkpoint_facts,
        digest_of=digest_of,
        line_of=line_of,
        **context,
    )


PAGES: dict[str, Callable[[Any, Request], Awaitable[Response]]] = {
    "/runs": lambda servicer, request: servicer.site.runs(request),
    "/runs/{id}": lambda servicer, request: servicer.site.run(request),
    "/runs/{id}/report.html": lambda servicer, request: servicer.site.download(request),
    "/runs/{id}/cells": lambda servicer, request: servicer.site.cells(request),
    "/runs/{id}/ids": lambda servicer, request: servicer.site.ids(request),
    "/runs/{id}/item": lambda servicer, request: servicer.site.item(request),
    "/runs/{id}/previews": lambda servicer, request: servicer.site.previews(request),
    "/lines": lambda servicer, request: servicer.site.lines(request),
    "/history": lambda servicer, request: servicer.site.history(request),
    "/assets/{name}": lambda servicer, request: servicer.site.asset(request),
}
