"""The tags in which checkpoints think, and the split of a reply into thinking and answer.

A reply holds thinking if it starts with an opening tag, or if the chat template ends with one:
`<think>` (Qwen3-VL, GLM-4.xV), `<thinking>`, `◁think▷` (Kimi-VL), `[THINK]` (Mistral),
`<|channel>thought` (Gemma 4) or `<unused94>thought` (MedGemma). The budget includes the tags. The
answer comes after the closing tag and the line breaks that follow it. Marks around it, such as
`<answer>`, stay in a written answer unless they are special tokens.

A budget costs a checkpoint that does not think nothing on a written answer. Before labels or a
prefix, it costs one more pass of the language model, to see how the reply starts.
"""

from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from vlmgauge_services.model.backend import Event, Finish, OpenedThinking, Thought, Token


class Tags(NamedTuple):
    opening: str
    closing: str


TAGS = (
    Tags("<think>", "</think>"),  # Qwen3-VL, GLM-4.xV and most others
    Tags("<thinking>", "</thinking>"),
    Tags("◁think▷", "◁/think▷"),  # Kimi-VL
    Tags("[THINK]", "[/THINK]"),  # Mistral
    Tags("<|channel>thought", "<channel|>"),  # Gemma 4
    Tags("<unused94>thought", "<unused95>"),  # MedGemma
)


def is_tag(special_token: str) -> bool:
    """Whether a special token is a tag of thinking, or the start of one."""
    return bool(special_token) and any(t.startswith(special_token) for pair in TAGS for t in pair)


def starts_with_tag(text: str) -> bool:
    return text.lstrip().startswith(tuple(tag for pair in TAGS for tag in pair))


def opened_by(prompt: str) -> OpenedThinking | None:
    """The thinking that a chat template leaves open at the end of its prompt."""
    ending = prompt.rstrip()
    return next((OpenedThinking(tag) for tag, _ in TAGS if ending.endswith(tag)), None)


class _Stage(Enum):
    START = auto()
    """What has come so far may be the start of an opening tag."""
    THINKING = auto()
    OVER_BUDGET = auto()
    SPACE = auto()
    """The closing tag has come, and nothing since but white space."""
    ANSWER = auto()


class Reply:
    """Takes a generation's events as they come. With a budget of zero, all of it is the answer."""

    def __init__(self, budget: int) -> None:
        self.answer: list[Token] = []
        self.finish: Finish | None = None
        """None if the generation was left before its end."""
        self.thinking = ""
        """Without its tags."""
        self._budget = budget
        self._stage = _Stage.START if budget else _Stage.ANSWER
        self._tags: Tags | None = None
        self._tokens: list[Token] = []
        self._text = ""
        """What `_tokens` spell, tags included."""
        self._tail = ""
        self._thinking_start = 0

    @property
    def thinks(self) -> bool:
        return self._tags is not None

    @property
    def may_yet_think(self) -> bool:
        """Too little of it has been seen to tell whether it opens with thinking."""
        return self._stage is _Stage.START and (self.finish is None or self.finish.truncated)

    @property
    def is_over_budget(self) -> bool:
        return self._stage is _Stage.OVER_BUDGET

    @property
    def thinking_truncated(self) -> bool:
        return self._stage in (_Stage.THINKING, _Stage.OVER_BUDGET)

    @property
    def is_answering(self) -> bool:
        return self._stage is _Stage.ANSWER

    @property
    def thought(self) -> Thought | None:
        """All that comes before the answer, if the reply opened with thinking and ended it."""
        if not self.thinks or self.thinking_truncated:
            return None
        ids = tuple(token.id for token in self._tokens if token.id is not None)
        return Thought(ids, "".join(token.spelling for token in self._tokens), self._tail)

    @property
    def text(self) -> str:
        """The whole reply, as decoding gives it."""
        return "".join(t.text for t in self._tokens) + self._tail + text_of(self.answer)

    def add(self, event: Event) -> None:
        if isinstance(event, Finish):
            self.finish = event
        elif isinstance(event, OpenedThinking):
            if self._stage is _Stage.START:
                self._open(next(tags for tags in TAGS if tags.opening == event.tag), 0)
        else:
            self._add_token(Token(event) if isinstance(event, str) else event)

    def _add_token(self, token: Token) -> None:
        if self._stage is _Stage.START:
            self.answer.append(token)
            self._look_for_opening()
        elif self._stage is _Stage.THINKING:
            self._tokens.append(token)
            self._text += token.spelling
            self._look_for_closing()
        elif self._stage is _Stage.SPACE:
            self.answer.append(token)
            if not token.spelling.isspace():
                self._stage = _Stage.ANSWER
            # A plain space stays with the answer: labels are read with and without one before them.
            elif token.spelling.strip(" "):
                self._tokens += self.answer
                self.answer = []
        elif self._stage is _Stage.ANSWER:
            self.answer.append(token)

    def _look_for_opening(self) -> None:
        text = "".join(token.spelling for token in self.answer)
        start = text.lstrip()
        if tags := next((tags for tags in TAGS if start.startswith(tags.opening)), None):
            self._tokens, self._text, self.answer = self.answer, text, []
            self._open(tags, text.index(tags.opening) + len(tags.opening))
            self._look_for_closing()
        elif not any(tags.opening.startswith(start) for tags in TAGS):
            self._stage = _Stage.ANSWER

    def _open(self, tags: Tags, thinking_start: int) -> None:
        self._tags, self._thinking_start, self._stage = tags, thinking_start, _Stage.THINKING

    def _look_for_closing(self) -> None:
        assert self._tags
        inside, closed, after = self._text[self._thinking_start :].partition(self._tags.closing)
        self.thinking = inside.strip()
        if len(self._tokens) + (not closed) > self._budget:
            self._stage = _Stage.OVER_BUDGET
        elif closed and after.strip():
            # One token, such as "><", ends the tag and starts the answer.
            shared = self._tokens.pop()
            self._tail = shared.spelling.removesuffix(after)
            self.answer = [replace(shared, text=after, tag="", prediction=None)]
            self._stage = _Stage.ANSWER
        elif closed:
            self._stage = _Stage.SPACE


def text_of(tokens: list[Token]) -> str:
    return "".join(token.text for token in tokens)
