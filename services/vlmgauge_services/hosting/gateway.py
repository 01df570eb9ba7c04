"""Serves a servicer over HTTP: JSON for messages, and server-sent events for streams."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any

from google.protobuf.descriptor import (
    Descriptor,
    FieldDescriptor,
    MethodDescriptor,
    ServiceDescriptor,
)
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from google.protobuf.message import Message
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Match, Route
from starlette.types import Scope

from vlmgauge.core.errors import BusyError, InputError, VlmgaugeError
from vlmgauge.wire.messages import is_map
from vlmgauge.wire.routes import ROUTES
from vlmgauge.wire.status import RETRY_AFTER_SECONDS, status_of
from vlmgauge_services.hosting.exposition import exposition
from vlmgauge_services.hosting.openapi import describe_service
from vlmgauge_services.hosting.pages import front_page
from vlmgauge_services.hosting.rpcs import OTHER_METHOD, Rpcs, request_type

Page = Callable[[Any, Request], Awaitable[Response]]
"""Answers a GET, given the servicer. It must change nothing, and may raise `VlmgaugeError`."""


class Gateway:
    """BentoML mounts `app` when the service is defined, before there is a servicer to `attach`."""

    def __init__(self, service: ServiceDescriptor, pages: Mapping[str, Page]) -> None:
        self._service = service
        self.has_runs = "/runs" in pages
        self._rpc_routes = [
            Route(route.path, self._endpoint(method), methods=[route.verb], name=method.name)
            for method in service.methods
            for route in [ROUTES[method.name]]
        ]
        self.app = Starlette(
            routes=[
                *self._rpc_routes,
                *(Route(path, self._page(path, page)) for path, page in pages.items()),
                Route("/metrics", self._metrics),
                Route("/openapi.json", self._openapi),
                # BentoML would answer these two with its own description and page.
                Route("/docs.json", self._openapi),
                Route("/", self._front_page),
            ],
            exception_handlers={VlmgaugeError: _handle_error},
        )

    def attach(self, rpcs: Rpcs, registry: CollectorRegistry, max_request_bytes: int) -> None:
        self.rpcs = rpcs
        self._registry = registry
        # Bytes grow by a third as base64.
        self._max_body_bytes = max_request_bytes * 4 // 3

    def method_for(self, scope: Scope) -> str:
        """The name of the RPC that the router will choose."""
        matching = (one.name for one in self._rpc_routes if one.matches(scope)[0] == Match.FULL)
        return next(matching, OTHER_METHOD)

    def check_length(self, scope: Scope, method: str) -> None:
        """Refuse a body by its declared length. A stream's limit is its servicer's to hold."""
        rpc = self._service.methods_by_name.get(method)
        if rpc is None or not rpc.client_streaming:
            length = int(Headers(scope=scope).get("content-length", 0))
            check_size(length, self._max_body_bytes)

    def _endpoint(self, method: MethodDescriptor) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            message = await self._read(method, request)
            if not method.server_streaming:
                response = await self.rpcs.call(method.name, message, "http")
                if field := ROUTES[method.name].png_field:
                    return Response(getattr(response, field), media_type="image/png")
                return JSONResponse(_fields(response))
            responses = self.rpcs.stream(method.name, message, "http")
            # Waiting for the first message lets a refusal have its own HTTP status.
            return EventSourceResponse(_events(await anext(responses), responses), sep="\n")

        return endpoint

    def _page(self, path: str, page: Page) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            with self.rpcs.observed(path, "http"):
                return await page(self.rpcs.servicer, request)

        return endpoint

    async def _read(self, method: MethodDescriptor, request: Request) -> Any:
        message_type = request_type(method)
        if field := ROUTES[method.name].raw_body_field:
            return read_file(request, message_type, field)
        if ROUTES[method.name].takes_form and _is_form(request):
            return await read_form(request, message_type, self._max_body_bytes)
        if method.client_streaming:
            return read_lines(request, message_type, self._max_body_bytes)
        return await read_message(request, message_type, self._max_body_bytes)

    async def _metrics(self, request: Request) -> Response:
        text = await asyncio.to_thread(exposition, self._registry)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def _openapi(self, request: Request) -> Response:
        return JSONResponse(describe_service(self._service))

    async def _front_page(self, request: Request) -> Response:
        return await asyncio.to_thread(front_page, self._service, self.has_runs)


async def _events(first: Message, rest: AsyncGenerator[Message]) -> AsyncIterator[dict[str, str]]:
    """Ends with `end` or `error`, because to a client a cut HTTP stream can look whole."""
    async with aclosing(rest):
        yield {"data": json.dumps(_fields(first))}
        try:
            async for message in rest:
                yield {"data": json.dumps(_fields(message))}
        except VlmgaugeError as error:
            yield {"event": "error", "data": json.dumps(_error_body(error))}
        else:
            yield {"event": "end", "data": "{}"}


def _fields(message: Message) -> dict[str, Any]:
    return MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


def _error_body(error: VlmgaugeError) -> dict[str, Any]:
    code, kind = status_of(error)[0].name, type(error).__name__
    return {"error": {"code": code, "kind": kind, "message": str(error)}}


def _handle_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, VlmgaugeError)
    return error_response(error)


def error_response(error: VlmgaugeError) -> Response:
    headers = {"retry-after": str(RETRY_AFTER_SECONDS)} if isinstance(error, BusyError) else {}
    body = json.dumps(_error_body(error))
    return Response(body, status_of(error)[1], headers, media_type="application/json")


async def read_message(request: Request, message_type: type[Message], max_bytes: int) -> Message:
    body = bytearray()
    async for chunk in _bounded_chunks(request, max_bytes):
        body += chunk
    fields = _json_object(body) if body.strip() else {}
    return _parse(fields | _url_fields(request, message_type), message_type)


async def read_form(request: Request, message_type: type[Message], max_bytes: int) -> Message:
    """A multipart body. Its fields are named as a query's are, and its one file is the bytes."""
    parser = MultiPartParser(request.headers, _bounded_chunks(request, max_bytes), max_files=1)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InputError(f"The form cannot be read: {error.message}") from None
    descriptor = message_type.DESCRIPTOR
    fields, files = _url_fields(request, message_type), {}
    try:
        for name, value in form.multi_items():
            field: Any = descriptor.fields_by_name.get(name)
            wants_file = field is not None and field.type == FieldDescriptor.TYPE_BYTES
            if wants_file == isinstance(value, str):
                kind = f"a file, as in curl -F {name}=@FILE" if wants_file else "text, not a file"
                raise InputError(f"The form's field {name!r} must be {kind}.")
            if not isinstance(value, str):
                files[name] = await value.read()
            elif field is not None and field.is_repeated and not is_map(field):
                fields[name] = form.getlist(name)
            elif len(form.getlist(name)) > 1:
                raise InputError(f"The form gives {name!r} more than once.")
            else:
                _set_field(fields, descriptor, name, value)
    finally:
        await form.close()
    message = _parse(fields, message_type)
    message.MergeFrom(message_type(**files))
    return message


