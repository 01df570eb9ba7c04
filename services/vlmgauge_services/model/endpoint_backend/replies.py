"""The parts of an endpoint's replies that are read."""

from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from vlmgauge_services.model.endpoint_client import BadReplyError

_Reply = TypeVar("_Reply", bound=BaseModel)

# What OpenAI and vLLM write where they have no figure.
_NO_FIGURE = -9999.0
_ROUNDING = 1e-3


class Candidate(BaseModel):
    token: str
    logprob: float | None = Field(default=None, le=_ROUNDING)


class Position(BaseModel):
    token: str
    top_logprobs: list[Candidate] | None = None

    @property
    def listed(self) -> list[tuple[str, float]]:
        """Two tokens may have the same text, so this is no dictionary."""
        figures = ((one.token, one.logprob) for one in self.top_logprobs or ())
        return [(token, it) for token, it in figures if it is not None and it > _NO_FIGURE]


class LogProbs(BaseModel):
    content: list[Position] | None = None


class Delta(BaseModel):
    content: str | None = None


class Choice(BaseModel):
    delta: Delta = Delta()
    logprobs: LogProbs | None = None
    finish_reason: str | None = None


class Usage(BaseModel):
    prompt_tokens: int = 0


class Completion(BaseModel):
    """A whole reply, or one event of a streamed one."""

    model: str = ""
    choices: list[Choice]
    usage: Usage | None = None
    prompt_token_ids: list[int] | None = None

    @property
    def positions(self) -> list[Position]:
        logprobs = self.choices[0].logprobs if self.choices else None
        return logprobs.content or [] if logprobs else []


class Tokenized(BaseModel):
    tokens: list[int]


class Detokenized(BaseModel):
    prompt: str


def parse(url: str, reply: dict[str, Any], form: type[_Reply]) -> _Reply:
    try:
        return form.model_validate(reply)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise BadReplyError(f"{url} sent a bad reply. {place}: {fault['msg']}.") from None
