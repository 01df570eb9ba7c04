"""The conversations that evaluation holds, with a teacher's replies in the model's place."""

from collections.abc import Mapping
from typing import NamedTuple

from vlmgauge.core.modes import DECIDE_THEN_EXPLAIN, DIRECT, REASON_THEN_DECIDE
from vlmgauge.core.prompts import persuasion_prompt


class Exchange(NamedTuple):
    prompt: str
    reply: str
    is_decision: bool = False


def conversations(
    mode: str, message: str, yes: bool, rationale: str, prompts: Mapping[str, str]
) -> list[tuple[Exchange, ...]]:
    """Each conversation opens with the image."""
    decide = persuasion_prompt("decide", message, prompts=prompts)
    decision = Exchange(decide, "Yes" if yes else "No", is_decision=True)
    reasoning = Exchange(persuasion_prompt("reason", message, prompts=prompts), rationale)
    explaining = Exchange(
        persuasion_prompt("explain", message, yes=yes, prompts=prompts), rationale
    )
    by_mode: dict[str, list[tuple[Exchange, ...]]] = {
        DIRECT: [(decision,)],
        REASON_THEN_DECIDE: [(reasoning, decision)],
        DECIDE_THEN_EXPLAIN: [(decision,), (explaining,)],
    }
    return by_mode[mode]
