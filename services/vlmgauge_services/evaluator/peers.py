"""Calls to the model and corruption services, retried while a peer is down."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import grpc
from tenacity import AsyncRetrying, retry_if_exception_type, wait_random_exponential

from vlmgauge._channels import channel_options
from vlmgauge._status import translate_rpc_error
from vlmgauge.conditions import Condition
from vlmgauge.errors import ServiceError, StateError, UnavailableError
from vlmgauge.settings import Settings
from vlmgauge.v1 import corruption_pb2, model_pb2
from vlmgauge.v1.corruption_pb2_grpc import CorruptionServiceStub
from vlmgauge.v1.image_pb2 import RawImage
from vlmgauge.v1.model_pb2_grpc import ModelServiceStub
from vlmgauge_services.evaluator.turns import Turns

logger = logging.getLogger(__name__)

T = TypeVar("T")

# When the model service dies, every request in flight breaks with it. One that has broken this
# often is then sent alone, which shows whether it is the cause.
_BREAKS_IN_COMPANY = 2
_BREAKS_ALONE = 2


class _Peer:
    def __init__(self, name: str, address: str, settings: Settings) -> None:
        self._name = f"the {name} service at {address}"
        self._patience = settings.peer_patience_seconds
        self._deadline = settings.call_deadline_seconds
        self._channel = grpc.aio.insecure_channel(address, options=channel_options(address))
        self._down = False

    _stub: Any

    async def close(self) -> None:
        await self._channel.close()

    async def call(self, rpc: str, request: Any, *, timeout: float | None = None) -> Any:  # noqa: ASYNC109
        """Any unary RPC. Raises `DeadlineError` if `timeout` passes with the peer still up."""
        return await self._retrying(lambda: getattr(self._stub, rpc)(request, timeout=timeout))

    async def _retrying(
        self, call: Callable[[], Awaitable[T]], outage: Callable[[], int] = lambda: 0
    ) -> T:
        """`outage` numbers the outages that the call has met. Each gets the full patience."""
        first_failures: dict[int, float] = {}

        def out_of_patience(state: object) -> bool:
            # Counted from the first failure, since a call may have queued for long before it.
            since = first_failures.setdefault(outage(), time.monotonic())
            return time.monotonic() - since >= self._patience

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(UnavailableError),
            wait=wait_random_exponential(multiplier=0.2, max=2.0),
            stop=out_of_patience,
            reraise=True,
        )
        return await retrying(self._attempt, call)

    async def _attempt(self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            result = await call()
        except grpc.RpcError as rpc_error:
            error = translate_rpc_error(rpc_error, self._name)
            if isinstance(error, UnavailableError):
                if not self._down:
                    logger.warning("%s. Trying again for %g s.", error, self._patience)
                self._down = True
            raise error from None
        self._down = False
        return result

    @property
    def trouble(self) -> str | None:
        """Words for a watcher, while the peer does not answer."""
        return f"Waiting for {self._name}" if self._down else None


class ModelPeer(_Peer):
    def __init__(self, settings: Settings) -> None:
        address = settings.model_address or f"127.0.0.1:{settings.model_grpc_port}"
        super().__init__("model", address, settings)
        self._stub = ModelServiceStub(self._channel)
        self._turns = Turns()

    async def resolve(self, checkpoint: model_pb2.Checkpoint) -> model_pb2.Checkpoint:
        # Neither this nor `load` has a deadline, since a download can take any time. The channel's
        # pings find a peer that has gone.
        request = model_pb2.ResolveModelRequest(checkpoint=checkpoint)
        return await self._retrying(lambda: self._stub.ResolveModel(request))

    async def load(self, checkpoint: model_pb2.Checkpoint) -> model_pb2.ModelInfo:
        request = model_pb2.LoadModelRequest(checkpoint=checkpoint)
        return await self._retrying(lambda: self._stub.LoadModel(request))

    async def find_answer_prefix(self, request: model_pb2.FindAnswerPrefixRequest) -> str:
        response: model_pb2.FindAnswerPrefixResponse = await self._retrying(
            lambda: self._stub.FindAnswerPrefix(request, timeout=self._deadline)
        )
        return response.answer_prefix

    async def generate(
        self,
        model: model_pb2.ModelInfo,
        request: model_pb2.GenerateRequest,
        *,
        timeout: float | None = None,  # noqa: ASYNC109
    ) -> model_pb2.Generation:
        async def call() -> model_pb2.Generation:
            events = [e async for e in self._stub.Generate(request, timeout=self._deadline)]
            return events[-1].result

        return await self._retrying(call)

    async def score(
        self, model: model_pb2.ModelInfo, request: model_pb2.ScoreRequest
    ) -> Sequence[model_pb2.Prediction]:
        """Raises `ServiceError` for a request that keeps bringing the service down."""
        breaks = 0

        async def call() -> model_pb2.ScoreResponse:
            nonlocal breaks
            suspect = breaks >= _BREAKS_IN_COMPANY
            async with self._turns.take(alone=suspect):
                if suspect:
                    # A checkpoint that cannot be loaded is not this request's fault.
                    await self._stub.LoadModel(
                        model_pb2.LoadModelRequest(checkpoint=model.checkpoint)
                    )
                was_up = self._channel.get_state() == grpc.ChannelConnectivity.READY
                try:
                    return await self._stub.Score(request, timeout=self._deadline)
                except grpc.RpcError as error:
                    lost = isinstance(translate_rpc_error(error, self._name), UnavailableError)
                    breaks += was_up and lost
                    if breaks < _BREAKS_IN_COMPANY + _BREAKS_ALONE:
                        raise
            raise ServiceError(
                "The model service crashed or timed out each time it was given this cell, even "
                "alone. If it ran out of memory, try --max-side."
            )

        response = await self._retrying(call, outage=lambda: breaks)
        if response.model != model:
            raise StateError(
                "The model service now has another back end, device or libraries, so its results "
                "would not match the run's earlier ones. Start a new run."
            )
        return response.predictions


class CorruptionPeer(_Peer):
    def __init__(self, settings: Settings) -> None:
        address = settings.corruption_address or f"127.0.0.1:{settings.corruption_grpc_port}"
        super().__init__("corruption", address, settings)
        self._stub = CorruptionServiceStub(self._channel)

    async def engine(self, name: str) -> corruption_pb2.Engine:
        request = corruption_pb2.GetEngineRequest(name=name)
        return await self._retrying(lambda: self._stub.GetEngine(request, timeout=self._deadline))

    async def corrupt(
        self,
        image: RawImage,
        conditions: Sequence[Condition],
        seed: int,
        engine: corruption_pb2.Engine,
    ) -> dict[Condition, RawImage]:
        request = corruption_pb2.CorruptRequest(
            image=image,
            conditions=[corruption_pb2.Condition(**one._asdict()) for one in conditions],
            seed=seed,
            engine=engine.name,
            engine_version=engine.version,
        )

        async def call() -> dict[Condition, RawImage]:
            return {
                Condition(variant.condition.corruption, variant.condition.severity): variant.image
                async for variant in self._stub.Corrupt(request, timeout=self._deadline)
            }

        variants = await self._retrying(call)
        if variants.keys() != set(conditions):
            raise ServiceError("The corruption service did not send the variants that were asked.")
        return variants
