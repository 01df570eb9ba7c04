"""Reads labels' probabilities: exactly, with `logprob_token_ids`, or from the likeliest tokens.

No token outside a list is likelier than the last one in it, and together they have no more than the
list leaves over. That bounds the options that are not listed. Where the bound is too wide, the
question is asked again with a list of 1,000, if the endpoint gives one, unless its labels follow
thinking. A missing option's stand-in is the most that it could have, or its share of what is left
over. A list of under five tokens bounds no option, since it may be what sampling left.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from cachetools import LRUCache

from vlmgauge.core.errors import InputError
from vlmgauge.metrics.formulas import UNLISTED_TOLERANCE
from vlmgauge_services.model.backend import Prediction
from vlmgauge_services.model.backends.endpoint.client import RefusedError
from vlmgauge_services.model.backends.endpoint.routes import (
    GREETING,
    ChatRoute,
    Completion,
    Messages,
    Position,
    RemoteTokenizer,
    check_plain,
    opened_with,
)
from vlmgauge_services.model.labels import LabelTokens, Step, Tokens, spellings_of
from vlmgauge_services.model.thinking import opened_by
from vlmgauge_services.model.threads import gather_or_cancel

# Servers compute in float32, so a list that adds up to 1 may still leave this much out.
_ROUNDED_MASS = 1e-6
# A server that lists what is left after sampling gives the greedy token all of the probability.
# Such a list is short, and says nothing of the tokens that it lacks.
_SHORTEST_WHOLE_LIST = 5
# Hosted services stop at 20, but a server such as llama.cpp lists as many as it is asked for.
_LONG_LIST = 1000
_NOT_ALL_GIVEN = "The endpoint did not give each token that was asked for."
_LABEL_STARTS_ANOTHER = "One label starts another, and this endpoint cannot tell the two apart."


class Watch(NamedTuple):
    """How to read labels at any token of the endpoint's own reply."""

    fields: dict[str, Any]
    read: Callable[[Position], Prediction]


class Reader(Protocol):
    method: str
    log_prob_fields: dict[str, Any]
    """What to send for the log-probability of each token that is generated."""

    async def read(self, messages: Messages, labels: Sequence[str], prefix: str) -> Prediction: ...

    async def watch(self, labels: Sequence[str]) -> Watch: ...

    def through(self, route: ChatRoute, tokenizer: RemoteTokenizer | None) -> "Reader":
        """The same method, on the same endpoint with other template options."""


def within_bounds(
    labels: Sequence[str],
    least: Sequence[float],
    most: Sequence[float],
    cause: str,
    unseen_mass: float | None = None,
) -> Prediction:
    """The log-probabilities that were seen, if what was not seen could not move them.

    `most` is what each label would have if its unseen spellings had all that they could, and
    `unseen_mass` is the most that they can have together. Only where that is known may a label be
    unseen altogether. It then gets a stand-in, and the prediction is marked as bounded.
    """
    low, high = np.exp(least), np.exp(most)
    seen = min(1.0, float(low.sum()))
    doubt = min(float((high - low).sum()), math.inf if unseen_mass is None else unseen_mass)
    is_small = doubt <= UNLISTED_TOLERANCE * seen
    missing = np.isneginf(least)
    if missing.any() and not (is_small and unseen_mass and high.all()):
        names = ", ".join(repr(label) for label, it in zip(labels, missing, strict=True) if it)
        error = f"The endpoint gave no probability for {names}: {cause}."
        return Prediction(error=error, mass_seen=seen)
    if not is_small:
        error = (
            f"The labels have {seen:.2g} of the probability, and spellings of them that the "
            f"endpoint did not give may have {doubt:.2g} more: {cause}."
        )
        return Prediction(error=error, mass_seen=seen)
    if not missing.any():
        return Prediction(tuple(least))
    # Each gets the most that it could have, as long as they stay within the doubt together.
    stand_ins = np.minimum(most, math.log(doubt / missing.sum()))
    return Prediction(tuple(np.where(missing, stand_ins, least).tolist()), bounded=True)


class Opening(NamedTuple):
    """The start of a reply: what to send, and the tokens with which the prompt must then end."""

    text: str
    ending: Tokens

    def check(self, completion: Completion) -> None:
        if tuple(completion.prompt_token_ids or ())[-len(self.ending) :] != self.ending:
            raise InputError("The endpoint's prompt did not end where the answer is to be read.")


