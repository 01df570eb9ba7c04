"""The evaluator's calls to the model service."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import grpc
from google.protobuf.json_format import MessageToDict

from vlmgauge.core.errors import ServiceError, StateError, VlmgaugeError
from vlmgauge.core.items import Item
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.settings import Settings
from vlmgauge.core.specs import CheckpointSpec, RunSpec
from vlmgauge.core.tasks import Prompt, prompt_parts
from vlmgauge.core.trained_on import TrainedOn
from vlmgauge.v1 import model_pb2
from vlmgauge.v1.model_pb2 import Checkpoint, ListModelsRequest, ModelInfo
from vlmgauge.v1.model_pb2_grpc import ModelServiceStub
from vlmgauge.wire.messages import from_message
from vlmgauge_services.evaluator.peers.channel import Peer
from vlmgauge_services.hosting.rpcs import Rpcs

if TYPE_CHECKING:
    from vlmgauge.v1.model_pb2_grpc import ModelServiceAsyncStub

T = TypeVar("T")
U = TypeVar("U")

CONTRACT = model_pb2.DESCRIPTOR.services_by_name["ModelService"]


class ModelPeer(Peer):
    _stub: "ModelServiceAsyncStub"

    def __init__(self, settings: Settings, direct: Rpcs | None = None) -> None:
        may_crash = ("Score", "Generate", "Answer", "LoadModel")
        super().__init__("model", CONTRACT, ModelServiceStub, settings, direct, may_crash=may_crash)

    async def _ping(self) -> object:
        return await self._stub.ListModels(ListModelsRequest(), timeout=self._deadline)

    async def resolve(self, checkpoint: model_pb2.Checkpoint) -> model_pb2.Checkpoint:
        # This, `fingerprint` and `load` have no deadline, since a download can take any time. The
        # channel's pings find a peer that has gone.
        request = model_pb2.ResolveModelRequest(checkpoint=checkpoint)
        return await self._guarded(lambda: self._stub.ResolveModel(request))

    async def fingerprint(
        self, request: model_pb2.FingerprintModelRequest
    ) -> model_pb2.FingerprintModelResponse:
        """Empty if only a load can tell, as with a model service from before this call."""
        empty = model_pb2.FingerprintModelResponse()
        return await self._if_implemented(lambda: self._stub.FingerprintModel(request), empty)

    async def trained_on(self, checkpoint: model_pb2.Checkpoint) -> TrainedOn | None:
        """None from a model service from before this call."""
        request = model_pb2.GetTrainedOnRequest(checkpoint=checkpoint)
        found = await self._if_implemented(lambda: self._stub.GetTrainedOn(request), None)
        return None if found is None else from_message(found, TrainedOn)

    async def _if_implemented(self, call: Callable[[], Awaitable[T]], otherwise: U) -> T | U:
        async def send() -> T | U:
            try:
                return await call()
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                    raise
                return otherwise

        return await self._guarded(send)

    async def load(self, checkpoint: model_pb2.Checkpoint) -> model_pb2.ModelInfo:
        request = model_pb2.LoadModelRequest(checkpoint=checkpoint)
        return await self._guarded(lambda: self._stub.LoadModel(request))

    async def find_answer_prefix(
        self, request: model_pb2.FindAnswerPrefixRequest
    ) -> model_pb2.FindAnswerPrefixResponse:
        response: model_pb2.FindAnswerPrefixResponse = await self._guarded(
            lambda: self._stub.FindAnswerPrefix(request, timeout=self._deadline)
        )
        return response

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

    async def answer(
        self, model: model_pb2.ModelInfo, request: model_pb2.AnswerRequest
    ) -> model_pb2.AnswerResponse:
        response: model_pb2.AnswerResponse = await self._infer(
            model, lambda seconds: self._stub.Answer(request, timeout=seconds), None
        )
        _check_same(response.model, model)
        return response

    async def _infer(
        self,
        model: model_pb2.ModelInfo,
        send: Callable[[float], Awaitable[T]],
        seconds: float | None,
    ) -> T:
        # A checkpoint that cannot be loaded is not this request's fault.
        loading = model_pb2.LoadModelRequest(checkpoint=model.checkpoint)
        return await self._guarded(
            lambda: self._within(seconds, send), lambda: self._stub.LoadModel(loading)
        )


def _check_same(answered: model_pb2.ModelInfo, expected: model_pb2.ModelInfo) -> None:
    if _comparable(answered) != _comparable(expected):
        raise StateError(
            "The model service, or one of its replicas, now has other weights, another back end, "
            "device or libraries, so its results would not match the run's earlier ones. Start a "
            "new run, once the replicas are alike."
        )


def _comparable(info: model_pb2.ModelInfo) -> model_pb2.ModelInfo:
    """Without what changes no result, and may differ between replicas or at each load."""
    bare = model_pb2.ModelInfo()
    bare.CopyFrom(info)
    bare.ClearField("notices")
    bare.ClearField("shared_weights")
    bare.ClearField("fell_back")
    return bare


_POLL_SECONDS = 0.5


@asynccontextmanager
async def reporting(
    peer: ModelPeer, title: str, checkpoint: Checkpoint, show: Callable[[str], None]
) -> AsyncIterator[None]:
    """Shows the title, with whatever the model service is doing for the checkpoint meanwhile."""

    async def poll() -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            # The call that is being watched reports a service that is down.
            with suppress(VlmgaugeError):
                models = await peer.call("ListModels", ListModelsRequest())
                if step := models.loading.get(checkpoint.name):
                    show(f"{title}: {step}")

    show(title)
    polling = asyncio.create_task(poll())
    try:
        yield
    finally:
        polling.cancel()


def parts_of(prompt: Prompt, images: int) -> list[model_pb2.Part]:
    """Plain text follows that many images."""
    return [
        model_pb2.Part(text=part) if isinstance(part, str) else model_pb2.Part(image=part)
        for part in prompt_parts(prompt, images)
    ]


def chat_of(item: Item, spec: RunSpec) -> model_pb2.ChatSettings | None:
    """None if nothing is set, so that such a question stays as it is in the cache's keys."""
    system, options = item.system or spec.system_prompt, spec.template_options
    return (
        model_pb2.ChatSettings(system=system, template_options=options)
        if system or options
        else None
    )


def checkpoint_of(spec: CheckpointSpec, earlier: Provenance | None = None) -> Checkpoint:
    """The checkpoint as it is now or, given `earlier`, as it was when a run started."""
    return Checkpoint(
        name=spec.model,
        revision=earlier.revision if earlier else spec.revision,
        digest=earlier.weights_digest if earlier else "",
        dtype=spec.dtype,
        processor_options=spec.processor_options,
        adapter=earlier.adapter if earlier else spec.adapter,
        processor=earlier.processor if earlier else spec.processor,
        backend=spec.backend,
    )


def model_identity(model: ModelInfo) -> dict[str, Any]:
    """All that the model service reports, but for how the files and the back end were named."""
    identity = MessageToDict(_comparable(model))
    # It follows from the back end, and results that were cached without it must still be found.
    identity.pop("scoresLabelsItself", None)
    for naming in ("name", "revision", "adapter", "processor", "backend"):
        identity["checkpoint"].pop(naming, None)
    return identity
