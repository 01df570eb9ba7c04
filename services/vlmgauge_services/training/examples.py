"""From conversations to tokens: evaluation's own prompts, with only the replies to be learnt."""

from collections.abc import Collection, Iterator
from itertools import zip_longest
from typing import NamedTuple

from vlmgauge.core.errors import ModelError
from vlmgauge_services.model.backend import Turn
from vlmgauge_services.model.backends.transformers.chat import Chat
from vlmgauge_services.model.labels import Tokens
from vlmgauge_services.training.records import Lesson

_STAND_IN = "Zq"
_OPENERS = "([*`'\">"


class Example(NamedTuple):
    lesson: Lesson
    prompt: str
    """The very text after which evaluation reads the last reply."""
    reply: Tokens
    learnt: tuple[bool, ...]
    """Whether each token counts in the loss, up to the last. The image's tokens come before."""


class Encoder:
    def __init__(self, chat: Chat, stops: Collection[int], answer_prefix: str) -> None:
        self._chat = chat
        self._prefix = answer_prefix
        asking = Turn("user", ("a",))
        whole = chat.render([asking, Turn("assistant", (_STAND_IN,)), asking], "")
        before, _, after = whole.partition(_STAND_IN)
        self._spaced = before.endswith(" ")
        # The template's own end of a turn, if generation stops at it.
        ends = [token for token in chat.encode(after) if token in stops] or sorted(stops)
        if not ends:
            raise ModelError("The checkpoint has no end token, so it cannot learn where to stop.")
        self._end = ends[0]

    def examples(self, lesson: Lesson) -> list[Example]:
        """One example, unless the chat template writes an earlier reply otherwise than it came."""
        examples: list[Example] = []
        last_tokens: Tokens = ()
        for prompt, tokens, reply, start in self._replies(lesson):
            learnt = tuple(position >= start for position in range(len(tokens)))
            if examples and tokens[: len(last_tokens)] == last_tokens:
                learnt = tuple(map(any, zip_longest(examples.pop().learnt, learnt)))
            examples.append(Example(lesson, prompt, reply, learnt))
            last_tokens = tokens
        return [one._replace(learnt=one.learnt[one.learnt.index(True) :]) for one in examples]

    def _replies(self, lesson: Lesson) -> Iterator[tuple[str, Tokens, Tokens, int]]:
        """For each reply: its prompt, all tokens so far, its own, and where the model's begin."""
        chat = self._chat
        turns: list[Turn] = []
        for exchange in lesson.exchanges:
            turns.append(Turn("user", (exchange.prompt,) if turns else (0, exchange.prompt)))
            opening = prompt = chat.render(turns, "")
            spaced = self._spaced
            if exchange.is_decision:
                # The prefix is the model's speech too. Learning it keeps it the one that is found.
                prompt = chat.render(turns, self._prefix).rstrip(" ")
                spaced = self._prefix[-1] not in _OPENERS if self._prefix else spaced
            space = " " if spaced and not prompt[-1].isspace() else ""
            given = chat.encode(prompt)
            reply = (*self._after(prompt, given, space + chat.escape(exchange.reply)), self._end)
            shared = (a == b for a, b in zip(chat.encode(opening), given, strict=False))
            yield prompt, given + reply, reply, [*shared, False].index(False)
            turns.append(Turn("assistant", (exchange.reply,)))

    def _after(self, prompt: str, given: Tokens, text: str) -> Tokens:
        """The prompt's tokens are fixed, even where the vocabulary would merge across its end."""
        whole = self._chat.encode(prompt + text)
        return whole[len(given) :] if whole[: len(given)] == given else self._chat.encode(text)
