"""Reads an HTTP request as the message, or stream of messages, that its RPC takes."""

import json
from collections.abc import AsyncIterator, Mapping
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import Message
from starlette.requests import ClientDisconnect, Request

from vlmgauge.core.errors import InputError
from vlmgauge.wire.messages import is_map


async def read_message(request: Request, message_type: type[Message], max_bytes: int) -> Message:
    body = bytearray()
    async for chunk in _chunks(request):
        body += chunk
        check_size(len(body), max_bytes)
    fields = _json_object(body) if body.strip() else {}
    return _parse(fields | _url_fields(request, message_type), message_type)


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
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("Send the file itself as the body (curl --data-binary), not as a form.")
    yield _parse(_url_fields(request, message_type), message_type)
    async for chunk in _chunks(request):
        if chunk:
            yield message_type(**{field: chunk})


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
