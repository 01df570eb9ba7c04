"""An endpoint under one set of template options, and what is learnt of it on first need.

Template options go in `chat_template_kwargs`. Servers ignore what they do not know, so a system
turn or an option that does not change the prompt is refused.

Thinking is taken from `reasoning`, `reasoning_content`, a `thinking` part or its tags. It cannot be
sent back, so the answer is read in the same reply: the model must say any prefix itself, a label
must be one token, and the whole budget must fit in the endpoint's context. Some hosts hide the
thinking, so a reply that reaches its limit with no text is taken to be still thinking.

An endpoint tokenizes the prompt itself, so a question whose text spells a control token fails. Only
text in `<…>`, `[…]` or `◁…▷` is examined. With no tokenizer to ask, all that looks like one is
refused: `<|im_end|>` and `[INST]`, and also `<b>`.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from vlmgauge.core.errors import InputError, ModelError
from vlmgauge_services.model.backend import OpenedThinking
from vlmgauge_services.model.backends.endpoint.client import RefusedError
from vlmgauge_services.model.backends.endpoint.readers import ExactReader, Reader
from vlmgauge_services.model.backends.endpoint.replies import Tokens, tokens_of
from vlmgauge_services.model.backends.endpoint.routes import (
    GREETING,
    ChatRoute,
    Messages,
    RemoteTokenizer,
    check_plain,
)
from vlmgauge_services.model.chat_settings import texts_in
from vlmgauge_services.model.thinking import opened_by

_SHORT_QUESTION: Messages = [{"role": "user", "content": "Reply with the one word: yes"}]
# Some options change only how an earlier reply is written.
_EXCHANGE: Messages = [*GREETING, {"role": "assistant", "content": "Hello"}, *GREETING]
_SAMPLE_TOKENS = 512


class Deployment:
    def __init__(
        self, name: str, route: ChatRoute, tokenizer: RemoteTokenizer | None, reader: Reader | None
    ) -> None:
        self.route = route
        self.tokenizer = tokenizer
        self.reader = reader
        self._name = name
        self._learning = asyncio.Lock()
        self._keeps_system = False
        self._prompt: str | None = None
        self._sample: Tokens | None = None

    async def with_options(self, options: Mapping[str, Any]) -> "Deployment":
        """A server ignores an option that its template does not read, so each one is tried."""
        try:
            await check_plain(texts_in(list(options.values())), self.tokenizer)
        except InputError as error:
            raise ModelError(f"A template option of {self._name} is refused. {error}") from error
        deployment = self._given(options)
        try:
            prompt = await deployment._measure(_EXCHANGE)
        except RefusedError as error:
            raise ModelError(
                f"{self._name} refused the template options. Leave them out. {error}"
            ) from error
        for name in options:
            if not await self._changes_prompt(name, options, prompt):
                raise ModelError(
                    f"The template option {name!r} does not change the prompt of {self._name}, so "
                    "its chat template does not read it. Leave it out, or check its spelling."
                )
        return deployment

    async def check_system_turn(self) -> None:
        """Two lengths are compared, as the template's own system prompt may be longer than ours."""
        async with self._learning:
            if self._keeps_system:
                return
            try:
                short, long = [
                    await self._measure([{"role": "system", "content": text}, *GREETING])
                    for text in ("Be brief.", "Be brief, and say only what you can see.")
                ]
            except RefusedError as error:
                fault = f"refuses a system turn ({error})"
            else:
                fault = "drops a system turn" if short == long else ""
            if fault:
                raise ModelError(
                    f"{self._name} {fault}. Leave out the system prompt, or put its words in the "
                    "question's prompt."
                )
            self._keeps_system = True

    async def opened_thinking(self, reply: Tokens) -> OpenedThinking | None:
        """The thinking that the chat template had opened before this reply."""
        if self.tokenizer is None or not isinstance(self.reader, ExactReader):
            # The prompt cannot be seen, and this reply may have stopped before its closing tag.
            return reply.closes_unopened or (await self._whole_sample()).closes_unopened
        async with self._learning:
            if self._prompt is None:
                tokens = await self.tokenizer.encode_chat(GREETING)
                self._prompt = await self.tokenizer.decode(tokens)
            return opened_by(self._prompt)

    async def lists_end_token(self) -> bool:
        """A reply that was cut short cannot show it, and must be treated as the whole ones are."""
        return isinstance(self.reader, ExactReader) or (await self._whole_sample()).has_end

    @property
    def log_prob_fields(self) -> dict[str, Any]:
        return self.reader.log_prob_fields if self.reader else {}

    async def _whole_sample(self) -> Tokens:
        async with self._learning:
            if self._sample is None:
                completion = await self.route.complete(
                    _SHORT_QUESTION, _SAMPLE_TOKENS, **self.log_prob_fields
                )
                tokens, has_end = tokens_of(completion)
                self._sample = Tokens(tokens, has_end and completion.finish_reason == "stop")
            return self._sample

    def _given(self, options: Mapping[str, Any]) -> "Deployment":
        fields = {"chat_template_kwargs": dict(options)} if options else {}
        route = replace(self.route, extra_fields={**self.route.extra_fields, **fields})
        tokenizer = self.tokenizer and RemoteTokenizer(route.remote, fields)
        reader = self.reader and self.reader.through(route, tokenizer)
        return Deployment(self._name, route, tokenizer, reader)

    async def _changes_prompt(self, name: str, options: Mapping[str, Any], prompt: object) -> bool:
        without = {other: value for other, value in options.items() if other != name}
        # The value may be the template's default, so another is tried too.
        value = options[name]
        other_value = not value if isinstance(value, bool) else "some other value than that one"
        for changed in (without, {**without, name: other_value}):
            try:
                if await self._given(changed)._measure(_EXCHANGE) != prompt:
                    return True
            except RefusedError:
                return True
        return False

    async def _measure(self, messages: Messages) -> object:
        """The most that the endpoint shows of a prompt: its tokens, or else their number."""
        if self.tokenizer and isinstance(self.reader, ExactReader):
            return await self.tokenizer.encode_chat(messages)
        usage = (await self.route.probe(messages)).usage
        if not usage or not usage.prompt_tokens:
            raise ModelError(
                f"{self._name} does not report the length of a prompt, so nothing shows that it "
                "would honour a system prompt or a template option. Leave them out."
            )
        return usage.prompt_tokens
