"""A model at an endpoint. What it can do is found out by asking it.

A passing fault never decides the answer.

A few short requests ask as a run starts, and again every two minutes. If it refuses:

- `max_tokens`, then `max_completion_tokens` is sent;
- a limit of one token, then low limits are raised to 16 or, failing that, 1,024, with a warning;
- `temperature: 0`, then replies are sampled, with a warning, and `model.decoding` is `sampled`.
  Under a `@REVISION`, the first sample is cached;
- log-probabilities, then it cannot be scored on labels;
- an image, or if it drops one, then it serves for text alone. A 500 or 404 counts as that refusal
  only if it says so.

A question fails, and is not scored as an empty answer, if its reply holds an `error` or a
`refusal`, or if a content filter ends it. If the `model` in the replies changes, the run stops.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from itertools import product

import numpy as np
from cachetools import LRUCache

from vlmgauge.core.errors import InputError, ModelError, ServiceError, StateError, UnavailableError
from vlmgauge.core.models import backend
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.settings import Settings
from vlmgauge.metrics.formulas import UNLISTED_TOLERANCE
from vlmgauge_services.model.backend import (
    Backend,
    Checkpoint,
    Conversation,
    Event,
    Finish,
    LoadedModel,
    ModelInfo,
    Prediction,
    Question,
    Turn,
    shown_images,
)
from vlmgauge_services.model.backends.endpoint.client import (
    BadReplyError,
    Endpoints,
    RefusedError,
    RemoteModel,
)
from vlmgauge_services.model.backends.endpoint.deployment import Deployment
from vlmgauge_services.model.backends.endpoint.readers import ExactReader, Reader, TopKReader
from vlmgauge_services.model.backends.endpoint.replies import tokens_of
from vlmgauge_services.model.backends.endpoint.routes import (
    GREETING,
    GREETING_WITH_THINKING,
    ChatRoute,
    Completion,
    Messages,
    RemoteTokenizer,
    check_plain,
    image_url,
    messages_of,
    opened_with,
)
from vlmgauge_services.model.threads import gather_or_cancel

# What hosts call a reply that the model itself ended.
_NATURAL_ENDS = ("stop", "eos", "eos_token", "end_turn", "stop_sequence")


class EndpointModel:
    def __init__(self, info: ModelInfo, deployment: Deployment, *, takes_images: bool) -> None:
        self.info = info
        self._plain = deployment
        self._by_options: LRUCache[object, Deployment] = LRUCache(64)
        self._trying_options = asyncio.Lock()
        self._takes_images = takes_images

    async def score(
        self, images: Sequence[Pixels], questions: Sequence[Question], answer_prefix: str
    ) -> list[Prediction]:
        self._reader_of(self._plain)
        urls = await _image_urls(images, (turn for one in questions for turn in one.turns))

        async def predict(question: Question) -> Prediction:
            try:
                reader = self._reader_of(await self._deployment(question.turns))
                messages = await self._messages(question.turns, urls)
                return await reader.read(messages, question.labels, answer_prefix)
            except InputError as error:
                if _is_about_the_model(error):
                    raise
                return Prediction(error=str(error))

        return await gather_or_cancel(map(predict, questions))

    async def generate(
        self, images: Sequence[Pixels], turns: Conversation, max_new_tokens: int
    ) -> AsyncGenerator[Event, None]:
        deployment = await self._deployment(turns)
        messages = await self._messages(turns, await _image_urls(images, turns))
        write = self._streamed_reply if turns.purpose == "rationale" else self._whole_reply
        async with aclosing(write(deployment, messages, turns, max_new_tokens)) as events:
            async for event in events:
                yield event

    async def close(self) -> None:
        pass

    async def _streamed_reply(
        self, deployment: Deployment, messages: Messages, turns: Conversation, most: int
    ) -> AsyncGenerator[Event, None]:
        reason, refusal, has_text = None, "", False
        try:
            async with aclosing(deployment.route.stream(messages, most)) as events:
                async for event in events:
                    if text := event.content:
                        has_text = True
                        yield text
                    reason = event.finish_reason or reason
                    refusal += event.refusal
            finish = self._finish(reason, refusal)
        except RefusedError as error:
            # The fault is this prompt's, and a `ModelError` would end the work on all the others.
            raise InputError(str(error)) from error
        if finish.truncated and not has_text:
            raise self._only_thought("Allow it more tokens.")
        yield finish

    async def _whole_reply(
        self, deployment: Deployment, messages: Messages, turns: Conversation, most: int
    ) -> AsyncGenerator[Event, None]:
        """Not streamed, since servers leave tokens out of a stream's log-probabilities."""
        fields, read_labels, opening = deployment.log_prob_fields, None, None
        if turns.labels:
            fields, read_labels = await self._reader_of(deployment).watch(turns.labels)
        if turns.answer_prefix:
            assert isinstance(deployment.reader, ExactReader)
            opening = await deployment.reader.opening(turns.answer_prefix)
            messages, continuing = opened_with(messages, opening.text)
            fields = {**fields, **continuing, "return_token_ids": True}
        try:
            completion = await deployment.route.complete(messages, most, **fields)
            finish = self._finish(completion.finish_reason, completion.refusal)
        except RefusedError as error:
            # The fault is this question's, and a `ModelError` would end the run.
            remedy = " If the thinking has no room, lower --thinking-tokens."
            raise InputError(f"{error}{remedy if turns.purpose == 'thinking' else ''}") from error
        if opening:
            opening.check(completion)

        reply = tokens_of(completion, read_labels, may_think=turns.may_think)
        opened = None
        if turns.may_think and not completion.has_reasoning:
            opened = await deployment.opened_thinking(reply)
        # Without the end token's figure, the sum would overstate the confidence.
        counts_end = reply.has_end
        if finish.truncated and completion.positions:
            counts_end = await deployment.lists_end_token()
        if opened:
            yield opened
        for token in reply.tokens if counts_end else reply.without_log_probs():
            yield token
        # A caller with a budget for thinking has left at its first token, to ask again with room
        # for it. One that is still reading would take the empty text for the model's answer.
        is_empty = completion.stopped_before_answering and not completion.reasoning
        if is_empty and turns.purpose == "answer":
            raise self._only_thought("--thinking-tokens gives it room to think.")
        yield finish

    def _only_thought(self, remedy: str) -> InputError:
        name = self.info.checkpoint.name
        return InputError(f"{name} spent all its tokens on thinking, and wrote nothing. {remedy}")

    def _finish(self, reason: str | None, refusal: str) -> Finish:
        name, quote = self.info.checkpoint.name, self._plain.route.remote.client.quote
        if refusal:
            raise RefusedError(f"{name} declined to answer: {quote(refusal)}")
        if reason is None:
            raise UnavailableError(f"The reply of {name} broke off.")
        if reason not in (*_NATURAL_ENDS, "length"):
            # Unlike a content filter, a fault of the server may pass.
            kind = ServiceError if reason in ("abort", "error") else RefusedError
            raise kind(f"{name} did not finish its reply: {quote(reason)}.")
        return Finish(truncated=reason == "length")

    def _reader_of(self, deployment: Deployment) -> Reader:
        if deployment.reader is None:
            raise ModelError(
                f"{self.info.checkpoint.name} gives no log-probabilities, so it can write text but "
                "cannot be scored on labels. Ask it free-text questions."
            )
        return deployment.reader

    async def _deployment(self, turns: Conversation) -> Deployment:
        deployment = self._plain
        if options := turns.chat.template_options:
            async with self._trying_options:
                if options not in self._by_options:
                    arguments = turns.chat.template_arguments
                    self._by_options[options] = await self._plain.with_options(arguments)
                deployment = self._by_options[options]
        if turns.chat.system:
            await deployment.check_system_turn()
        return deployment

    async def _messages(self, turns: Conversation, urls: Mapping[int, str]) -> Messages:
        parts = [turns.chat.system, *(part for turn in turns for part in turn.parts)]
        shown = sum(isinstance(part, int) for part in parts)
        if shown and not self._takes_images:
            raise InputError(
                f"{self.info.checkpoint.name} takes no images: it refused or dropped a test image. "
                "Ask it only about text, or deploy a model that can see."
            )
        self.info.check_image_count(shown)
        await check_plain((part for part in parts if isinstance(part, str)), self._plain.tokenizer)
        return messages_of(turns, urls, turns.chat.system)