class _Plan(NamedTuple):
    labels: LabelTokens
    openings: dict[Tokens, Opening]
    """By stem. It lacks those that the endpoint's chat template would write in another way."""
    within_thinking: bool


class ExactReader:
    method = "exact"

    def __init__(self, route: ChatRoute, tokenizer: RemoteTokenizer) -> None:
        self._route = route
        self._tokenizer = tokenizer
        self._plans: LRUCache[tuple[str, ...], _Plan] = LRUCache(256)
        self._openings: LRUCache[str, Opening] = LRUCache(256)
        self._planning = asyncio.Lock()
        self.log_prob_fields: dict[str, Any] = {"logprobs": True}

    def through(self, route: ChatRoute, tokenizer: RemoteTokenizer | None) -> "ExactReader":
        assert tokenizer
        return ExactReader(route, tokenizer)

    async def works(self) -> bool:
        """A server ignores a field that it does not know, so only its reply can tell."""
        tokens = await self._tokenizer.encode_chat(GREETING)
        wanted = sorted(set(await self._tokenizer.encode("vlmgauge zebra")))
        found = await self._ask(GREETING, Opening("", tokens[-1:]), wanted)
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
                return Prediction(error=_NOT_ALL_GIVEN)
            seen.update({(stem, token): log_prob for token, log_prob in found.items()})
        cause = "its chat template cannot continue a reply from the middle of a label"
        prediction = _bounded(labels, plan.labels, seen, cause)
        return replace(prediction, within_thinking=plan.within_thinking)

    async def watch(self, labels: Sequence[str]) -> Watch:
        await check_plain(labels, self._tokenizer)
        label_tokens = await self._label_tokens("\n", labels)
        wanted = label_tokens.stems()[()]

        def read(position: Position) -> Prediction:
            if len(found := _by_id(position, wanted)) < len(wanted):
                return Prediction(error=_NOT_ALL_GIVEN)
            seen: dict[Step, float] = {((), token): it for token, it in found.items()}
            cause = "after thinking, it gives only the first token of a label"
            return _bounded(labels, label_tokens, seen, cause)

        return Watch(_fields_for(wanted), read)

    async def opening(self, prefix: str) -> Opening:
        """What makes the reply start with exactly this prefix."""
        if (opening := self._openings.get(prefix)) is None:
            await check_plain([prefix], self._tokenizer)
            bare = await self._tokenizer.encode_chat(GREETING)
            text, tokens = await self._start_with(await self._tokenizer.decode(bare), prefix)
            opening = self._openings[prefix] = Opening(text, _ending(bare, tokens))
        return opening

    async def _ask(
        self, messages: Messages, opening: Opening, wanted: list[int]
    ) -> dict[int, float]:
        messages, fields = opened_with(messages, opening.text)
        completion = await self._route.complete(
            messages, 1, return_token_ids=True, **_fields_for(wanted), **fields
        )
        opening.check(completion)
        return _by_id(completion.positions[0], wanted) if completion.positions else {}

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
        _, prompt_tokens = await self._start_with(start, prefix)
        label_tokens = await self._label_tokens(start + prefix, labels)

        openings = {}
        for stem in label_tokens.stems():
            tokens = prompt_tokens + stem
            written = await self._write(start, (await tokenizer.decode(tokens))[len(start) :])
            if written and written[1] == tokens:
                openings[stem] = Opening(written[0], _ending(bare, tokens))
        return _Plan(label_tokens, openings, opened_by(start + prefix) is not None)

    async def _start_with(self, start: str, prefix: str) -> tuple[str, Tokens]:
        if (written := await self._write(start, prefix)) is None:
            raise InputError(
                f"The endpoint's chat template cannot start a reply with exactly {prefix!r}."
            )
        return written

    async def _label_tokens(self, prompt: str, labels: Sequence[str]) -> LabelTokens:
        texts = list(LabelTokens.texts(prompt, labels))
        encoded = await gather_or_cancel(map(self._tokenizer.encode, texts))
        return LabelTokens(dict(zip(texts, encoded, strict=True)).__getitem__, prompt, labels)

    async def _write(self, start: str, reply: str) -> tuple[str, Tokens] | None:
        """What to send so that exactly `reply` follows `start`, and the prompt's tokens then.

        Some templates put a space before what the assistant said, and others do not.
        """
        for text in dict.fromkeys([reply, reply.removeprefix(" ")]):
            tokens = await self._tokenizer.encode_chat(GREETING, text)
            if await self._tokenizer.decode(tokens) == start + reply:
                return text, tokens
        return None


