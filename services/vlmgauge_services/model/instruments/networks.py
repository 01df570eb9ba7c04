"""What the text and image helper models share: loading their weights, and reading long texts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from vlmgauge.core.errors import ModelError

LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
BATCH = 16


def load_network(auto_class: Any, folder: Path, device: torch.device) -> Any:
    """In float32, so that a judge's figures barely depend on the device."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    network, report = auto_class.from_pretrained(
        folder,
        dtype=torch.float32,
        use_safetensors=True,
        # Mapped weights change when their file is overwritten.
        disable_mmap=True,
        output_loading_info=True,
        **LOCAL,
    )
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"Some weights are missing, and would be random: {', '.join(missing[:5])}."
        )
    return network.to(device).eval()


def context_length(network: Any, tokenizer: Any) -> int:
    positions = getattr(network.config.get_text_config(), "max_position_embeddings", None)
    return int(min(tokenizer.model_max_length, positions or tokenizer.model_max_length))


def windows(text: str, tokenizer: Any, room: int) -> list[str]:
    """Overlapping pieces of at most `room` tokens, which leave none of the text out."""
    if token_count(text, tokenizer) <= room:
        return [text]
    units: Sequence[str] = text.split()
    joint = " "
    if len(units) < 2:
        units, joint = text.strip(), ""
    if len(units) < 2:
        return [joint.join(units)]
    # Halves that overlap by a fifth keep whole, in one of them, a sentence at the cut.
    middle, overlap = len(units) // 2, len(units) // 10
    halves = units[: middle + overlap], units[middle - overlap :]
    return [piece for half in halves for piece in windows(joint.join(half), tokenizer, room)]


def encode(tokenizer: Any, device: torch.device, *texts: Sequence[str], **options: Any) -> Any:
    """A text that spells a control token stays text."""
    batch = tokenizer(*map(list, texts), split_special_tokens=True, return_tensors="pt", **options)
    return batch.to(device)


def token_count(text: str, tokenizer: Any) -> int:
    encoded = tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False)
    return len(encoded["input_ids"])
