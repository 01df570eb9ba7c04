"""The contract's messages in and out of `ModelService`.

No method reads its context, and each raises the exceptions of `vlmgauge.core.errors`: the host
turns them into status codes.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing

from vlmgauge.core.errors import InputError, ModelError
from vlmgauge.core.models import BACKENDS
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.records import is_endpoint
from vlmgauge.core.settings import Settings
from vlmgauge.v1 import editing_pb2, image_pb2, instruments_pb2, model_pb2, model_pb2_grpc
from vlmgauge.wire.checkpoint_files import read_trained_on
from vlmgauge.wire.messages import pixels_from_message, to_message
from vlmgauge_services.model import progress
from vlmgauge_services.model.answering import Answer, WrittenAnswer
from vlmgauge_services.model.backend import (
    Backend,
    Checkpoint,
    Conversation,
    ModelInfo,
    Part,
    Prediction,
    Question,
    Turn,
)
from vlmgauge_services.model.backends.choice import ChoosingBackend
from vlmgauge_services.model.chat_settings import ChatSettings
from vlmgauge_services.model.fingerprints import Fingerprints
from vlmgauge_services.model.helpers.calls import EditingCalls, InstrumentCalls
from vlmgauge_services.model.helpers.pool import HelperPool
from vlmgauge_services.model.service import ModelService

_DEFAULT_NEW_TOKENS = 128
_TEXT_FIELDS = ("name", "revision", "digest", "dtype", "adapter", "backend", "processor")


class ModelServicer(model_pb2_grpc.ModelServiceServicer):
    def __init__(self, settings: Settings, backend: Backend | None = None) -> None:
        self._service = ModelService(settings, backend or ChoosingBackend(settings))
        self._fingerprints = Fingerprints(settings)
        self._helpers = HelperPool(settings)
        self._instruments = InstrumentCalls(settings, self._helpers)
        self._editing = EditingCalls(settings, self._helpers)

    async def ResolveModel(
        self, request: model_pb2.ResolveModelRequest, context: object
    ) -> model_pb2.Checkpoint:
        return _checkpoint_message(await self._service.resolve(_checkpoint(request.checkpoint)))

    async def FingerprintModel(
        self, request: model_pb2.FingerprintModelRequest, context: object
    ) -> model_pb2.FingerprintModelResponse:
        response = model_pb2.FingerprintModelResponse()
        if not request.helpers:
            if pinned := await self._service.pin(_checkpoint(request.checkpoint)):
                response.checkpoint.CopyFrom(_checkpoint_message(pinned.checkpoint))
                response.fingerprint = await self._fingerprints.of_checkpoint(pinned)
        elif request.HasField("checkpoint"):
            raise InputError("Name a checkpoint or helper models, and not both.")
        elif not any(is_endpoint(helper.name) for helper in request.helpers):
            response.helpers.extend([await self._helpers.pin(it) for it in request.helpers])
            digests = [helper.digest for helper in response.helpers]
            response.fingerprint = await self._fingerprints.of_helpers(digests)
        return response

    async def GetTrainedOn(
        self, request: model_pb2.GetTrainedOnRequest, context: object
    ) -> model_pb2.TrainedOn:
        pinned = await self._service.pin(_checkpoint(request.checkpoint))
        record = await asyncio.to_thread(read_trained_on, *(pinned.folders if pinned else ()))
        return to_message(record, model_pb2.TrainedOn)

    async def LoadModel(
        self, request: model_pb2.LoadModelRequest, context: object
    ) -> model_pb2.ModelInfo:
        return _info_message(await self._service.load(_checkpoint(request.checkpoint)))

    async def ListModels(
        self, request: model_pb2.ListModelsRequest, context: object
    ) -> model_pb2.ListModelsResponse:
        return model_pb2.ListModelsResponse(
            models=map(_info_message, self._service.loaded()), loading=progress.current()
        )

    async def FindAnswerPrefix(
        self, request: model_pb2.FindAnswerPrefixRequest, context: object
    ) -> model_pb2.FindAnswerPrefixResponse:
        prefix = await self._service.find_answer_prefix(
            _checkpoint(request.checkpoint),
            _images(request.images),
            [_question(probe) for probe in request.probes],
            request.thinking_tokens,
        )
        return model_pb2.FindAnswerPrefixResponse(
            answer_prefix=prefix.text, option_mass=prefix.option_mass, thinks=prefix.thinks
        )

    async def Score(
        self, request: model_pb2.ScoreRequest, context: object
    ) -> model_pb2.ScoreResponse:
        info, predictions = await self._service.score(
            _checkpoint(request.checkpoint),
            _images(request.images),
            [_question(question) for question in request.questions],
            request.answer_prefix,
        )
        return model_pb2.ScoreResponse(
            predictions=map(_prediction_message, predictions), model=_info_message(info)
        )

    async def Generate(
        self, request: model_pb2.GenerateRequest, context: object
    ) -> AsyncIterator[model_pb2.GenerateResponse]:
        events = self._service.generate(
            _checkpoint(request.checkpoint),
            _images(request.images),
            Conversation((_user_turn(request.prompt),), _chat(request.chat)),
            request.max_new_tokens or _DEFAULT_NEW_TOKENS,
            _question(request.decision) if request.HasField("decision") else None,
            request.answer_prefix,
        )
        async with aclosing(events):
            async for event in events:
                if isinstance(event, str):
                    yield model_pb2.GenerateResponse(text=event)
                    continue
                result = model_pb2.Generation(
                    rationale=event.rationale,
                    truncated=event.truncated,
                    prediction=_prediction_message(event.prediction) if event.prediction else None,
                    model=_info_message(event.model),
                    leading_space=event.leading_space,
                )
                yield model_pb2.GenerateResponse(result=result)

    async def Answer(
        self, request: model_pb2.AnswerRequest, context: object
    ) -> model_pb2.AnswerResponse:
        earlier: tuple[Turn, ...] = ()
        if request.HasField("earlier"):
            exchange = request.earlier
            earlier = (_user_turn(exchange.prompt), Turn("assistant", (exchange.reply,)))
        info, answer = await self._service.answer(
            _checkpoint(request.checkpoint),
            _images(request.images),
            _question(request.question, earlier),
            request.answer_prefix,
            request.max_new_tokens or _DEFAULT_NEW_TOKENS,
            request.thinking_tokens,
        )
        return _answer_message(answer, info)

    async def Entail(
        self, request: instruments_pb2.EntailRequest, context: object
    ) -> instruments_pb2.EntailResponse:
        return await self._instruments.entail(request)

    async def Classify(
        self, request: instruments_pb2.ClassifyRequest, context: object
    ) -> instruments_pb2.ClassifyResponse:
        return await self._instruments.classify(request)

    async def Embed(
        self, request: instruments_pb2.EmbedRequest, context: object
    ) -> instruments_pb2.EmbedResponse:
        return await self._instruments.embed(request)

    async def Locate(
        self, request: editing_pb2.LocateRequest, context: object
    ) -> editing_pb2.LocateResponse:
        return await self._editing.locate(request)

    async def EditImage(
        self, request: editing_pb2.EditImageRequest, context: object
    ) -> editing_pb2.EditImageResponse:
        return await self._editing.edit_image(request)

    async def close(self) -> None:
        await self._editing.close()
        await self._helpers.close()
        await self._service.close()


def _checkpoint(message: model_pb2.Checkpoint) -> Checkpoint:
    if not message.name:
        raise ModelError("The request names no checkpoint.")
    options = tuple(sorted(message.processor_options.items()))
    return Checkpoint(processor_options=options, **{n: getattr(message, n) for n in _TEXT_FIELDS})


def _images(messages: Iterable[image_pb2.RawImage]) -> list[Pixels]:
    return [pixels_from_message(message) for message in messages]


def _question(message: model_pb2.Question, earlier: tuple[Turn, ...] = ()) -> Question:
    turns = (*earlier, _user_turn(message.parts))
    return Question(Conversation(turns, _chat(message.chat)), tuple(message.labels))


def _chat(message: model_pb2.ChatSettings) -> ChatSettings:
    return ChatSettings(message.system, tuple(sorted(message.template_options.items())))


def _user_turn(messages: Iterable[model_pb2.Part]) -> Turn:
    parts: list[Part] = []
    for message in messages:
        if message.HasField("image"):
            parts.append(message.image)
        elif not message.HasField("text"):
            raise InputError("A part has neither text nor an image.")
        elif parts and isinstance(parts[-1], str):
            # Chat templates trim or pad each piece, so the prompt would depend on how it was cut.
            parts[-1] += message.text
        else:
            parts.append(message.text)
    return Turn("user", tuple(parts))


def _checkpoint_message(checkpoint: Checkpoint) -> model_pb2.Checkpoint:
    fields = {name: getattr(checkpoint, name) for name in _TEXT_FIELDS}
    return model_pb2.Checkpoint(processor_options=dict(checkpoint.processor_options), **fields)


def _info_message(info: ModelInfo) -> model_pb2.ModelInfo:
    return model_pb2.ModelInfo(
        checkpoint=_checkpoint_message(info.checkpoint),
        backend=info.backend,
        device=info.device,
        takes_several_images=info.takes_several_images,
        libraries={**info.libraries, **BACKENDS.identities([info.backend])},
        unpinned=info.unpinned,
        notices=info.notices,
        fell_back=info.fell_back,
        scores_labels_itself=not info.takes_prefix,
        shared_weights=info.checkpoint.shared.key if info.checkpoint.shared else "",
    )


def _answer_message(answer: Answer, info: ModelInfo) -> model_pb2.AnswerResponse:
    given = answer.given
    written = None
    if isinstance(given, WrittenAnswer):
        written = model_pb2.WrittenAnswer(
            text=given.text, log_prob=given.log_prob, truncated=given.truncated
        )
    return model_pb2.AnswerResponse(
        prediction=_prediction_message(given) if isinstance(given, Prediction) else None,
        written=written,
        thinking=answer.thinking or None,
        thinking_truncated=given is None,
        model=_info_message(info),
    )


def _prediction_message(prediction: Prediction) -> model_pb2.Prediction:
    if prediction.error:
        return model_pb2.Prediction(error=prediction.error)
    return model_pb2.Prediction(
        probs=prediction.probs,
        option_mass=prediction.option_mass,
        log_probs=prediction.log_probs,
        bounded=prediction.bounded,
    )
