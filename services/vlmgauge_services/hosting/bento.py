"""Makes a BentoML service that hosts a servicer over gRPC and HTTP, on one event loop."""

import gc
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any

import bentoml
import click
from bentoml._internal.configuration.containers import BentoMLContainer
from bentoml._internal.server.http.traffic import TimeoutMiddleware
from google.protobuf.descriptor import ServiceDescriptor
from prometheus_client import CollectorRegistry, ProcessCollector
from starlette.middleware import Middleware

from vlmgauge.core.errors import SetupError, VlmgaugeError
from vlmgauge.core.plugins import load_plugins
from vlmgauge.core.settings import Settings, is_loopback, load_settings
from vlmgauge_services.hosting.access import check_exposure
from vlmgauge_services.hosting.drain import Drain
from vlmgauge_services.hosting.gateway import Gateway, Page
from vlmgauge_services.hosting.grpc_server import serve_grpc
from vlmgauge_services.hosting.http_guard import HttpGuard
from vlmgauge_services.hosting.logs import configure_logging
from vlmgauge_services.hosting.ports import listen, server_certificate
from vlmgauge_services.hosting.rpcs import Rpcs, Servicer
from vlmgauge_services.hosting.wiring import SOCKET_VARIABLE


def check_before_binding(service: str) -> None:
    """Runs in BentoML's first process, where an error ends the command. A worker's would not."""
    context = click.get_current_context(silent=True)
    flags = context.params if context else {}
    host = flags.get("host") or BentoMLContainer.http.host.get()
    settings = load_settings()
    check_exposure(settings, host)
    if "host" in settings.model_fields_set and settings.host != host:
        raise SetupError(
            f"VLMGAUGE_HOST is {settings.host}, but BentoML would listen on {host}. "
            "Give it the same with --host."
        )
    certificate = server_certificate(settings)
    if certificate and not (flags.get("ssl_certfile") or BentoMLContainer.ssl.certfile.get()):
        raise SetupError(
            "gRPC would have TLS and HTTP would not. Give BentoML the certificate too: "
            f"--ssl-certfile {certificate.chain} --ssl-keyfile {certificate.key}"
        )
    listen(host, getattr(settings, f"{service}_grpc_port")).close()
    # The workers inherit it: gRPC listens where HTTP does, and the services know who can call.
    os.environ["VLMGAUGE_HOST"] = host


logger = logging.getLogger(__name__)

# For whatever stands before a Bento and reads its configuration. An upload can take hours.
_RESPONSE_TIMEOUT_SECONDS = 6 * 3600
# The most that a protobuf message can hold.
_LARGEST_MESSAGE_BYTES = 2**31 - 1


@dataclass
class HostedService:
    """One of the three services. `service` is what `bentoml serve` takes."""

    name: str
    contract: ServiceDescriptor
    open_servicer: Callable[[Settings, CollectorRegistry], Awaitable[Servicer]]
    max_request_bytes: Callable[[Settings], int] = lambda settings: _LARGEST_MESSAGE_BYTES
    pages: Mapping[str, Page] = field(default_factory=dict)
    """By path, such as `/runs/{id}`. They need the read role."""
    bento_options: Mapping[str, Any] = field(default_factory=dict)
    surroundings: Callable[[Drain], AbstractAsyncContextManager[object]] = nullcontext
    """Entered before the servicer opens, and left after it has closed."""

    def __post_init__(self) -> None:
        self.grpc_address: str | None = None
        self.startup_error: VlmgaugeError | None = None
        self._gateway = Gateway(self.contract, self.pages)
        self._resources = AsyncExitStack()
        self.service = self._define_service()

    def _define_service(self) -> Any:
        hosted = self

        class Guarded(bentoml.Service[Any]):  # type: ignore[misc]
            def to_asgi(self, is_main: bool = True) -> Any:
                app: Any = super().to_asgi(is_main)
                # BentoML never cancels a request's timer, so each would hold memory for hours.
                kept = [one for one in app.user_middleware if one.cls is not TimeoutMiddleware]
                app.user_middleware = [Middleware(HttpGuard, gateway=hosted._gateway), *kept]
                return app

        options: dict[str, Any] = {
            "name": f"vlmgauge-{self.name}",
            "workers": 1,
            "traffic": {"timeout": _RESPONSE_TIMEOUT_SECONDS},
            # BentoML's own /metrics runs in multiprocess mode, which has no custom collectors.
            "metrics": {"enabled": False},
            "logging": {"access": {"enabled": False}},
            **self.bento_options,
        }

        @bentoml.service(service_class=Guarded, **options)
        @bentoml.asgi_app(self._gateway.app)
        class Service:
            @bentoml.on_deployment  # type: ignore[untyped-decorator]
            def check() -> None:
                try:
                    check_before_binding(hosted.name)
                except VlmgaugeError as error:
                    raise click.ClickException(str(error)) from None

            @bentoml.on_startup  # type: ignore[untyped-decorator]
            async def start(self) -> None:
                try:
                    await hosted._start()
                except VlmgaugeError as error:
                    hosted.startup_error = error
                    await hosted._resources.aclose()
                    raise

            @bentoml.on_shutdown  # type: ignore[untyped-decorator]
            async def stop(self) -> None:
                await hosted._resources.aclose()

            async def __is_ready__(self) -> bool:
                return not hosted._gateway.rpcs.drain.begun.is_set()

        return Service

    async def _start(self) -> None:
        settings = load_settings()
        configure_logging(self.name, settings)
        drain = Drain(settings.drain_seconds)
        await self._resources.enter_async_context(self.surroundings(drain))
        # The surroundings may have added peers, and a token that must stay out of the log.
        settings = load_settings()
        configure_logging(self.name, settings)
        load_plugins(*settings.plugins)
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        servicer = await self.open_servicer(settings, registry)
        self._resources.push_async_callback(servicer.close)
        rpcs = Rpcs(self.contract, servicer, registry, settings, drain)
        limit = min(self.max_request_bytes(settings), _LARGEST_MESSAGE_BYTES)
        self._gateway.attach(rpcs, registry, limit)
        port = getattr(settings, f"{self.name}_grpc_port")
        self.grpc_address = await self._resources.enter_async_context(
            serve_grpc(rpcs, settings.host, port, limit, os.environ.get(SOCKET_VARIABLE))
        )
        drain.precede_sigterm()
        # What is imported by now stays for good. A sweep makes many short-lived objects, and each
        # full collection would walk all of that again.
        gc.freeze()
        if not is_loopback(settings.host):
            if not rpcs.tokens.required:
                logger.warning("There are no tokens: anyone who can reach this service may use it.")
            elif settings.tls_cert is None:
                logger.warning("There is no TLS: tokens cross the network in the clear.")
