"""Reaches a server by its address or, with none, starts the services as a child process."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from vlmgauge.core.conditions import CORRUPTION_REGISTRY
from vlmgauge.core.errors import InputError, ServiceError, SetupError, StateError, error_named
from vlmgauge.core.extras import require_server_extra
from vlmgauge.core.items import Item
from vlmgauge.core.models import BACKENDS
from vlmgauge.core.plugins import absolute, load_plugins
from vlmgauge.core.settings import load_settings
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.variants import check_conditions
from vlmgauge.datasets import select_items
from vlmgauge.sdk.transport import GrpcTransport, HttpTransport, Transport
from vlmgauge.wire.credentials import Credentials

_STOP_SECONDS = 20
_LOG_BYTES_KEPT = 5_000_000


def check_names(spec: RunSpec) -> None:
    """Refuse a wrong name before the services start, since they have no other plug-ins."""
    spec.check_names()
    if spec.backend and not load_settings().model_address:
        BACKENDS.check(spec.backend)


def check_corruptions(spec: RunSpec, items: Sequence[Item]) -> None:
    """The same for the corruptions, which must wait for the dataset: any may name a variant."""
    if not load_settings().corruption_address:
        asked = select_items(items, spec.selection, spec.seed)
        check_conditions(spec.conditions, asked, CORRUPTION_REGISTRY.names)


class EmbeddedStack:
    """`vlmgauge serve` on free loopback ports, with a token that only this process is told.

    It stops when its standard input closes, so it cannot outlive this process, however this
    process ends.
    """

    def __init__(
        self,
        services: Sequence[str] = (),
        plugins: Sequence[str] = (),
        for_peers: Credentials | None = None,
    ) -> None:
        """`for_peers` is for a model or corruption service that runs elsewhere."""
        require_server_extra("Running without a server", "Or name a running one with --server.")
        log_path = load_settings().home / "embedded.log"
        try:
            log_path.parent.mkdir(parents=True, exist_ok=True)
            too_long = log_path.exists() and log_path.stat().st_size > _LOG_BYTES_KEPT
            log = log_path.open("wb" if too_long else "ab")
        except OSError as error:
            raise SetupError(f"Cannot use {log_path.parent} as VLMGAUGE_HOME: {error}") from None
        arguments = [*services, *(f"--plugin={plugin}" for plugin in plugins)]
        for_peers = for_peers or Credentials()
        given = {"VLMGAUGE_TOKEN": for_peers.token, "VLMGAUGE_TLS_CA": for_peers.ca}
        with log:
            self._process = subprocess.Popen(
                # -P keeps modules in the user's working folder from shadowing installed ones.
                [sys.executable, "-P", "-m", "vlmgauge", "serve", "--embedded", *arguments],
                env=os.environ | {name: str(value) for name, value in given.items() if value},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                # Ctrl-C then reaches the caller alone, which stops the services in order.
                start_new_session=True,
            )
        try:
            assert self._process.stdout is not None
            if not (line := self._process.stdout.readline()):
                raise ServiceError(f"The services stopped as they started. See {log_path}.")
            report = json.loads(line)
            if "error" in report:
                raise error_named(report["kind"], f"{report['error']} The log is {log_path}.")
        except BaseException:
            self.close()
            raise
        self.address: str = report["evaluator"]["grpc"]
        self.credentials = Credentials(report["token"])

    def close(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        self._process.kill()
        self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            pipe.close()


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
        self.is_closed = False
        self._stack: EmbeddedStack | None = None
        self._transport = (
            _transport_for(address, timeout, self._credentials)
            if isinstance(address, str)
            else address
        )

    def transport(self) -> Transport:
        with self._lock:
            if self.is_closed:
                raise StateError("The client is closed.")
            if self._transport is None:
                self._stack = EmbeddedStack(self._services, self._plugins, self._credentials)
                self._transport = GrpcTransport(
                    self._stack.address, self._timeout, self._stack.credentials
                )
            return self._transport

    def to_publish(
        self, address: str, token: str | None, tls_ca: str | os.PathLike[str] | None
    ) -> Transport:
        """A transport to a second evaluator, which must not be given the first one's token."""
        settings = load_settings()
        # With no server of its own, the client's credentials can be meant for no other evaluator.
        own = self._credentials if self.is_embedded else Credentials()
        if token is None and settings.publish_token:
            token = settings.publish_token.get_secret_value()
        ca = tls_ca or settings.publish_tls_ca or own.ca
        token = own.token if token is None else token.strip() or None
        return _transport_for(address, self._timeout, Credentials(token, Path(ca) if ca else None))

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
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
