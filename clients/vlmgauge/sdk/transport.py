"""Calls the evaluator: over gRPC, or over HTTP with server-sent events for streams."""

import json
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

import grpc
import httpx
from google.protobuf.json_format import MessageToDict, Parse, ParseError
from google.protobuf.message import Message
from httpx_sse import EventSource

from vlmgauge.core.errors import (
    AccessError,
    AuthenticationError,
    BusyError,
    NotFoundError,
    ServiceError,
    UnavailableError,
    VlmgaugeError,
    error_named,
)
from vlmgauge.core.settings import is_loopback
from vlmgauge.v1.evaluator_pb2_grpc import EvaluatorServiceStub
from vlmgauge.wire.channels import open_channel
from vlmgauge.wire.credentials import Credentials
from vlmgauge.wire.routes import ROUTES
from vlmgauge.wire.status import translate_rpc_error

M = TypeVar("M", bound=Message)


class Transport(Protocol):
    """Calls the evaluator's methods by name, and raises only `VlmgaugeError`."""

    def call(self, method: str, request: Message, response_type: type[M]) -> M: ...

    def send(self, method: str, requests: Iterable[Message], response_type: type[M]) -> M:
        """Call a method that takes a stream."""

    def receive(self, method: str, request: Message, response_type: type[M]) -> Generator[M]:
        """Call a method that gives a stream. Closing the generator ends the call."""

    def close(self) -> None: ...


def each_page(
    transport: Transport, method: str, request: Any, response_type: type[Any]
) -> Iterator[Any]:
    """For a method that lists. It changes the request's `page_token`."""
    while True:
        page = transport.call(method, request, response_type)
        yield page
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


class GrpcTransport:
    def __init__(self, address: str, timeout: float, credentials: Credentials) -> None:
        self._address = address
        self._timeout = timeout
        self._metadata = credentials.headers
        self._channel = open_channel(address, credentials)
        self._stub = EvaluatorServiceStub(self._channel)

    def call(self, method: str, request: Message, response_type: type[M]) -> M:
        with self._translating_errors():
            response: M = getattr(self._stub, method)(
                request, timeout=self._timeout, metadata=self._metadata
            )
        return response

    def send(self, method: str, requests: Iterable[Message], response_type: type[M]) -> M:
        # Built first, because gRPC would swallow an exception raised while it iterates.
        messages = list(requests)
        with self._translating_errors():
            response: M = getattr(self._stub, method)(
                iter(messages), timeout=self._timeout, metadata=self._metadata
            )
        return response

    def receive(self, method: str, request: Message, response_type: type[M]) -> Generator[M]:
        call = getattr(self._stub, method)(request, metadata=self._metadata)
        try:
            with self._translating_errors():
                yield from call
        finally:
            call.cancel()

    def close(self) -> None:
        self._channel.close()

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise translate_rpc_error(error, f"the evaluator at {self._address}") from None


# What a proxy in front of the evaluator may answer in its place.
_PROXY_ERRORS: dict[int, type[VlmgaugeError]] = {
    401: AuthenticationError,
    403: AccessError,
    429: BusyError,
    **dict.fromkeys((502, 503, 504), UnavailableError),
}
_STREAM_SILENCE_SECONDS = 60.0
# The server closes a connection that has been idle for 5 seconds, which is httpx's default too. A
# request that is sent at just that moment is cut, so the client lets go well before.
_CONNECTIONS = httpx.Limits(max_connections=100, max_keepalive_connections=20, keepalive_expiry=1.0)


class HttpTransport:
    def __init__(self, address: str, timeout: float, credentials: Credentials) -> None:
        # Errors name the address, and so must not hold a proxy's password.
        self._address = str(httpx.URL(address).copy_with(userinfo=b""))
        self._http = httpx.Client(
            base_url=address,
            headers=credentials.headers,
            verify=credentials.trust() if credentials.ca else True,
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10.0)),
            limits=_CONNECTIONS,
            trust_env=not is_loopback(httpx.URL(address).host),
        )

    def call(self, method: str, request: Message, response_type: type[M]) -> M:
        with self._translating_errors():
            response = self._http.request(**_encode(method, request))
            field = ROUTES[method].png_field
            if field and response.headers.get("content-type") == "image/png":
                return response_type(**{field: response.content})
            return self._read(response, response_type)

    def send(self, method: str, requests: Iterable[Message], response_type: type[M]) -> M:
        lines = (json.dumps(_fields(request)).encode() + b"\n" for request in requests)
        with self._translating_errors():
            response = self._http.post(
                ROUTES[method].path, content=lines, headers={"content-type": "application/jsonl"}
            )
            return self._read(response, response_type)

    def receive(self, method: str, request: Message, response_type: type[M]) -> Generator[M]:
        with (
            self._translating_errors(),
            self._http.stream(
                **_encode(method, request), timeout=_STREAM_SILENCE_SECONDS
            ) as response,
        ):
            if not response.is_success:
                response.read()
                raise self._error_of(response)
            for event in EventSource(response).iter_sse():
                if event.event == "end":
                    return
                if event.event == "error":
                    raise _decode_error(event.json())
                if event.data:
                    yield Parse(event.data, response_type(), ignore_unknown_fields=True)
        raise UnavailableError(f"The stream from {self._address} was cut before its end.")

    def close(self) -> None:
        self._http.close()

    def _read(self, response: httpx.Response, response_type: type[M]) -> M:
        if not response.is_success:
            raise self._error_of(response)
        return Parse(response.text, response_type(), ignore_unknown_fields=True)

    def _error_of(self, response: httpx.Response) -> VlmgaugeError:
        try:
            return _decode_error(response.json())
        except (ValueError, KeyError, TypeError):
            kind = _PROXY_ERRORS.get(response.status_code, ServiceError)
            return kind(
                f"{self._address} answered HTTP {response.status_code}, and not as a vlmgauge "
                f"evaluator would: {response.text[:200]!r}"
            )

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise UnavailableError(
                f"Cannot reach the evaluator at {self._address}: {error or type(error).__name__}"
            ) from None
        except ParseError as error:
            raise ServiceError(f"{self._address} is not a vlmgauge evaluator: {error}") from None


def _fields(message: Message) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True)


def _encode(method: str, request: Message) -> dict[str, Any]:
    route, fields = ROUTES[method], _fields(request)
    path = route.path
    for name in ("id", "name"):
        if f"{{{name}}}" in path:
            value = fields.pop(name, "")
            # These would reach another route, and no resource has such a name.
            if not value.strip(".") or "/" in value:
                raise NotFoundError(f"Nothing is named {value!r}.")
            path = path.replace(f"{{{name}}}", quote(value, safe=""))
    return {"method": route.verb, "url": path, "json" if route.verb == "POST" else "params": fields}


def _decode_error(body: Any) -> VlmgaugeError:
    return error_named(body["error"]["kind"], body["error"]["message"])
