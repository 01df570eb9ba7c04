"""A servicer's methods as both protocols call them: counted, timed, and with errors made plain."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, Protocol

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from prometheus_client import CollectorRegistry, Counter, Histogram

from vlmgauge.core.errors import InputError, ServiceError, VlmgaugeError
from vlmgauge.core.settings import Settings, load_settings
from vlmgauge.wire.status import status_of
from vlmgauge_services.hosting.access import Tokens
from vlmgauge_services.hosting.drain import Drain
from vlmgauge_services.hosting.logs import Redactor

logger = logging.getLogger(__name__)

OTHER_METHOD = "other"
"""The label of a request that is no RPC. A caller's own words never become a label."""

DIRECT = "direct"
"""The protocol of a call from the same process."""

_MOST_EMPTY_MESSAGES = 100
_LATENCY_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Servicer(Protocol):
    """A generated servicer whose methods ignore `context` and raise `VlmgaugeError`."""

    async def close(self) -> None: ...


def request_type(method: MethodDescriptor) -> type[Message]:
    return GetMessageClass(method.input_type)


class Rpcs:
    def __init__(
        self,
        service: ServiceDescriptor,
        servicer: Servicer,
        registry: CollectorRegistry,
        settings: Settings | None = None,
        drain: Drain | None = None,
    ) -> None:
        self.service = service
        self.servicer = servicer
        self.settings = settings or load_settings()
        self.tokens = Tokens(self.settings)
        self.drain = drain or Drain(self.settings.drain_seconds)
        self._redact = Redactor(self.settings)
        self._requests = Counter(
            "vlmgauge_requests",
            "Requests that have ended, by their canonical status code.",
            ("method", "protocol", "code"),
            registry=registry,
        )
        self._latency = Histogram(
            "vlmgauge_request_duration_seconds",
            "Time from a request's arrival to the end of its response or stream.",
            ("method", "protocol"),
            buckets=_LATENCY_BUCKETS,
            registry=registry,
        )

    async def call(self, method: str, request: Any, protocol: str) -> Message:
        if self.service.methods_by_name[method].client_streaming:
            request = _without_padding(request)
        with self.observed(method, protocol):
            response: Message = await getattr(self.servicer, method)(request, None)
        return response

    async def stream(self, method: str, request: Any, protocol: str) -> AsyncGenerator[Message]:
        with self.observed(method, protocol):
            async with aclosing(getattr(self.servicer, method)(request, None)) as responses:
                async for response in responses:
                    yield response

    def count(self, method: str, protocol: str, refusal: VlmgaugeError) -> None:
        """For a request that was turned away before it reached the servicer."""
        self._requests.labels(method, protocol, status_of(refusal)[0].name).inc()

    @contextmanager
    def observed(self, method: str, protocol: str) -> Iterator[None]:
        started, code = time.perf_counter(), "OK"
        try:
            yield
        except VlmgaugeError as error:
            code = status_of(error)[0].name
            error.args = (self._redact(str(error)),)
            raise
        except (asyncio.CancelledError, GeneratorExit):
            code = "CANCELLED"
            raise
        except Exception as error:
            code = "INTERNAL"
            logger.exception("%s failed", method)
            cause = self._redact(f"{type(error).__name__}: {error}")
            raise ServiceError(f"{method} failed: {cause}") from error
        finally:
            self._requests.labels(method, protocol, code).inc()
            self._latency.labels(method, protocol).observe(time.perf_counter() - started)


async def _without_padding(requests: AsyncIterator[Message]) -> AsyncIterator[Message]:
    """Servicers limit a stream by its bytes, which empty messages would never reach."""
    empty = 0
    async for request in requests:
        if (empty := empty + (not request.ListFields())) > _MOST_EMPTY_MESSAGES:
            raise InputError(f"The stream has more than {_MOST_EMPTY_MESSAGES} empty messages.")
        yield request
