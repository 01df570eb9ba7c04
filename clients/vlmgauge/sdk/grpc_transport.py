"""The evaluator over gRPC."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager

import grpc
from google.protobuf.message import Message

from vlmgauge.sdk.transport import M
from vlmgauge.v1.evaluator_pb2_grpc import EvaluatorServiceStub
from vlmgauge.wire.channels import open_channel
from vlmgauge.wire.credentials import Credentials
from vlmgauge.wire.status import translate_rpc_error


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
