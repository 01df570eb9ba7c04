"""A checkpoint that transformers has loaded."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from vlmgauge.core.errors import InputError, ModelError, ServiceError, UnavailableError
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.backend import (
    Conversation,
    Event,
    Finish,
    ModelInfo,
    Prediction,
    Question,
    Token,
    shown_images,
)
from vlmgauge_services.model.backends.transformers.batching import Batcher
from vlmgauge_services.model.backends.transformers.chat import Chat, ReplyDecoder, ReplyStart
from vlmgauge_services.model.backends.transformers.decoding import Choice, choose_greedily
from vlmgauge_services.model.backends.transformers.device import Device
from vlmgauge_services.model.backends.transformers.feeds import (
    Feed,
    Feeds,
    Prefix,
    Prompt,
    ReusingFeed,
)
from vlmgauge_services.model.backends.transformers.generation import Generator
from vlmgauge_services.model.backends.transformers.inference import (
    NOT_FINITE,
    Output,
    Row,
    generate,
    read_steps,
    whole_outputs,
)
from vlmgauge_services.model.backends.transformers.prefixes import PrefixScorer
from vlmgauge_services.model.labels import LabelTokens, Step

_log = logging.getLogger(__name__)
_T = TypeVar("_T")


class _Plan(NamedTuple):
    labels: LabelTokens
    rows: list[Row]
    within_thinking: bool
    queue: "_Queue"


class _Reading(NamedTuple):
    steps: dict[Step, float] | None
    """None if the logits are not finite."""
    reply: tuple[Choice, Prefix] | None


class _Queue:
    """The way to the device for the prompts of one feed."""

    def __init__(self, network: Any, feed: Feed, device: Device) -> None:
        self.feed = feed
        self.generator: Generator | None = None
        """None where replies can only be written one at a time."""
        self._device = device
        self._whole = partial(whole_outputs, network, feed)
        self._outputs: Callable[[Sequence[Row]], list[Output]] = self._whole
        sizes = device.batch_sizes(network)
        self._batcher = Batcher(self._run_batch, sizes.tokens if feed.batches else 0)
        if isinstance(feed, ReusingFeed) and feed.reuses_prefixes:
            scorer = PrefixScorer(network, feed, device)
            self._outputs = scorer.outputs
            self._batcher = Batcher(self._run_batch, sizes.tokens, scorer.spared_tokens)
            self.generator = Generator(network, feed, device, sizes, self._read_prompt)

    def submit(self, row: Row) -> asyncio.Future[_Reading]:
        return self._batcher.submit(row, len(row.prompt.tokens))

    async def _read_prompt(self, prompt: Prompt) -> tuple[Choice, Prefix]:
        reading = await self.submit(Row(prompt, len(prompt.tokens), (), starts_reply=True))
        assert reading.reply
        return reading.reply

    async def _run_batch(self, rows: Sequence[Row]) -> list[_Reading]:
        try:
            return await self._device.run(partial(_read, self._outputs, rows))
        except MemoryError:
            if len(rows) > 1:
                raise
        # The batch cannot shrink, so the cached images give up their memory, and no keys are kept
        # but those that a reply needs.
        self._device.images.clear()
        outputs = self._outputs if rows[0].starts_reply else self._whole
        return await self._device.run(partial(_read, outputs, rows))


def _read(run: Callable[[Sequence[Row]], list[Output]], rows: Sequence[Row]) -> list[_Reading]:
    outputs = run(rows)
    return [
        _Reading(steps, (choose_greedily(logits[-1:])[0], prefix) if prefix else None)
        for steps, (logits, prefix) in zip(read_steps(rows, outputs), outputs, strict=True)
    ]


class TransformersModel:
    """`unload` frees the network's memory, if that is the service's to free."""

    def __init__(
        self,
        info: ModelInfo,
        network: Any,
        chat: Chat,
        feeds: Feeds,
        device: Device,
        unload: Callable[[], None] = lambda: None,
    ):
        self.info = info
        self._network = network
        self._chat = chat
        self.feeds = feeds
        self._device = device
        self._unload = unload
        distinct = {feeds.usual, feeds.several_images}
        self._queues = {feed: _Queue(network, feed, device) for feed in distinct}
        self._context = getattr(network.config.get_text_config(), "max_position_embeddings", None)
        self._pending: set[asyncio.Future[Any]] = set()
        self._closed = False

    async def score(
        self, images: Sequence[Pixels], questions: Sequence[Question], answer_prefix: str
    ) -> list[Prediction]:
        plans = await self._until_closed(
            self._device.prepare(lambda: [self._plan(images, q, answer_prefix) for q in questions])
        )
        return await self._until_closed(asyncio.gather(*map(self._predict, plans)))

    async def generate(
        self, images: Sequence[Pixels], turns: Conversation, max_new_tokens: int
    ) -> AsyncGenerator[Event, None]:
        def prepare() -> tuple[ReplyStart, Prompt]:
            start = self._chat.start(turns, turns.answer_prefix, for_labels=False)
            return start, self._prompt(start, images, turns)

        start, prompt = await self._until_closed(self._device.prepare(prepare))
        if turns.purpose == "thinking" and self._context:
            max_new_tokens = max(1, min(max_new_tokens, self._context - len(prompt.tokens)))
        self._check_fits(len(prompt.tokens) + max_new_tokens, "The prompt and its longest reply")
        if start.opened and turns.may_think:
            yield start.opened
        queue = self._queue(turns)
        events = (
            self._in_batch(queue.generator, prompt, max_new_tokens)
            if queue.generator
            else self._alone(queue.feed, prompt, max_new_tokens)
        )
        try:
            async with aclosing(events):
                async for event in events:
                    yield event
        except (MemoryError, RuntimeError) as error:
            raise ServiceError(f"{self.info.checkpoint.name} failed to reply: {error}") from error

    async def _in_batch(
        self, generator: Generator, prompt: Prompt, most: int
    ) -> AsyncGenerator[Event, None]:
        decoder, last = ReplyDecoder(self._chat), None
        async with aclosing(generator.choices(prompt, most)) as choices:
            while choice := await self._until_closed(anext(choices, None)):
                last = choice.token
                yield decoder.add(*choice)
        if rest := decoder.rest():
            yield rest
        yield Finish(last not in (self._network.generation_config.eos_token_id or ()))

    async def _alone(self, feed: Feed, prompt: Prompt, most: int) -> AsyncGenerator[Event, None]:
        pieces: asyncio.Queue[Token | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def emit(piece: Token) -> None:
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

        work = partial(generate, self._network, feed, self._chat, prompt, most, emit)
        running = asyncio.create_task(self._until_closed(self._device.run(work)))
        running.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                yield piece
            yield running.result()
        finally:
            running.cancel()

    @contextmanager
    def filling_batches(self) -> Iterator[None]:
        """Calls that are made at once then share batches, even if the device could take each as
        soon as it has been prepared."""
        self._device.fills_batches = True
        try:
            yield
        finally:
            self._device.fills_batches = False

    def forget_images(self) -> None:
        """Whatever is asked next is computed anew."""
        for queue in self._queues.values():
            queue.feed.close()

    async def close(self) -> None:
        self._closed = True
        for pending in self._pending:
            pending.cancel()
        for queue in self._queues.values():
            if queue.generator:
                queue.generator.close()
        self.forget_images()
        await asyncio.to_thread(self._unload)

    def _queue(self, turns: Conversation) -> _Queue:
        return self._queues[self.feeds.for_images(len(shown_images(turns)))]

    async def _until_closed(self, work: Awaitable[_T]) -> _T:
        pending = asyncio.ensure_future(work)
        self._pending.add(pending)
        if self._closed:
            pending.cancel()
        try:
            return await pending
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if caller is None or caller.cancelling():
                raise
            raise UnavailableError("The model service is shutting down.") from None
        finally:
            self._pending.discard(pending)

    def _plan(
        self, images: Sequence[Pixels], question: Question, prefix: str
    ) -> _Plan | Prediction:
        try:
            start = self._chat.start(question.turns, prefix, for_labels=True)
            prompt = self._prompt(start, images, question.turns)
            labels = LabelTokens(
                self._chat.encode, start.whole_text, tuple(map(self._chat.escape, question.labels))
            )
            rows = [
                Row(prompt.followed_by(stem), len(prompt.tokens), steps)
                for stem, steps in labels.passes().items()
            ]
            self._check_fits(max(len(row.prompt.tokens) for row in rows), "The question")
        except ModelError:
            raise
        except InputError as error:
            return Prediction(error=str(error))
        return _Plan(labels, rows, start.opened is not None, self._queue(question.turns))

    def _prompt(self, start: ReplyStart, images: Sequence[Pixels], turns: Conversation) -> Prompt:
        shown = [images[index] for index in shown_images(turns)]
        self.info.check_image_count(len(shown))
        try:
            prompt = self._queue(turns).feed.prepare(start.text, shown)
        # A processor has no exception of its own for an image that it cannot take.
        except Exception as error:
            sizes = ", ".join(f"{pixels.shape[1]}×{pixels.shape[0]}" for pixels in shown)
            raise InputError(
                f"The checkpoint's processor refused this (images: {sizes or 'none'}): {error}"
            ) from error
        # The cache may have no room for them, and the call's next step needs them again.
        turns.held.extend(prompt.images)
        return prompt.followed_by(start.own_tokens)

    def _check_fits(self, tokens: int, what: str) -> None:
        if self._context and tokens > self._context:
            raise InputError(
                f"{what} would take {tokens} tokens, and the checkpoint holds {self._context}."
            )

    async def _predict(self, plan: _Plan | Prediction) -> Prediction:
        if isinstance(plan, Prediction):
            return plan
        results = map(plan.queue.submit, plan.rows)
        steps: dict[Step, float] = {}
        for outcome in await asyncio.gather(*results, return_exceptions=True):
            if isinstance(outcome, UnavailableError):
                raise outcome
            if isinstance(outcome, BaseException):
                _log.warning("A forward pass of %s failed: %r", self.info.checkpoint.name, outcome)
                return Prediction(error=f"The forward pass failed: {outcome}")
            if outcome.steps is None:
                return Prediction(error=NOT_FINITE)
            steps.update(outcome.steps)
        return Prediction(plan.labels.log_probs(steps), within_thinking=plan.within_thinking)