async def read_lines(
    request: Request, message_type: type[Message], max_bytes: int
) -> AsyncIterator[Message]:
    """A body in JSON Lines, one message a line."""
    pending, blank_bytes = bytearray(), 0
    async for chunk in _chunks(request):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            pending += end
            check_size(len(pending), max_bytes)
            if pending.strip():
                yield _parse(_json_object(pending), message_type)
            else:
                blank_bytes += len(pending) + 1
                check_size(blank_bytes, max_bytes)
            pending.clear()
        pending += rest
        check_size(len(pending), max_bytes)
    if pending.strip():
        yield _parse(_json_object(pending), message_type)


async def read_file(
    request: Request, message_type: type[Message], field: str
) -> AsyncIterator[Message]:
    """A body that is a file. The query gives the first message, and the bytes the others."""
    if _is_form(request):
        raise InputError("Send the file itself as the body (curl --data-binary), not as a form.")
    yield _parse(_url_fields(request, message_type), message_type)
    async for chunk in _chunks(request):
        if chunk:
            yield message_type(**{field: chunk})


def _is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").startswith("multipart/")


async def _bounded_chunks(request: Request, max_bytes: int) -> AsyncGenerator[bytes]:
    size = 0
    async for chunk in _chunks(request):
        check_size(size := size + len(chunk), max_bytes)
        yield chunk


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    try:
        async for chunk in request.stream():
            yield chunk
    except ClientDisconnect:
        raise InputError("The client went away before the end of its request.") from None


def check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise InputError(f"The request is larger than the limit of {max_bytes:,} bytes.")


def _json_object(body: bytearray) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The request is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InputError("The request must be a JSON object.")
    return fields


def _parse(fields: Mapping[str, Any], message_type: type[Message]) -> Message:
    try:
        return ParseDict(dict(fields), message_type())
    except (ParseError, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"Bad request: {' '.join(str(error).split())}") from None


def _url_fields(request: Request, message_type: type[Message]) -> dict[str, Any]:
    """Path and query parameters, where `options.sheet=x` sets a nested field."""
    fields: dict[str, Any] = {}
    for dotted, text in {**request.query_params, **request.path_params}.items():
        _set_field(fields, message_type.DESCRIPTOR, dotted, text)
    return fields


def _set_field(fields: dict[str, Any], message: Descriptor | Any, dotted: str, text: str) -> None:
    name, _, rest = dotted.partition(".")
    field = message.fields_by_name.get(name)
    if field is None or bool(rest) != (field.message_type is not None):
        raise InputError(f"{message.name} has no parameter {dotted!r}.")
    if is_map(field):
        fields.setdefault(name, {})[rest] = text
    elif rest:
        _set_field(fields.setdefault(name, {}), field.message_type, rest, text)
    elif field.type == FieldDescriptor.TYPE_BOOL:
        fields[name] = {"true": True, "false": False}.get(text, text)
    else:
        fields[name] = text
