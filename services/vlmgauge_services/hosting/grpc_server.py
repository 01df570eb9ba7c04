"""Serves a servicer over gRPC, with health checking and reflection, behind its tokens."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from vlmgauge.core.errors import AccessError, BusyError, InputError, VlmgaugeError
from vlmgauge.wire.channels import RUN_METADATA
from vlmgauge.wire.status import KIND_METADATA, RETRY_AFTER_SECONDS, status_of
from vlmgauge_services.hosting.access import Role, bearer_token, check_exposure, role_for
from vlmgauge_services.hosting.logs import working_on
from vlmgauge_services.hosting.ports import bind_error, join_address, server_certificate
from vlmgauge_services.hosting.rpcs import OTHER_METHOD, Rpcs, request_type

# For the last responses to leave, once every handler has returned.
_FLUSH_SECONDS = 1.0
_RUN_ID = re.compile(r"[\w-]{1,64}")
# A status message is sent percent-encoded as metadata, which many clients cap at 8 KiB.
_STATUS_BYTES = 6000


@asynccontextmanager
async def serve_grpc(
    rpcs: Rpcs, host: str, port: int, max_request_bytes: int, peer_socket: str | None = None
) -> AsyncIterator[str]:
    """Serve until the block ends. Gives the address, whose port is chosen if `port` is 0."""
    check_exposure(rpcs.settings, host)
    certificate = server_certificate(rpcs.settings)
    # An evaluator looks up its peers' name again, and so finds new replicas, only when a
    # connection closes. Calls in flight finish on the old one.
    replicated = rpcs.service.name != "EvaluatorService"
    server = grpc.aio.server(
        interceptors=[_Guard(rpcs)],
        options=[
            ("grpc.max_receive_message_length", max_request_bytes),
            # gRPC would otherwise share a port that is in use, and split the calls.
            ("grpc.so_reuseport", 0),
            ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
            # A call that a busy event loop has not taken up in 30 s would get a bare CANCELLED.
            # Its caller's deadline is the better judge.
            ("grpc.server_max_unrequested_time_in_server", 3600),
            *([("grpc.max_connection_age_ms", 120_000)] if replicated else []),
        ],
    )
    name = rpcs.service.full_name
    handlers = {method.name: _handler(rpcs, method) for method in rpcs.service.methods}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])

    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection(
        (name, health.SERVICE_NAME, reflection.SERVICE_NAME), server
    )

    try:
        if certificate is None:
            bound_port = server.add_insecure_port(join_address(host, port))
        else:
            pair = (certificate.key.read_bytes(), certificate.chain.read_bytes())
            credentials = grpc.ssl_server_credentials([pair])
            bound_port = server.add_secure_port(join_address(host, port), credentials)
    except RuntimeError:
        raise bind_error(host, port) from None
    if peer_socket:
        server.add_insecure_port(peer_socket)
    await server.start()

    async def turn_callers_away() -> None:
        await rpcs.drain.begun.wait()
        await checks.enter_graceful_shutdown()
        await server.stop(rpcs.drain.seconds + _FLUSH_SECONDS)

    stopping = asyncio.create_task(turn_callers_away())
    try:
        yield join_address(host, bound_port)
    finally:
        await rpcs.drain.finish()
        # Those who watch the server's health would keep it open for all of the drain's time.
        await asyncio.wait([stopping], timeout=_FLUSH_SECONDS)
        await server.stop(None)
        await stopping


class _Guard(grpc.aio.ServerInterceptor):
    """Stands before every method but those of health, and refuses before any message is read."""

    def __init__(self, rpcs: Rpcs) -> None:
        self._rpcs = rpcs

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        service, _, method = handler_call_details.method.removeprefix("/").rpartition("/")
        contract = self._rpcs.service
        if service != contract.full_name or method not in contract.methods_by_name:
            method = OTHER_METHOD
        try:
            if service != health.SERVICE_NAME:
                needed = Role.READ if service.startswith("grpc.reflection.") else role_for(method)
                self._authorize(dict(handler_call_details.invocation_metadata), needed)
        except VlmgaugeError as error:
            self._rpcs.count(method, "grpc", error)
            return _refusal(error)
        return await continuation(handler_call_details)

    def _authorize(self, metadata: dict[str, str], needed: Role) -> None:
        # Over TLS a browser speaks HTTP/2, and so can be made to post to this port.
        if "origin" in metadata and not self._rpcs.tokens.required:
            raise AccessError("A web page may not call this server.")
        self._rpcs.tokens.check(bearer_token(metadata.get("authorization", "")), needed)


def _refusal(error: VlmgaugeError) -> "grpc.RpcMethodHandler[Any, Any]":
    async def refuse(requests: Any, context: Any) -> None:
        await _abort(context, error)

    return grpc.stream_stream_rpc_method_handler(refuse)


@asynccontextmanager
async def _serving(rpcs: Rpcs, method: str, context: Any) -> AsyncIterator[None]:
    run_id = dict(context.invocation_metadata()).get(RUN_METADATA, "")
    try:
        with working_on(run_id if _RUN_ID.fullmatch(run_id) else None):
            async with rpcs.drain.admit(method):
                yield
    except VlmgaugeError as error:
        await _abort(context, error)


def _handler(rpcs: Rpcs, method: MethodDescriptor) -> "grpc.RpcMethodHandler[Any, Any]":
    async def respond(request: Any, context: Any) -> Message:
        if method.client_streaming:
            request = _whole(request, context)
        async with _serving(rpcs, method.name, context):
            return await rpcs.call(method.name, request, "grpc")

    async def stream(request: Any, context: Any) -> None:
        async with (
            _serving(rpcs, method.name, context),
            aclosing(rpcs.stream(method.name, request, "grpc")) as responses,
        ):
            async for response in responses:
                await context.write(response)

    codecs = (request_type(method).FromString, _serialize)
    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(stream, *codecs)
    if method.client_streaming:
        return grpc.stream_unary_rpc_method_handler(respond, *codecs)
    return grpc.unary_unary_rpc_method_handler(respond, *codecs)


async def _whole(requests: AsyncIterator[Message], context: Any) -> AsyncIterator[Message]:
    """gRPC ends a broken stream just as a whole one, and half an upload would then be stored."""
    async for request in requests:
        yield request
    try:
        # Only a call that is still alive can send.
        await context.send_initial_metadata(())
    except grpc.aio.InternalError:
        raise InputError("The client went away, or sent a message past the limit.") from None


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()


async def _abort(context: Any, error: VlmgaugeError) -> NoReturn:
    details = str(error).encode(errors="replace")
    cut = " … (cut short)" if len(details) > _STATUS_BYTES else ""
    trailers = [(KIND_METADATA, type(error).__name__)]
    if isinstance(error, BusyError):
        # Not gRPC's own pushback, which would also delay a retry on another replica.
        trailers.append(("retry-after", str(RETRY_AFTER_SECONDS)))
    await context.abort(
        status_of(error)[0],
        details[:_STATUS_BYTES].decode(errors="ignore") + cut,
        tuple(trailers),
    )
    raise AssertionError("abort() always raises")
