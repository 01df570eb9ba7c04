"""The three services inside the caller's process, calling each other directly.

They have an event loop on a thread of their own, so the caller may be in a loop, as a notebook is.
"""

import asyncio
import uuid
from collections.abc import AsyncIterator, Generator, Iterable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from anyio.from_thread import BlockingPortal, start_blocking_portal
from google.protobuf.message import Message
from prometheus_client import CollectorRegistry

from vlmgauge.core.settings import Settings, load_settings
from vlmgauge.v1 import corruption_pb2, evaluator_pb2, model_pb2
from vlmgauge_services.corruption.servicer import CorruptionServicer
from vlmgauge_services.evaluator.api.servicer import EvaluatorServicer
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.peers.corruption import CorruptionPeer
from vlmgauge_services.evaluator.peers.model import ModelPeer
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.hosting.rpcs import DIRECT, Rpcs, Servicer
from vlmgauge_services.model.backend import Backend
from vlmgauge_services.model.backends.choice import ChoosingBackend
from vlmgauge_services.model.live import LiveBackend
from vlmgauge_services.model.live.state import process_state_kept
from vlmgauge_services.model.servicer import ModelServicer

M = TypeVar("M", bound=Message)


class DirectTransport:
    """A client's `Transport` to the evaluator in this process."""

    def __init__(self, portal: BlockingPortal, evaluator: Rpcs, live_name: str) -> None:
        self.live_name = live_name
        """What a run calls the live model, if there is one."""
        self._portal = portal
        self._evaluator = evaluator

    def call(self, method: str, request: Any, response_type: type[M]) -> M:
        response: M = self._wait_for(self._evaluator.call, method, request, DIRECT)
        return response

    def send(self, method: str, requests: Iterable[Message], response_type: type[M]) -> M:
        async def stream(messages: list[Message]) -> AsyncIterator[Message]:
            for message in messages:
                yield message

        return self.call(method, stream(list(requests)), response_type)

    def receive(self, method: str, request: Message, response_type: type[M]) -> Generator[M]:
        responses = self._evaluator.stream(method, request, DIRECT)
        while (response := self._wait_for(anext, responses, None)) is not None:
            yield response

    def close(self) -> None:
        """The services end with their `with` block."""

    def _wait_for(self, function: Any, *arguments: object) -> Any:
        call = self._portal.start_task_soon(function, *arguments)
        try:
            return call.result()
        finally:
            call.cancel()  # After Ctrl-C, it is still running.


@contextmanager
def open_services(
    home: Path | None = None, live_model: object = None, processor: object = None
) -> Iterator[DirectTransport]:
    """`home` replaces the user's store. A live model is borrowed for the length of the block."""
    settings, backend = _set_up()
    with ExitStack() as stack:
        name = ""
        if live_model is None:
            stack.enter_context(process_state_kept())
        else:
            backend = live = LiveBackend(live_model, processor, backend, settings)
            stack.enter_context(live.borrowed())
            name = live.name
        yield DirectTransport(*stack.enter_context(_running(settings, home, backend)), name)


@contextmanager
def open_beside(home: Path) -> Iterator[DirectTransport]:
    """For services that stay open while the caller trains, and are called between its steps."""
    settings, backend = _set_up()
    with _running(settings, home, backend) as running:
        yield _TransportBesideTraining(*running, "")


class _TransportBesideTraining(DirectTransport):
    """The caller gets its random state and its precision back after each stream, not at the end."""

    def receive(self, method: str, request: Message, response_type: type[M]) -> Generator[M]:
        with process_state_kept():
            yield from super().receive(method, request, response_type)


def _set_up() -> tuple[Settings, Backend]:
    # With an id of their own, they take over no other runs, and no server takes theirs.
    own = {"embedded": True, "stack_id": uuid.uuid4().hex}
    settings = load_settings().model_copy(update=own)
    # vLLM runs in a child process, so it is used only where a run asks for it.
    return settings, ChoosingBackend(settings, default="transformers")


@contextmanager
def _running(
    settings: Settings, home: Path | None, backend: Backend
) -> Iterator[tuple[BlockingPortal, Rpcs]]:
    stored = settings.model_copy(update={"home": home, "database_url": None}) if home else settings
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(_services(settings, stored, backend)) as evaluator,
    ):
        yield portal, evaluator


@asynccontextmanager
async def _services(settings: Settings, stored: Settings, backend: Backend) -> AsyncIterator[Rpcs]:
    async with AsyncExitStack() as stack:

        def hosted(contract: ModuleType, servicer: Servicer) -> Rpcs:
            stack.push_async_callback(servicer.close)
            (service,) = contract.DESCRIPTOR.services_by_name.values()
            return Rpcs(service, servicer, CollectorRegistry(), settings)

        model = ModelPeer(settings, hosted(model_pb2, ModelServicer(settings, backend)))
        corruption = CorruptionPeer(settings, hosted(corruption_pb2, CorruptionServicer()))
        store = await asyncio.to_thread(Store, stored)
        yield hosted(evaluator_pb2, EvaluatorServicer(Context(stored, store, model, corruption)))