def _is_about_the_model(error: InputError) -> bool:
    """As a key that is refused, or a model that has gone: every other question would fail too."""
    return isinstance(error, ModelError | StateError) and not isinstance(error, RefusedError)


async def _image_urls(images: Sequence[Pixels], turns: Iterable[Turn]) -> dict[int, str]:
    shown = set(shown_images(turns))
    return await asyncio.to_thread(lambda: {index: image_url(images[index]) for index in shown})


@backend("endpoint")
class EndpointBackend(Backend):
    def __init__(self, settings: Settings) -> None:
        self._endpoints = Endpoints(settings)

    async def resolve(self, checkpoint: Checkpoint) -> Checkpoint:
        remote = self._endpoints.find(checkpoint.name, checkpoint.revision)
        # The name says as much, and one model must not be loaded under two descriptions.
        if checkpoint.backend == "endpoint":
            checkpoint = replace(checkpoint, backend="")
        options = ("dtype", "processor_options", "adapter", "processor", "backend")
        checkpoint.refuse(*options, because="runs as it was deployed")
        if checkpoint.digest not in ("", remote.digest):
            raise StateError(f"The digest {checkpoint.digest[:12]} is not {checkpoint.name}'s.")
        return replace(checkpoint, revision=remote.revision, digest=remote.digest)

    async def load(self, checkpoint: Checkpoint) -> LoadedModel:
        return await connect(checkpoint, self._endpoints.find(checkpoint.name, checkpoint.revision))

    async def close(self) -> None:
        await self._endpoints.close()


