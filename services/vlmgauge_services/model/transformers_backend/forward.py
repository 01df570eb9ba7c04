"""One forward pass, with logits only at the positions that are read."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from vlmgauge_services.model.labels import Step
from vlmgauge_services.model.transformers_backend.feeds import Feed, Prompt

NOT_FINITE = (
    "The checkpoint's logits are not finite. Its weights are broken, or overflow in this dtype."
)


@dataclass(frozen=True)
class Row:
    """A prompt, followed by the start of a label if that is several tokens long."""

    prompt: Prompt
    label_start: int
    steps: Sequence[Step]


def forward(network: Any, feed: Feed, prompts: Sequence[Prompt], last: int) -> Any:
    """The network's output, whose logits end with those of each prompt's `last` positions."""
    inputs = feed.collate(prompts)
    if len(prompts) > 1:
        ends = torch.tensor([len(prompt.tokens) for prompt in prompts], device=network.device)
        positions = ends[:, None] + torch.arange(-last, 0, device=network.device)
        inputs["logits_to_keep"] = positions.clamp(min=0)
    elif "logits_to_keep" in inspect.signature(network.forward).parameters:
        inputs["logits_to_keep"] = last
    return network(**inputs, use_cache=False, return_dict=True)


def read_steps(network: Any, feed: Feed, rows: Sequence[Row]) -> list[dict[Step, float] | None]:
    """The log-probability of each row's steps, or None where its logits are not finite."""
    depths = [len(row.prompt.tokens) - row.label_start + 1 for row in rows]
    logits = forward(network, feed, [row.prompt for row in rows], max(depths)).logits
    results: list[dict[Step, float] | None] = []
    for row, depth, row_logits in zip(rows, depths, logits, strict=True):
        own = row_logits[-depth:].cpu().double()
        if not own.isfinite().all():
            results.append(None)
            continue
        log_probs = own.log_softmax(-1).numpy()
        results.append({step: float(log_probs[len(step[0]), step[1]]) for step in row.steps})
    return results
