"""Serves a servicer over gRPC, with health checking and reflection."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from vlmgauge._status import KIND_METADATA, status_of
from vlmgauge.errors import VlmgaugeError
from vlmgauge_services.hosting.ports import bind_error, join_address
from vlmgauge_services.hosting.rpcs import Rpcs, request_type

_DRAIN_SECONDS = 1.0
# A status message is sent percent-encoded as metadata, which many clients cap at 8 KiB.
_STATUS_BYTES = 6000


@asynccontextmanager
async def serve_grpc(
    rpcs: Rpcs, host: str, port: int, max_request_bytes: int
) -> AsyncIterator[str]:
    """Serve until the block ends. Gives the address, whose port is chosen if `port` is 0."""
    server = grpc.aio.server(
        options=[
            ("grpc.max_receive_message_length", max_request_bytes),
            # gRPC would otherwise share a port that is in use, and split the calls.
            ("grpc.so_reuseport", 0),
            ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
        ]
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
        bound_port = server.add_insecure_port(join_address(host, port))
    except RuntimeError:
        raise bind_error(host, port) from None
    await server.start()
    try:
        yield join_address(host, bound_port)
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(_DRAIN_SECONDS)


def _handler(rpcs: Rpcs, method: MethodDescriptor) -> "grpc.RpcMethodHandler[Any, Any]":
    async def respond(request: Any, context: Any) -> Message:
        try:
            return await rpcs.call(method.name, request, "grpc")
        except VlmgaugeError as error:
            await _abort(context, error)

    async def stream(request: Any, context: Any) -> None:
        try:
            async with aclosing(rpcs.stream(method.name, request, "grpc")) as responses:
                async for response in responses:
                    await context.write(response)
        except VlmgaugeError as error:
            await _abort(context, error)

    codecs = (request_type(method).FromString, _serialize)
    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(stream, *codecs)
    if method.client_streaming:
        return grpc.stream_unary_rpc_method_handler(respond, *codecs)
    return grpc.unary_unary_rpc_method_handler(respond, *codecs)


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()


async def _abort(context: Any, error: VlmgaugeError) -> NoReturn:
    details = str(error).encode(errors="replace")
    cut = " … (cut short)" if len(details) > _STATUS_BYTES else ""
    await context.abort(
        status_of(error)[0],
        details[:_STATUS_BYTES].decode(errors="ignore") + cut,
        ((KIND_METADATA, type(error).__name__),),
    )
    raise AssertionError("abort() always raises")
