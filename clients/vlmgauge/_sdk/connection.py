"""Chooses a transport by address, and owns the embedded services when there is no address."""

import threading
from collections.abc import Sequence
from urllib.parse import urlsplit

from vlmgauge._sdk.embedded import EmbeddedStack
from vlmgauge._sdk.grpc_transport import GrpcTransport
from vlmgauge._sdk.http_transport import HttpTransport
from vlmgauge._sdk.transport import Transport
from vlmgauge.errors import InputError, StateError


class Connection:
    """Embedded services start at the first call, so that bad input is refused before they do."""

    def __init__(self, address: str | None, timeout: float, services: Sequence[str]) -> None:
        self._timeout = timeout
        self._services = services
        self._lock = threading.Lock()
        self._closed = False
        self._stack: EmbeddedStack | None = None
        self._transport = None if address is None else _transport_for(address, timeout)

    def transport(self) -> Transport:
        with self._lock:
            if self._closed:
                raise StateError("The client is closed.")
            if self._transport is None:
                self._stack = EmbeddedStack(self._services)
                self._transport = GrpcTransport(self._stack.address, self._timeout)
            return self._transport

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._transport is not None:
                self._transport.close()
            if self._stack is not None:
                self._stack.close()


def _transport_for(address: str, timeout: float) -> Transport:
    try:
        url = urlsplit(address if "://" in address else f"grpc://{address}")
        host, port = url.hostname, url.port
    except ValueError:
        host = port = None
    if host and url.scheme in ("http", "https"):
        return HttpTransport(address, timeout)
    if host and port and url.scheme == "grpc":
        return GrpcTransport(url.netloc, timeout)
    raise InputError(
        f"{address!r} is not a server's address. Use HOST:PORT for gRPC, or http://HOST:PORT."
    )
