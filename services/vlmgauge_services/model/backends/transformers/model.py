"""A checkpoint that transformers has loaded."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from vlmgauge.core.errors import InputError, ModelError, ServiceError, UnavailableError
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.backend import (
    Conversation,
    Event,
    ModelInfo,
    Prediction,
    Question,
    Token,
    shown_images,
)
from vlmgauge_services.model.backends.transformers.chat import Chat, ReplyStart
from vlmgauge_services.model.backends.transformers.device import Device
from vlmgauge_services.model.backends.transformers.feeds import Feed, Prompt, ReusingFeed
from vlmgauge_services.model.backends.transformers.inference import (
    NOT_FINITE,
    Row,
    generate,
    read_steps,
    whole_logits,
)
from vlmgauge_services.model.backends.transformers.prefixes import PrefixScorer
from vlmgauge_services.model.gauges import BATCH_SIZE
from vlmgauge_services.model.labels import LabelTokens, Step

_log = logging.getLogger(__name__)
_In = TypeVar("_In")
_Out = TypeVar("_Out")

# Memory may have been short only while another process or model held it.
_BATCHES_BEFORE_REGROWTH = 200


@dataclass
class _Job(Generic[_In, _Out]):
    item: _In
    tokens: int
    result: asyncio.Future[_Out]


class Batcher(Generic[_In, _Out]):
    """Never waits to fill a batch: it takes what arrived while the last one ran.

    A batch costs its size times its longest item, and an item over the budget goes alone. A batch
    that fails is halved until the fault is in one item, and a `MemoryError` halves the budget too.
    `spared` tells how many of an item's tokens would cost nothing if it ran now.
    """

    def __init__(
        self,
        run: Callable[[Sequence[_In]], Awaitable[Sequence[_Out]]],
        budget: int,
        spared: Callable[[_In], int] = lambda _: 0,
    ) -> None:
        self._run = run
        self._spared = spared
        self._full_budget = self._budget = budget
        self._batches_since_shortage = 0
        self._queue: deque[_Job[_In, _Out]] = deque()
        self._draining: asyncio.Task[None] | None = None

    def submit(self, item: _In, tokens: int) -> asyncio.Future[_Out]:
        """Cancelling the future withdraws the item."""
        job = _Job[_In, _Out](item, tokens, asyncio.get_running_loop().create_future())
        self._queue.append(job)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return job.result

    async def _drain(self) -> None:
        while batch := self._take():
            await self._settle(batch)

    def _take(self) -> list[_Job[_In, _Out]]:
        batch: list[_Job[_In, _Out]] = []
        longest = 0
        while self._queue:
            job = self._queue[0]
            if not job.result.done():
                longest = max(longest, self._cost(job))
                if batch and longest * (len(batch) + 1) > self._budget:
                    break
                batch.append(job)
            self._queue.popleft()
        return batch

    def _cost(self, job: _Job[_In, _Out]) -> int:
        return job.tokens - self._spared(job.item)

    async def _settle(self, jobs: list[_Job[_In, _Out]]) -> None:
        if not (batch := [job for job in jobs if not job.result.done()]):
            return
        BATCH_SIZE.observe(len(batch))
        running = asyncio.ensure_future(self._run([job.item for job in batch]))

        def abandon_if_unwanted(_: object) -> None:
            if all(job.result.done() for job in batch):
                running.cancel()

        for job in batch:
            job.result.add_done_callback(abandon_if_unwanted)
        await asyncio.wait([running])
        # Otherwise the jobs, and the images that they hold, would wait for the cycle collector.
        for job in batch:
            job.result.remove_done_callback(abandon_if_unwanted)

        if running.cancelled():
            for job in batch:
                job.result.cancel()
        elif (error := running.exception()) is None:
            self._regrow()
            for job, result in zip(batch, running.result(), strict=True):
                if not job.result.done():
                    job.result.set_result(result)
        elif len(batch) > 1:
            if isinstance(error, MemoryError):
                self._shrink(len(batch) * max(map(self._cost, batch)))
            half = len(batch) // 2
            await self._settle(batch[:half])
            await self._settle(batch[half:])
        elif not batch[0].result.done():
            batch[0].result.set_exception(error)

    def _shrink(self, failed_tokens: int) -> None:
        self._budget = min(self._budget, failed_tokens // 2)
        self._batches_since_shortage = 0
        _log.warning("Out of memory. Batches now hold at most %d tokens.", self._budget)

    def _regrow(self) -> None:
        self._batches_since_shortage += 1
        if self._batches_since_shortage % _BATCHES_BEFORE_REGROWTH == 0:
            self._budget = min(self._full_budget, 2 * self._budget)


_T = TypeVar("_T")


class _Plan(NamedTuple):
    labels: LabelTokens
    rows: list[Row]
    within_thinking: bool


class TransformersModel:
    def __init__(self, info: ModelInfo, network: Any, chat: Chat, feed: Feed, device: Device):
        self.info = info
        self._network = network
        self._chat = chat
        self._feed = feed
        self._device = device
        self._whole_logits = partial(whole_logits, network, feed)
        self._logits: Callable[[Sequence[Row]], Sequence[Any]] = self._whole_logits
        self._batcher = Batcher(self._run_batch, device.batch_tokens if feed.batches else 0)
        if isinstance(feed, ReusingFeed) and feed.reuses_prefixes:
            scorer = PrefixScorer(network, feed, device)
            self._logits = scorer.logits
            self._batcher = Batcher(self._run_batch, device.batch_tokens, scorer.spared_tokens)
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
        pieces: asyncio.Queue[Token | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def emit(piece: Token) -> None:
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

        work = partial(
            generate, self._network, self._feed, self._chat, prompt, max_new_tokens, emit
        )
        running = asyncio.create_task(self._until_closed(self._device.run(work)))
        running.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                yield piece
            yield running.result()
        except (MemoryError, RuntimeError) as error:
            raise ServiceError(f"{self.info.checkpoint.name} failed to reply: {error}") from error
        finally:
            running.cancel()

    async def close(self) -> None:
        self._closed = True
        for pending in self._pending:
            pending.cancel()
        await asyncio.to_thread(self._unload)

    def _unload(self) -> None:
        self._feed.close()
        # Whatever still refers to the network, its memory is free before the next one loads.
        self._network.to("meta")
        self._device.release_memory()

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
        return _Plan(labels, rows, start.opened is not None)

    def _prompt(self, start: ReplyStart, images: Sequence[Pixels], turns: Conversation) -> Prompt:
        shown = [images[index] for index in shown_images(turns)]
        self.info.check_image_count(len(shown))
        try:
            prompt = self._feed.prepare(start.text, shown)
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
        results = [self._batcher.submit(row, len(row.prompt.tokens)) for row in plan.rows]
        steps: dict[Step, float] = {}
        for outcome in await asyncio.gather(*results, return_exceptions=True):
            if outcome is None:
                return Prediction(error=NOT_FINITE)
            if isinstance(outcome, BaseException):
                _log.warning("A forward pass of %s failed: %r", self.info.checkpoint.name, outcome)
                return Prediction(error=f"The forward pass failed: {outcome}")
            steps.update(outcome)
        return Prediction(plan.labels.log_probs(steps), within_thinking=plan.within_thinking)

    async def _run_batch(self, rows: Sequence[Row]) -> list[dict[Step, float] | None]:
        try:
            return await self._device.run(partial(read_steps, self._logits, rows))
        except MemoryError:
            if len(rows) > 1:
                raise
        # The batch cannot shrink, so the cached images give up their memory, and no keys are kept.
        self._device.images.clear()
        return await self._device.run(partial(read_steps, self._whole_logits, rows))