# Raise this with any change that can move a probability: stored results are keyed on it.
_SCORING_VERSION = "1"
_LIST_LENGTHS = (20, 10, 5)
# OpenAI's newer models know only the second name, and many other servers only the first.
_LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")
_LEAST_TOKENS = (1, 16, GREETING_WITH_THINKING)
# vLLM's server would otherwise apply the checkpoint's own penalty to a rationale.
_NO_PENALTY = {"repetition_penalty": 1.0}


async def connect(checkpoint: Checkpoint, remote: RemoteModel) -> EndpointModel:
    route, greeted = await _route(remote)
    tokenizer = await _tokenizer(remote)
    reader: Reader | None
    if tokenizer and await _reads_exactly(route, tokenizer):
        route = replace(route, extra_fields=_NO_PENALTY)
        reader = ExactReader(route, tokenizer)
    else:
        reader = await _top_k_reader(route)
    images = await _images_taken(route, greeted)

    notices = []
    if isinstance(reader, TopKReader):
        notices.append(
            f"{checkpoint.name} gives only its {reader.method} tokens. A question with an option "
            f"outside them is scored only if such options hold under {UNLISTED_TOLERANCE} of the "
            "probability."
        )
    if not route.greedy:
        notices.append(
            f"{checkpoint.name} refuses a temperature of 0, so its replies are sampled, not "
            "greedy. An answer can change by chance, between two runs or under a corruption."
        )
    if route.least_tokens > 1:
        notices.append(
            f"{checkpoint.name} refuses a very low limit on a reply, so any limit under "
            f"{route.least_tokens} tokens is raised to that."
        )
    if not remote.revision:
        notices.append(
            f"{checkpoint.name} has no stated revision, so its results are not cached. Add "
            "@REVISION to its name to cache them."
        )
    libraries = {
        "scoring": _SCORING_VERSION,
        "probabilities": reader.method if reader else "none",
        "served_model": remote.client.quote(route.served),
    }
    # Stored results are keyed on `libraries`, so only the endpoints concerned get these entries.
    if not route.greedy:
        libraries["decoding"] = "sampled"
    elif reader is None and route.least_tokens == 1 and greeted.stopped_before_answering:
        # Without this entry, a stored reply may be an empty one whose limit went on thinking.
        libraries["thinking"] = "within the reply's limit"
    info = ModelInfo(
        checkpoint,
        "endpoint",
        "remote",
        images > 1,
        libraries,
        not remote.revision,
        tuple(notices),
        continues_prefix=isinstance(reader, ExactReader),
        # Chat templates trim, rewrite or drop the thinking in a turn that is sent back.
        continues_thinking=False,
    )
    deployment = Deployment(checkpoint.name, route, tokenizer, reader)
    return EndpointModel(info, deployment, takes_images=images > 0)


async def _route(remote: RemoteModel) -> tuple[ChatRoute, Completion]:
    """The first form of request that is taken. Greedy decoding is the last thing to be given up."""
    for greedy, length_field, least_tokens in product((True, False), _LENGTH_FIELDS, _LEAST_TOKENS):
        route = ChatRoute(remote, length_field, least_tokens, greedy)
        try:
            greeted = await route.greet()
        except RefusedError as error:
            refusal = error
        else:
            return replace(route, served=greeted.model), greeted
    raise refusal


async def _tokenizer(remote: RemoteModel) -> RemoteTokenizer | None:
    tokenizer = RemoteTokenizer(remote)
    with suppress(ModelError, BadReplyError):
        if "Hello" in await tokenizer.decode(await tokenizer.encode("Hello")):
            return tokenizer
    return None


async def _reads_exactly(route: ChatRoute, tokenizer: RemoteTokenizer) -> bool:
    with suppress(InputError, BadReplyError):
        return await ExactReader(route, tokenizer).works()
    return False


async def _top_k_reader(route: ChatRoute) -> TopKReader | None:
    for count in _LIST_LENGTHS:
        with suppress(RefusedError):
            completion = await route.probe(GREETING, logprobs=True, top_logprobs=count)
            if completion.stopped_before_answering:
                completion = await route.complete(
                    GREETING, GREETING_WITH_THINKING, logprobs=True, top_logprobs=count
                )
            listed = completion.positions[0].top_logprobs if completion.positions else None
            return TopKReader(route, count) if listed else None
    return None


async def _images_taken(route: ChatRoute, greeted: Completion) -> int:
    """0, 1, or 2 for several. A server that drops an image shows it in the prompt's length."""
    urls = {0: image_url(np.full((64, 64, 3), 128, np.uint8))}
    length = greeted.usage.prompt_tokens if greeted.usage else 0
    for count in (1, 2):
        try:
            turn = Turn("user", (*[0] * count, "Hello"))
            usage = (await route.probe(messages_of([turn], urls))).usage
        except RefusedError:
            return count - 1
        if usage and 0 < usage.prompt_tokens <= length:
            return count - 1
        length = usage.prompt_tokens if usage else 0
    return 2
