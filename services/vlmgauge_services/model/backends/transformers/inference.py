"""A forward pass with logits only where they are read, and greedy decoding piece by piece."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig

from vlmgauge.core.errors import ModelError
from vlmgauge_services.model.backend import Finish, Token
from vlmgauge_services.model.backends.transformers.chat import Chat, ReplyDecoder
from vlmgauge_services.model.backends.transformers.feeds import Feed, Prompt
from vlmgauge_services.model.labels import Step

NOT_FINITE = (
    "The checkpoint's logits are not finite. Its weights are broken, or overflow in this dtype."
)


@dataclass(frozen=True)
class Row:
    """A prompt, followed by the start of a label if that is several tokens long."""

    prompt: Prompt
    label_start: int
    steps: Sequence[Step]

    @property
    def depth(self) -> int:
        """How many of its last positions are read."""
        return len(self.prompt.tokens) - self.label_start + 1


def forward(network: Any, feed: Feed, prompts: Sequence[Prompt], last: int) -> Any:
    """The network's output, whose logits end with those of each prompt's `last` positions."""
    inputs = feed.collate(prompts)
    if len(prompts) > 1:
        lengths = [len(prompt.tokens) for prompt in prompts]
        inputs["logits_to_keep"] = last_positions(lengths, last, network.device)
    elif "logits_to_keep" in inspect.signature(network.forward).parameters:
        inputs["logits_to_keep"] = last
    return network(**inputs, use_cache=False, return_dict=True)


def last_positions(lengths: Sequence[int], last: int, device: torch.device) -> torch.Tensor:
    ends = torch.tensor(lengths, device=device)
    return (ends[:, None] + torch.arange(-last, 0, device=device)).clamp(min=0)


def whole_logits(network: Any, feed: Feed, rows: Sequence[Row]) -> list[torch.Tensor]:
    """For each row, logits that end with those of its last `depth` positions."""
    depth = max(row.depth for row in rows)
    return list(forward(network, feed, [row.prompt for row in rows], depth).logits)


def read_steps(
    logits_of: Callable[[Sequence[Row]], Sequence[torch.Tensor]], rows: Sequence[Row]
) -> list[dict[Step, float] | None]:
    """The log-probability of each row's steps, or None where its logits are not finite."""
    results: list[dict[Step, float] | None] = []
    for row, logits in zip(rows, logits_of(rows), strict=True):
        own = logits[-row.depth :].cpu().double()
        if not own.isfinite().all():
            results.append(None)
            continue
        log_probs = own.log_softmax(-1).numpy()
        results.append({step: float(log_probs[len(step[0]), step[1]]) for step in row.steps})
    return results


def greedy_config(network: Any, tokenizer: Any) -> Any:
    """Takes the checkpoint's stop tokens, and none of its sampling or penalties."""
    declared = [
        network.generation_config.eos_token_id,
        getattr(network.config.get_text_config(), "eos_token_id", None),
        tokenizer.eos_token_id,
    ]
    stops = {token for ids in declared for token in (ids if isinstance(ids, list) else [ids])}
    ends = sorted(token for token in stops if token is not None)
    return GenerationConfig(  # type: ignore[no-untyped-call]
        do_sample=False, use_cache=True, eos_token_id=ends or None, pad_token_id=min(ends or [0])
    )


def generate(
    network: Any,
    feed: Feed,
    chat: Chat,
    prompt: Prompt,
    max_new_tokens: int,
    emit: Callable[[Token], object],
) -> Finish:
    streamer = _Streamer(chat, emit)
    sequences = network.generate(
        **feed.collate([prompt]),
        max_new_tokens=max_new_tokens,
        streamer=streamer,
        logits_processor=[streamer.see_logits],
    )
    return Finish(int(sequences[0, -1]) not in (network.generation_config.eos_token_id or ()))


class _Streamer:
    def __init__(self, chat: Chat, emit: Callable[[Token], object]) -> None:
        self._decoder = ReplyDecoder(chat)
        self._emit = emit
        self._log_probs: torch.Tensor | None = None

    def see_logits(self, _: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """They are the network's own, since `greedy_config` puts no processor before this one."""
        if not logits.isfinite().all():
            raise ModelError(NOT_FINITE)
        self._log_probs = logits[0].float().log_softmax(-1)
        return logits

    def put(self, tokens: torch.Tensor) -> None:
        # The first call brings the prompt.
        if self._log_probs is not None:
            token = int(tokens)
            self._emit(self._decoder.add(token, float(self._log_probs[token])))

    def end(self) -> None:
        if rest := self._decoder.rest():
            self._emit(rest)
