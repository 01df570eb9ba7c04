"""The evaluator's calls to the model and corruption services."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

from vlmgauge.core.conditions import Condition
from vlmgauge.core.errors import ServiceError, StateError, UnavailableError
from vlmgauge.core.settings import Settings
from vlmgauge.v1 import corruption_pb2, model_pb2
from vlmgauge.v1.corruption_pb2_grpc import CorruptionServiceStub
from vlmgauge.v1.image_pb2 import RawImage
from vlmgauge.v1.model_pb2_grpc import ModelServiceStub
from vlmgauge.wire.status import KIND_METADATA, translate_rpc_error
from vlmgauge_services.evaluator.peer_channel import Peer
from vlmgauge_services.evaluator.turns import Turns

if TYPE_CHECKING:
    from vlmgauge.v1.corruption_pb2_grpc import CorruptionServiceAsyncStub
    from vlmgauge.v1.model_pb2_grpc import ModelServiceAsyncStub

T = TypeVar("T")

# When a replica dies, every request in flight on it breaks. One that has broken this often is then
# sent alone, which shows whether it is the cause.
_BREAKS_IN_COMPANY = 2
_BREAKS_ALONE = 2


class ModelPeer(Peer):
    _stub: "ModelServiceAsyncStub"

    def __init__(self, settings: Settings) -> None:
        contract = model_pb2.DESCRIPTOR.services_by_name["ModelService"]
        may_crash = ("Score", "Generate", "LoadModel")
        super().__init__("model", contract, ModelServiceStub, settings, may_crash=may_crash)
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

    async def score(
        self,
        model: model_pb2.ModelInfo,
        request: model_pb2.ScoreRequest,
        *,
        timeout: float | None = None,  # noqa: ASYNC109
    ) -> Sequence[model_pb2.Prediction]:
        response: model_pb2.ScoreResponse = await self._infer(
            model, lambda seconds: self._stub.Score(request, timeout=seconds), timeout
        )
        _check_same(response.model, model)
        return response.predictions

    async def generate(
        self,
        model: model_pb2.ModelInfo,
        request: model_pb2.GenerateRequest,
        *,
        timeout: float | None = None,  # noqa: ASYNC109
    ) -> model_pb2.Generation:
        async def send(seconds: float) -> model_pb2.Generation:
            result: model_pb2.Generation | None = None
            async for event in self._stub.Generate(request, timeout=seconds):
                result = event.result if event.HasField("result") else None
            if result is None:
                raise ServiceError("The model service ended a generation with no result.")
            return result

        generation = await self._infer(model, send, timeout)
        _check_same(generation.model, model)
        return generation

    async def _infer(
        self,
        model: model_pb2.ModelInfo,
        send: Callable[[float], Awaitable[T]],
        seconds: float | None,
    ) -> T:
        """Raises `ServiceError` for a request that keeps bringing the service down."""
        breaks = 0

        async def call() -> T:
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
                    return await self._within(seconds, send)
                except grpc.RpcError as error:
                    breaks += was_up and self._broke(error)
                    if breaks < _BREAKS_IN_COMPANY + _BREAKS_ALONE:
                        raise
            raise ServiceError(
                "The model service crashed or timed out each time it was given this cell, even "
                "alone. If it ran out of memory, try --max-side."
            )

        return await self._retrying(call, outage=lambda: breaks)

    def _broke(self, error: grpc.RpcError) -> bool:
        """A replica that says it is full or stopping has answered, and has not broken."""
        trailers: Any = error.trailing_metadata() or ()
        answered = any(key == KIND_METADATA for key, _ in trailers)
        return not answered and isinstance(translate_rpc_error(error, self._name), UnavailableError)


def _check_same(answered: model_pb2.ModelInfo, expected: model_pb2.ModelInfo) -> None:
    if _without_notices(answered) != _without_notices(expected):
        raise StateError(
            "The model service, or one of its replicas, now has other weights, another back end, "
            "device or libraries, so its results would not match the run's earlier ones. Start a "
            "new run, once the replicas are alike."
        )


def _without_notices(info: model_pb2.ModelInfo) -> model_pb2.ModelInfo:
    """The cause of a fallback quotes free memory and temporary paths, which differ at each load."""
    bare = model_pb2.ModelInfo()
    bare.CopyFrom(info)
    bare.ClearField("notices")
    return bare


class CorruptionPeer(Peer):
    _stub: "CorruptionServiceAsyncStub"

    def __init__(self, settings: Settings) -> None:
        contract = corruption_pb2.DESCRIPTOR.services_by_name["CorruptionService"]
        super().__init__("corruption", contract, CorruptionServiceStub, settings)

    async def engine(self, name: str) -> corruption_pb2.Engine:
        request = corruption_pb2.GetEngineRequest(name=name)
        return await self._retrying(lambda: self._stub.GetEngine(request, timeout=self._deadline))

    async def corrupt(
        self,
        image: RawImage,
        conditions: Sequence[Condition],
        seed: int,
        engine: corruption_pb2.Engine,
        seed_digest: str = "",
    ) -> dict[Condition, RawImage]:
        request = corruption_pb2.CorruptRequest(
            image=image,
            conditions=[corruption_pb2.Condition(**one._asdict()) for one in conditions],
            seed=seed,
            engine=engine.name,
            engine_version=engine.version,
            seed_digest=seed_digest,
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
