"""Calls to the model and corruption services, retried while a peer is down."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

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

logger = logging.getLogger(__name__)

T = TypeVar("T")


class _Peer:
    def __init__(self, name: str, address: str, settings: Settings) -> None:
        self._name = f"the {name} service at {address}"
        self._patience = settings.peer_patience_seconds
        self._deadline = settings.call_deadline_seconds
        self._channel = grpc.aio.insecure_channel(address, options=channel_options(address))
        self._outages = 0
        self._down = False

    async def close(self) -> None:
        await self._channel.close()

    async def _retrying(self, call: Callable[[], Awaitable[T]]) -> T:
        first_failure: float | None = None

        def out_of_patience(state: object) -> bool:
            # Counted from the first failure, since a call may have queued for long before it.
            nonlocal first_failure
            first_failure = first_failure or time.monotonic()
            return time.monotonic() - first_failure >= self._patience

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
                self._outages += 1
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
        self._checked_after_outage: dict[bytes, int] = {}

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

    async def score(
        self, model: model_pb2.ModelInfo, request: model_pb2.ScoreRequest
    ) -> Sequence[model_pb2.Prediction]:
        async def call() -> Sequence[model_pb2.Prediction]:
            await self._check_unchanged(model)
            response: model_pb2.ScoreResponse = await self._stub.Score(
                request, timeout=self._deadline
            )
            return response.predictions

        return await self._retrying(call)

    async def _check_unchanged(self, model: model_pb2.ModelInfo) -> None:
        """A peer that was down may have come back with other libraries, or on another device."""
        key, outages = model.SerializeToString(deterministic=True), self._outages
        if self._checked_after_outage.get(key, 0) == outages:
            return
        request = model_pb2.LoadModelRequest(checkpoint=model.checkpoint)
        if await self._stub.LoadModel(request) != model:
            raise StateError(
                "The model service came back with another back end, device or libraries, so its "
                "results would not match the run's earlier ones. Start a new run."
            )
        self._checked_after_outage[key] = outages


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
