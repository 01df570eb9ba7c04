"""An item as a row for TRL's trainers, all but its images."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vlmgauge.core.conditions import Condition
from vlmgauge.core.items import Item
from vlmgauge.core.prompt_library import check_prompts, fill, prompt_text
from vlmgauge.core.prompts import mode_prompt
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.tasks import prompt_parts
from vlmgauge.curation.training.cells import direct_exchange

Parts = Sequence[str | int]
Escape = Callable[[str], str]
"""Hides a checkpoint's control tokens in users' text."""


def with_prompts(spec: RunSpec, prompts: Mapping[str, str]) -> RunSpec:
    """A run in the direct mode refuses replaced prompts, but GRPO asks for reasons in any task."""
    check_prompts(prompts)
    return spec.model_copy(update={"prompts": dict(prompts)})


def grpo_prompt(item: Item, spec: RunSpec) -> Parts:
    """It asks for the reasons and the answer in one reply, since GRPO rewards one."""
    if item.message is not None:
        text = fill(prompt_text("grpo_persuasion", spec.prompts), message=item.message)
        return prompt_parts(text, len(item.images))
    return mode_prompt(
        prompt_text("grpo_question", spec.prompts), item, lettered=bool(item.options)
    )


def grpo_row(
    item: Item, condition: Condition, spec: RunSpec, escape: Escape = str
) -> dict[str, Any]:
    """Its prompt, and the columns that the rewards read."""
    return {
        "id": item.id,
        "prompt": _messages(grpo_prompt(item, spec), item, spec, escape),
        "question": item.bare_question,
        "message": item.message or "",
        "options": list(item.options),
        "answers": list(item.answers) if item.answer is None else [item.options[item.answer]],
        "corruption": condition.corruption or "",
        "severity": condition.severity,
    }


def supervised_row(item: Item, condition: Condition, spec: RunSpec) -> dict[str, Any]:
    """A prompt and a completion, so that the loss is on the answer alone."""
    exchange = direct_exchange(item, spec)
    return {
        "id": item.id,
        "prompt": _messages(exchange.prompt, item, spec),
        "completion": [_turn("assistant", [exchange.reply])],
        "corruption": condition.corruption or "",
        "severity": condition.severity,
    }


def images_in_order(parts: Parts) -> list[int]:
    """A processor fills a prompt's places in turn, and an item may place images in any order."""
    return [part for part in parts if isinstance(part, int)]


def _messages(
    parts: Parts, item: Item, spec: RunSpec, escape: Escape = str
) -> list[dict[str, Any]]:
    system = escape(item.system or spec.system_prompt)
    parts = [escape(part) if isinstance(part, str) else part for part in parts]
    return [*([_turn("system", [system])] if system else []), _turn("user", parts)]


def _turn(role: str, parts: Parts) -> dict[str, Any]:
    content = [
        {"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in parts
    ]
    return {"role": role, "content": content}
