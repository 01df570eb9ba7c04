"""Chooses a transport by address, and owns the embedded services when there is no address."""

import os
import threading
from collections.abc import Sequence
from urllib.parse import urlsplit

from vlmgauge.core.errors import InputError, StateError
from vlmgauge.core.plugins import absolute, load_plugins
from vlmgauge.core.settings import load_settings
from vlmgauge.sdk.embedded import EmbeddedStack
from vlmgauge.sdk.grpc_transport import GrpcTransport
from vlmgauge.sdk.http_transport import HttpTransport
from vlmgauge.sdk.transport import Transport
from vlmgauge.wire.credentials import Credentials


class Connection:
    """Embedded services start at the first call, so that bad input is refused before they do."""

    def __init__(
        self,
        address: str | Transport | None,
        timeout: float,
        services: Sequence[str],
        token: str | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        plugins: Sequence[str | os.PathLike[str]] = (),
    ) -> None:
        settings = load_settings()
        self._plugins = absolute(plugins)
        load_plugins(*settings.plugins, *self._plugins)
        self._credentials = Credentials.choose(settings, token, tls_ca)
        self.is_embedded = address is None
        self._timeout = timeout
        self._services = services
        self._lock = threading.Lock()
        self._closed = False
        self._stack: EmbeddedStack | None = None
        self._transport = (
            _transport_for(address, timeout, self._credentials)
            if isinstance(address, str)
            else address
        )

    def transport(self) -> Transport:
        with self._lock:
            if self._closed:
                raise StateError("The client is closed.")
            if self._transport is None:
                self._stack = EmbeddedStack(self._services, self._plugins, self._credentials)
                self._transport = GrpcTransport(
                    self._stack.address, self._timeout, self._stack.credentials
                )
            return self._transport

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._transport is not None:
                self._transport.close()
            if self._stack is not None:
                self._stack.close()


def _transport_for(address: str, timeout: float, credentials: Credentials) -> Transport:
    try:
        url = urlsplit(address if "://" in address else f"grpc://{address}")
        host, port = url.hostname, url.port
    except ValueError:
        host = port = None
    if host and url.scheme in ("http", "https"):
        return HttpTransport(address, timeout, credentials)
    if host and port and url.scheme in ("grpc", "grpcs") and "@" not in url.netloc:
        scheme = f"{url.scheme}://" if "://" in address else ""
        return GrpcTransport(scheme + url.netloc, timeout, credentials)
    raise InputError(
        f"{address.rpartition('@')[2]!r} is not a server's address. Use HOST:PORT or "
        "grpcs://HOST:PORT for gRPC, or an http:// or https:// URL."
    )
