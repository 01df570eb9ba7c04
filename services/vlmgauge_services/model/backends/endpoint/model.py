"""A model at an endpoint whose abilities are known."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing

from vlmgauge.core.errors import InputError, ModelError, StateError, UnavailableError
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.backend import (
    Finish,
    ModelInfo,
    Prediction,
    Question,
    Turn,
    shown_images,
)
from vlmgauge_services.model.backends.endpoint.client import RefusedError
from vlmgauge_services.model.backends.endpoint.readers import Reader
from vlmgauge_services.model.backends.endpoint.routes import (
    ChatRoute,
    Messages,
    RemoteTokenizer,
    check_plain,
    image_url,
    messages_of,
)
from vlmgauge_services.model.threads import gather_or_cancel


class EndpointModel:
    def __init__(
        self,
        info: ModelInfo,
        route: ChatRoute,
        tokenizer: RemoteTokenizer | None,
        reader: Reader | None,
        *,
        takes_images: bool,
    ) -> None:
        self.info = info
        self._route = route
        self._tokenizer = tokenizer
        self._reader = reader
        self._takes_images = takes_images

    async def score(
        self, images: Sequence[Pixels], questions: Sequence[Question], answer_prefix: str
    ) -> list[Prediction]:
        if (reader := self._reader) is None:
            raise ModelError(
                f"{self.info.checkpoint.name} gives no log-probabilities, so it can write text but "
                "cannot be scored."
            )
        urls = await _image_urls(images, (turn for one in questions for turn in one.turns))

        async def predict(question: Question) -> Prediction:
            try:
                messages = await self._messages(question.turns, urls)
                return await reader.read(messages, question.labels, answer_prefix)
            except InputError as error:
                if _is_about_the_model(error):
                    raise
                return Prediction(error=str(error))

        return await gather_or_cancel(map(predict, questions))

    async def generate(
        self, images: Sequence[Pixels], turns: Sequence[Turn], max_new_tokens: int
    ) -> AsyncGenerator[str | Finish, None]:
        messages = await self._messages(turns, await _image_urls(images, turns))
        reason = None
        async with aclosing(self._route.stream(messages, max_new_tokens)) as events:
            async for event in events:
                for choice in event.choices[:1]:
                    if choice.delta.content:
                        yield choice.delta.content
                    reason = choice.finish_reason or reason
        name, quote = self.info.checkpoint.name, self._route.remote.client.quote
        if reason is None:
            raise UnavailableError(f"The reply of {name} broke off.")
        if reason in ("content_filter", "abort", "error"):
            raise RefusedError(f"{name} did not finish its reply: {quote(reason)}.")
        yield Finish(truncated=reason == "length")

    async def close(self) -> None:
        pass

    async def _messages(self, turns: Sequence[Turn], urls: Mapping[int, str]) -> Messages:
        parts = [part for turn in turns for part in turn.parts]
        shown = sum(isinstance(part, int) for part in parts)
        if shown and not self._takes_images:
            raise InputError(f"{self.info.checkpoint.name} takes no images.")
        self.info.check_image_count(shown)
        await check_plain((part for part in parts if isinstance(part, str)), self._tokenizer)
        return messages_of(turns, urls)


def _is_about_the_model(error: InputError) -> bool:
    """As a key that is refused, or a model that has gone: every other question would fail too."""
    return isinstance(error, ModelError | StateError) and not isinstance(error, RefusedError)


async def _image_urls(images: Sequence[Pixels], turns: Iterable[Turn]) -> dict[int, str]:
    shown = set(shown_images(turns))
    return await asyncio.to_thread(lambda: {index: image_url(images[index]) for index in shown})
