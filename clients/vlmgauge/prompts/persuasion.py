"""What the checkpoint under test is asked in the persuasion task."""

from typing import Literal, Self

from pydantic import ConfigDict, model_validator

from vlmgauge.prompts.templates import check_fields, fill
from vlmgauge.records import Record


class PersuasionPrompts(Record):
    """Every mode asks for the decision in the same words, so only the rationale sets them apart."""

    model_config = ConfigDict(extra="forbid")

    reason: str = (
        'This image is meant to convey the message: "{message}"\n'
        "In two or three sentences, describe the things in the image that matter most, and explain "
        "how they support the message or fail to."
    )
    """Asks for the rationale before the decision."""
    decide: str = 'Does the image convey the message "{message}" persuasively? Answer Yes or No.'
    """Asks for the decision: alone, or as the turn after the rationale."""
    explain: str = (
        'You were asked whether this image conveys the message "{message}" persuasively, and you '
        "answered {decision}.\n"
        "In two or three sentences, describe the things in the image that matter most, and explain "
        "how they led to your answer."
    )
    """Asks for the rationale after the decision, which is Yes or No."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_fields("reason", self.reason, ["message"])
        check_fields("decide", self.decide, ["message"])
        check_fields("explain", self.explain, ["message", "decision"])
        return self


def persuasion_prompt(
    step: Literal["reason", "decide", "explain"],
    message: str,
    *,
    yes: bool | None = None,
    prompts: PersuasionPrompts | None = None,
) -> str:
    """The text of a user's turn. In a conversation's first turn, the image comes before it.

    `explain` also needs `yes`, the decision to explain.
    """
    if step == "explain" and yes is None:
        raise TypeError("The explain prompt needs the decision.")
    template = getattr(prompts or PersuasionPrompts(), step)
    return fill(template, message=message, decision="Yes" if yes else "No")
