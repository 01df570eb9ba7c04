"""Greedy decoding, reported piece by piece."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig

from vlmgauge.core.errors import ModelError
from vlmgauge_services.model.backend import Finish
from vlmgauge_services.model.checkpoint_files import read_json
from vlmgauge_services.model.transformers_backend.chat import Chat, ReplyDecoder
from vlmgauge_services.model.transformers_backend.feeds import Feed, Prompt
from vlmgauge_services.model.transformers_backend.forward import NOT_FINITE


def greedy_config(folder: Path, config: Any, tokenizer: Any) -> Any:
    """Takes the checkpoint's stop tokens, and none of its sampling or penalties."""
    saved = folder / "generation_config.json"
    declared = [
        read_json(saved).get("eos_token_id") if saved.exists() else None,
        getattr(config.get_text_config(), "eos_token_id", None),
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
    emit: Callable[[str], object],
) -> Finish:
    streamer = _Streamer(chat, emit)
    sequences = network.generate(
        **feed.collate([prompt]),
        max_new_tokens=max_new_tokens,
        streamer=streamer,
        logits_processor=[_refuse_non_finite],
    )
    return Finish(int(sequences[0, -1]) not in (network.generation_config.eos_token_id or ()))


def _refuse_non_finite(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
    if not logits.isfinite().all():
        raise ModelError(NOT_FINITE)
    return logits


class _Streamer:
    def __init__(self, chat: Chat, emit: Callable[[str], object]) -> None:
        self._decoder = ReplyDecoder(chat)
        self._emit = emit
        self._had_prompt = False

    def put(self, tokens: torch.Tensor) -> None:
        if self._had_prompt and (piece := self._decoder.add(tokens.tolist())):
            self._emit(piece)
        self._had_prompt = True

    def end(self) -> None:
        if piece := self._decoder.rest():
            self._emit(piece)
