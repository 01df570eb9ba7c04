"""Reads labels' probabilities: exactly, with `logprob_token_ids`, or from the likeliest tokens."""

import asyncio
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from cachetools import LRUCache

from vlmgauge.core.errors import InputError
from vlmgauge_services.model.backend import Prediction
from vlmgauge_services.model.backends.endpoint.routes import (
    ChatRoute,
    Messages,
    Position,
    RemoteTokenizer,
    check_plain,
    opened_with,
)
from vlmgauge_services.model.labels import LabelTokens, Step, Tokens, spellings_of
from vlmgauge_services.model.threads import gather_or_cancel

_TOLERANCE = 1e-3


class Reader(Protocol):
    method: str

    async def read(self, messages: Messages, labels: Sequence[str], prefix: str) -> Prediction: ...


def within_bounds(
    labels: Sequence[str], least: Sequence[float], most: Sequence[float], cause: str
) -> Prediction:
    """The log-probabilities that were seen, if what was not seen could not move them.

    `most` is what each label would have if its unseen spellings had all that they could.
    """
    low, high = np.exp(least), np.exp(most)
    seen = min(1.0, float(low.sum()))
    if missing := [label for label, it in zip(labels, least, strict=True) if it == -np.inf]:
        error = f"The endpoint gave no probability for {', '.join(map(repr, missing))}: {cause}."
        return Prediction(error=error, mass_seen=seen)
    if (doubt := float((high - low).sum())) > _TOLERANCE * seen:
        error = (
            f"The labels have {seen:.2g} of the probability, and spellings of them that the "
            f"endpoint did not give may have {doubt:.2g} more: {cause}."
        )
        return Prediction(error=error, mass_seen=seen)
    return Prediction(tuple(least))


GREETING: Messages = [{"role": "user", "content": "Hello"}]


class _Opening(NamedTuple):
    """The start of a reply: what to send, and the tokens with which the prompt must then end."""

    text: str
    ending: Tokens


class _Plan(NamedTuple):
    labels: LabelTokens
    openings: dict[Tokens, _Opening]
    """By stem. It lacks those that the endpoint's chat template would write in another way."""


