"""Puts a PEFT adapter on a network: all of it, or none."""

import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from vlmgauge.core.errors import ModelError

# These change the network's own layers. Prompt tuning and its kin need PEFT's own forward pass.
_METHODS = ("LORA", "IA3", "LOHA", "LOKR")


def apply_adapter(name: str, network: Any, folder: Path) -> None:
    """Changes the network in place.

    The adapter is not merged: in half precision that would round small updates away, and with tied
    embeddings it would change both.
    """
    import peft

    config: Any = peft.PeftConfig.from_pretrained(str(folder))
    method = config.peft_type.value
    if method not in _METHODS or getattr(config, "alora_invocation_tokens", None):
        kind = "an activated LoRA" if method in _METHODS else f"a {method}"
        raise ModelError(f"{name} has {kind} adapter. These are supported: {', '.join(_METHODS)}.")
    config.inference_mode = True
    with warnings.catch_warnings():
        # They are about saving and merging, or are raised as errors below.
        warnings.filterwarnings("ignore", category=UserWarning, module="peft")
        wrapped = peft.PeftModel(network, config)
        report = wrapped.load_adapter(
            str(folder),
            "default",
            torch_device=str(network.device),
            key_mapping=getattr(network, "_checkpoint_conversion_mapping", None),
        )
    refuse_weights(f"the adapter of {name}", "have no place in the base", report.unexpected_keys)
    refuse_weights(f"the adapter of {name}", "are missing", report.missing_keys)
    network.eval()


def refuse_weights(name: str, fault: str, keys: Collection[str]) -> None:
    if keys:
        more = f" and {len(keys) - 5} more" if len(keys) > 5 else ""
        raise ModelError(f"Some weights of {name} {fault}: {', '.join(sorted(keys)[:5])}{more}.")