def _ending(bare: Tokens, tokens: Tokens) -> Tokens:
    """The tokens that an opening adds to a prompt, and the one before them."""
    return tokens[min(len(bare), len(tokens)) - 1 :]


def _fields_for(wanted: list[int]) -> dict[str, Any]:
    return {"logprobs": True, "logprob_token_ids": wanted, "return_tokens_as_token_ids": True}


def _by_id(position: Position, wanted: list[int]) -> dict[int, float]:
    listed = dict(position.listed)
    return {token: listed[name] for token in wanted if (name := f"token_id:{token}") in listed}


def _bounded(
    labels: Sequence[str], tokens: LabelTokens, seen: dict[Step, float], cause: str
) -> Prediction:
    steps = [(stem, token) for stem, after in tokens.stems().items() for token in after]
    least, most = (
        tokens.log_probs(dict.fromkeys(steps, bound) | seen) for bound in (-math.inf, 0.0)
    )
    return within_bounds(labels, least, list(map(max, least, most)), cause)


def _one_starts_another(labels: Sequence[str]) -> bool:
    return any(one != other and other.startswith(one) for one in labels for other in labels)


class TopKReader:
    """Such an endpoint cannot be given the start of its reply, so it has to say the prefix."""

    def __init__(self, route: ChatRoute, count: int) -> None:
        self._route = route
        self._count = count
        self._may_list_more = True
        self.method = f"top {count}"
        self.log_prob_fields: dict[str, Any] = {"logprobs": True, "top_logprobs": 1}

    def through(self, route: ChatRoute, tokenizer: RemoteTokenizer | None) -> "TopKReader":
        return TopKReader(route, self._count)

    async def watch(self, labels: Sequence[str]) -> Watch:
        if _one_starts_another(labels):
            raise InputError(_LABEL_STARTS_ANOTHER)
        fields = {"logprobs": True, "top_logprobs": self._count}
        return Watch(fields, lambda position: self._labels_at(position, labels))

    async def read(self, messages: Messages, labels: Sequence[str], prefix: str) -> Prediction:
        if _one_starts_another(labels):
            return Prediction(error=_LABEL_STARTS_ANOTHER)
        prefix = prefix.rstrip(" ")
        ask = partial(self._route.complete, messages, len(prefix.encode()) + 1, logprobs=True)
        prediction = self._labels_after(prefix, await ask(top_logprobs=self._count), labels)
        # An error with some mass seen means that the list was too short to settle the labels.
        if prediction.mass_seen and self._may_list_more:
            with suppress(RefusedError):
                longer = await ask(top_logprobs=_LONG_LIST)
                if any(len(position.listed) > self._count for position in longer.positions):
                    return self._labels_after(prefix, longer, labels)
            self._may_list_more = False
        return prediction

    def _labels_after(
        self, prefix: str, completion: Completion, labels: Sequence[str]
    ) -> Prediction:
        if completion.stopped_before_answering:
            return Prediction(
                error="The reply began with thinking.",
                mass_seen=0.0,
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
        left_over = max(1 - sum(masses), _ROUNDED_MASS)
        one_unlisted = min([*masses, left_over])
        least, most, begun = [], [], 0.0
        for label in labels:
            found = [it for token, it in listed if token in spellings_of(label)]
            absent = set(spellings_of(label)) - {token for token, _ in listed}
            least.append(float(np.logaddexp.reduce([-math.inf, *found])))
            # A label that is not listed may be several tokens long, and start with one that is.
            starts = 0.0 if found else _mass_of_starts(listed, label)
            begun += starts
            bound = len(absent) * one_unlisted + starts
            most.append(float(np.logaddexp(least[-1], math.log(bound) if bound else -math.inf)))
        unseen_mass = left_over + begun if len(listed) >= _SHORTEST_WHOLE_LIST else None
        cause = f"it lists only its top {len(listed)} tokens"
        return within_bounds(labels, least, most, cause, unseen_mass)


def _mass_of_starts(listed: Sequence[tuple[str, float]], label: str) -> float:
    return sum(
        math.exp(log_prob)
        for token, log_prob in listed
        if token and any(spelling.startswith(token) for spelling in spellings_of(label))
    )
