"""Makes a BentoML service that hosts a servicer over gRPC and HTTP, on one event loop."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

import bentoml
from google.protobuf.descriptor import ServiceDescriptor
from prometheus_client import CollectorRegistry, ProcessCollector

from vlmgauge.errors import VlmgaugeError
from vlmgauge.settings import Settings, load_settings
from vlmgauge_services.hosting.gateway import Gateway, Page
from vlmgauge_services.hosting.grpc_server import serve_grpc
from vlmgauge_services.hosting.rpcs import Rpcs, Servicer

# BentoML's limit runs until the first byte of the response, which for an upload is its very end.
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

    def __post_init__(self) -> None:
        self.grpc_address: str | None = None
        self.startup_error: VlmgaugeError | None = None
        self._gateway = Gateway(self.contract, self.pages)
        self._resources = AsyncExitStack()
        self.service = self._define_service()

    def _define_service(self) -> Any:
        hosted = self

        @bentoml.service(
            name=f"vlmgauge-{self.name}",
            workers=1,
            traffic={"timeout": _RESPONSE_TIMEOUT_SECONDS},
            # BentoML's own /metrics runs in multiprocess mode, which has no custom collectors.
            metrics={"enabled": False},
            logging={"access": {"enabled": False}},
        )
        @bentoml.asgi_app(self._gateway.app)
        class Service:
            @bentoml.on_startup  # type: ignore[untyped-decorator]
            async def start(self) -> None:
                await hosted._start()

            @bentoml.on_shutdown  # type: ignore[untyped-decorator]
            async def stop(self) -> None:
                await hosted._resources.aclose()

        return Service

    async def _start(self) -> None:
        try:
            settings = load_settings()
            registry = CollectorRegistry()
            ProcessCollector(registry=registry)
            servicer = await self.open_servicer(settings, registry)
            self._resources.push_async_callback(servicer.close)
            rpcs = Rpcs(self.contract, servicer, registry)
            limit = min(self.max_request_bytes(settings), _LARGEST_MESSAGE_BYTES)
            self._gateway.attach(rpcs, registry, limit)
            port = getattr(settings, f"{self.name}_grpc_port")
            self.grpc_address = await self._resources.enter_async_context(
                serve_grpc(rpcs, settings.host, port, limit)
            )
        except VlmgaugeError as error:
            self.startup_error = error
            await self._resources.aclose()
            raise
