"""What a browser sees of every service: its front page, and its errors."""

import asyncio
import json
from http import HTTPStatus
from typing import Any

from google.protobuf.descriptor import ServiceDescriptor
from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlmgauge.report.rendering import SERVED_POLICY, render_page
from vlmgauge_services.hosting.openapi import describe_service

PAGE_HEADERS = {"content-security-policy": SERVED_POLICY, "cache-control": "no-store"}

_SIGN_IN = (
    "Load the page again, and when the browser asks, give a read or write token as the password, "
    "with any user name. Whoever runs this server has the tokens."
)


def page_response(template: str, package: str, **context: Any) -> Response:
    """`package` has the template. This blocks."""
    page = render_page(template, served=True, package=package, **context)
    return HTMLResponse(page, headers=PAGE_HEADERS)


def front_page(service: ServiceDescriptor, has_runs: bool) -> Response:
    name, api = service.name.removesuffix("Service").lower(), describe_service(service)
    return page_response("front.html", __package__, name=name, api=api, has_runs=has_runs)


def wants_page(scope: Scope) -> bool:
    """The API's routes answer with JSON, even to a browser."""
    accepted = Headers(scope=scope).get("accept", "")
    return "text/html" in accepted and not scope["path"].startswith("/v1/")


class ErrorPages:
    """Makes a page of every error that `app` answers with, or raises before it has answered.

    It works on the responses, since they come from the guard, the gateway, Starlette and BentoML.
    """

    def __init__(self, app: ASGIApp, has_runs: bool) -> None:
        self._app = app
        self._has_runs = has_runs

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start: Message = {"status": 500, "headers": []}
        body = bytearray()

        async def hold_errors(message: Message) -> None:
            if message["type"] == "http.response.start":
                start.update(message)
            if start["status"] < 400:
                await send(message)
            else:
                body.extend(message.get("body", b""))

        try:
            await self._app(scope, receive, hold_errors)
        finally:
            if start["status"] >= 400:
                page = await asyncio.to_thread(self._page, scope, start, body)
                await page(scope, receive, send)

    def _page(self, scope: Scope, start: Message, body: bytearray) -> Response:
        status, headers = HTTPStatus(start["status"]), Headers(raw=start["headers"])
        page = page_response(
            "error.html",
            __package__,
            status=status,
            cause=_cause(scope, status, body),
            has_runs=self._has_runs,
        )
        page.status_code = status
        # These hold the challenge that makes a browser ask for a password.
        page.raw_headers += [it for it in headers.raw if it[0].decode() not in page.headers]
        return page


def _cause(scope: Scope, status: HTTPStatus, body: bytearray) -> str:
    if status == HTTPStatus.UNAUTHORIZED:
        tried = "authorization" in Headers(scope=scope)
        return f"This server {'does not know that' if tried else 'needs a'} token. {_SIGN_IN}"
    try:
        return str(json.loads(body)["error"]["message"])
    except (ValueError, KeyError, TypeError):
        # The error is not one of ours, and its own words would only repeat its status.
        if status < 500:
            return f"There is no page at {scope['path']}."
        return f"The service failed to make {scope['path']}. Its log has the cause."