class ExactReader:
    method = "exact"

    def __init__(self, route: ChatRoute, tokenizer: RemoteTokenizer) -> None:
        self._route = route
        self._tokenizer = tokenizer
        self._plans: LRUCache[tuple[str, ...], _Plan] = LRUCache(256)
        self._planning = asyncio.Lock()

    async def works(self) -> bool:
        """A server ignores a field that it does not know, so only its reply can tell."""
        tokens = await self._tokenizer.encode_chat(GREETING)
        wanted = sorted(set(await self._tokenizer.encode("vlmgauge zebra")))
        found = await self._ask(GREETING, _Opening("", tokens[-1:]), wanted)
        return len(found) == len(wanted) > 0

    async def read(self, messages: Messages, labels: Sequence[str], prefix: str) -> Prediction:
        plan = await self._plan(prefix.rstrip(" "), labels)
        stems = plan.labels.stems()
        answers = await gather_or_cancel(
            self._ask(messages, opening, stems[stem]) for stem, opening in plan.openings.items()
        )
        seen: dict[Step, float] = {}
        for stem, found in zip(plan.openings, answers, strict=True):
            if len(found) < len(stems[stem]):
                return Prediction(error="The endpoint did not give each token that was asked for.")
            seen.update({(stem, token): log_prob for token, log_prob in found.items()})
        unseen = [(stem, token) for stem in stems.keys() - plan.openings for token in stems[stem]]
        least, most = (
            plan.labels.log_probs(seen | dict.fromkeys(unseen, bound)) for bound in (-math.inf, 0.0)
        )
        cause = "its chat template cannot continue a reply from the middle of a label"
        return within_bounds(labels, least, list(map(max, least, most)), cause)

    async def _ask(
        self, messages: Messages, opening: _Opening, wanted: list[int]
    ) -> dict[int, float]:
        messages, fields = opened_with(messages, opening.text)
        completion = await self._route.complete(
            messages,
            1,
            logprobs=True,
            logprob_token_ids=wanted,
            return_tokens_as_token_ids=True,
            return_token_ids=True,
            **fields,
        )
        if tuple(completion.prompt_token_ids or ())[-len(opening.ending) :] != opening.ending:
            raise InputError("The endpoint's prompt did not end where the labels are to be read.")
        listed = dict(completion.positions[0].listed) if completion.positions else {}
        return {token: listed[name] for token in wanted if (name := f"token_id:{token}") in listed}

    async def _plan(self, prefix: str, labels: Sequence[str]) -> _Plan:
        async with self._planning:
            if (plan := self._plans.get((prefix, *labels))) is None:
                plan = self._plans[prefix, *labels] = await self._make_plan(prefix, labels)
            return plan

    async def _make_plan(self, prefix: str, labels: Sequence[str]) -> _Plan:
        tokenizer = self._tokenizer
        await check_plain([prefix, *labels], tokenizer)
        bare = await tokenizer.encode_chat(GREETING)
        start = await tokenizer.decode(bare)
        prompt = start + prefix
        written = await self._write(start, prefix)
        if written is None:
            raise InputError(
                f"The endpoint's chat template cannot start a reply with exactly {prefix!r}."
            )
        _, prompt_tokens = written
        texts = list(LabelTokens.texts(prompt, labels))
        encoded = dict(
            zip(texts, await gather_or_cancel(map(tokenizer.encode, texts)), strict=True)
        )
        label_tokens = LabelTokens(encoded.__getitem__, prompt, labels)

        openings = {}
        for stem in label_tokens.stems():
            tokens = prompt_tokens + stem
            written = await self._write(start, (await tokenizer.decode(tokens))[len(start) :])
            if written and written[1] == tokens:
                openings[stem] = _Opening(written[0], tokens[min(len(bare), len(tokens)) - 1 :])
        return _Plan(label_tokens, openings)

    async def _write(self, start: str, reply: str) -> tuple[str, Tokens] | None:
        """What to send so that exactly `reply` follows `start`, and the prompt's tokens then.

        Some templates put a space before what the assistant said, and others do not.
        """
        for text in dict.fromkeys([reply, reply.removeprefix(" ")]):
            tokens = await self._tokenizer.encode_chat(GREETING, text)
            if await self._tokenizer.decode(tokens) == start + reply:
                return text, tokens
        return None


class TopKReader:
    """Such an endpoint cannot be given the start of its reply, so it has to say the prefix."""

    def __init__(self, route: ChatRoute, count: int) -> None:
        self._route = route
        self._count = count
        self.method = f"top {count}"

    async def read(self, messages: Messages, labels: Sequence[str], prefix: str) -> Prediction:
        if any(one != other and other.startswith(one) for one in labels for other in labels):
            return Prediction(
                error="One label starts another, and this endpoint cannot tell the two apart."
            )
        prefix = prefix.rstrip(" ")
        completion = await self._route.complete(
            messages, len(prefix.encode()) + 1, logprobs=True, top_logprobs=self._count
        )
        if not completion.positions:
            return Prediction(error="The endpoint gave no log-probabilities for this question.")
        said = ""
        for position in completion.positions:
            # Some servers drop the space before a reply, and others keep it.
            if said.lstrip(" ") == prefix.lstrip(" "):
                return self._labels_at(position, labels)
            said += position.token
        return Prediction(
            error=f"The reply began {self._route.remote.client.quote(said)!r}, and not with the "
            f"answer prefix {prefix!r} and a label. This endpoint cannot be given a prefix.",
            mass_seen=0.0,
        )

    def _labels_at(self, position: Position, labels: Sequence[str]) -> Prediction:
        listed = position.listed
        masses = [math.exp(log_prob) for _, log_prob in listed]
        unlisted = max(0.0, min([*masses, 1 - sum(masses)]))
        least, most = [], []
        for label in labels:
            found = [it for token, it in listed if token in spellings_of(label)]
            absent = set(spellings_of(label)) - {token for token, _ in listed}
            least.append(float(np.logaddexp.reduce([-math.inf, *found])))
            bound = math.log(len(absent) * unlisted) if absent and unlisted else -math.inf
            most.append(float(np.logaddexp(least[-1], bound)))
        return within_bounds(labels, least, most, f"it lists only its top {len(listed)} tokens")
