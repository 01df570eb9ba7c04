"""Loads a whole model's weights, so that each tensor has one place and each place one tensor.

- `module.`, `_orig_mod.`, `_fsdp_wrapped_module.`, `_checkpoint_wrapped_module.` and
  `pretrained_model.` are dropped from names, and names from an earlier transformers are translated.
- A tensor that is missing, has another shape, is saved twice or has no place is refused.
- Tensors that the architecture declares unused, buffers that it computes, and a value head
  (`v_head.`) are left out, since none changes a probability.
- Two tensors that the config ties are tied if they are equal. Otherwise both are loaded.

Names and shapes are checked before any weights are read. Only the load itself can check all the
tensors of a quantised checkpoint, or compare two tensors' values.
"""

import re
from collections import defaultdict
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate import init_empty_weights  # type: ignore[import-untyped]

from vlmgauge.wire.checkpoint_files import read_json
from vlmgauge_services.model.backends.transformers import quantization
from vlmgauge_services.model.backends.transformers.architectures import model_class
from vlmgauge_services.model.backends.transformers.tensors import (
    Names,
    open_tensors,
    read_tensor,
    read_tensors,
    refuse_weights,
    same_values,
    with_shapes,
)
from vlmgauge_services.model.checkpoints.sources import Fetched

_SETTINGS: dict[str, Any] = {
    # PyTorch's fused attention where the architecture has it. A checkpoint's own choice may name a
    # kernel to download.
    "attn_implementation": None,
    "use_kernels": False,
    # They are refused afterwards, with their names.
    "ignore_mismatched_sizes": True,
    "output_loading_info": True,
}
_LAYER_NUMBER = re.compile(r"\.\d+\.")
# TRL's critic reads the hidden states, and changes no probability.
_VALUE_HEAD = "v_head."

_TWICE = ("are saved twice", "Save the model again, into an empty folder.")
_MISSING = ("are missing, and would be random", "Save the whole model, from every process.")
_MISSHAPEN = ("are not of the shape in config.json", "Use the config that was saved with them.")
_LEFT_OUT = ("belong to layers that config.json leaves out", _MISSHAPEN[1])
_SPARE = (
    "have no place in the model",
    "If they are a quantisation's scales, config.json needs its quantization_config. If they are "
    "an adapter's, merge it. If they are truly unused, save the model without them.",
)


class SavedWeights:
    """What a model's files hold, going by their headers."""

    def __init__(self, name: str, source: Fetched, config: Any) -> None:
        self._name, self._source = name, source
        quantization.check_format(name, config)
        kind = model_class(source, config)
        # `init_empty_weights` leaves buffers their values, which `load` needs of remote code.
        with init_empty_weights(False) if kind.is_remote_code() else torch.device("meta"):
            # Any other dtype would become torch's default for a moment, in every thread.
            self._empty: Any = kind._from_config(
                deepcopy(config), dtype=torch.float32, attn_implementation=None
            )
        names = Names(self._empty)
        self._shapes: dict[str, torch.Tensor] = {}
        self._places: dict[str, list[tuple[Path, str]]] = defaultdict(list)
        for path in source.base.weights:
            self._shapes.update(shapes := read_tensors(path, shapes_only=True))
            for key in shapes:
                self._places[names.weight(key) or names.unwrapped(key)].append((path, key))
        self._key_mapping = names.unwrapping(self._shapes)
        # transformers would take one of the two, and report nothing.
        doubles = [places for places in self._places.values() if len(places) > 1]
        twice = [" and ".join(f"{key} in {path.name}" for path, key in it) for it in doubles]
        refuse_weights(name, {_TWICE: twice})
        quantization.check_scales(name, config, self._shapes)
        self._config = quantization.for_loading(config, names, self._shapes)

    def repairs(self) -> list[str]:
        """What loading puts right, and another runtime would not."""
        found = ["The names of its weights hold a wrapper's."] if self._key_mapping else []
        for pair in self._empty.all_tied_weights_keys.items():
            if all(key in self._places for key in pair):
                one, other = (read_tensor(*self._places[key][0]) for key in pair)
                if not same_values(one, other):
                    found.append(f"Its config.json ties {' to '.join(pair)}, and they differ.")
        return found

    def rehearse(self) -> Any:
        """Load shapes with no values. That takes seconds and no memory, and refuses the same."""
        return self._build(self._shapes, torch.float32, {"": torch.device("meta")}, stops=None)

    def load(self, dtype: torch.dtype, device_map: str | dict[str, torch.device]) -> Any:
        saved = self._source.folder / "generation_config.json"
        stops = read_json(saved).get("eos_token_id") if saved.exists() else None
        with open_tensors(self._source.base.weights) as tensors:
            network = self._build(tensors, dtype, device_map, stops)
        # PEFT and TRL look for its files by this, and would otherwise ask the hub for "None".
        network.name_or_path = network.config.name_or_path = str(self._source.folder)
        if network.is_remote_code():
            # transformers expects `_init_weights` to fill them. Code that computes one only in
            # `__init__`, as was usual for rotary frequencies, would run on uninitialised memory.
            for key, buffer in self._empty.named_non_persistent_buffers():
                network.get_buffer(key).copy_(buffer)
        quantization.finish_loading(network, self._config, dtype)
        return network

    def _build(
        self,
        tensors: dict[str, Any],
        dtype: torch.dtype,
        device_map: str | dict[str, torch.device],
        stops: int | list[int] | None,
    ) -> Any:
        network, report = type(self._empty).from_pretrained(
            None,
            config=self._config,
            state_dict=tensors,
            dtype=dtype,
            device_map=device_map,
            key_mapping=self._key_mapping,
            generation_config=transformers.GenerationConfig(eos_token_id=stops),  # type: ignore[no-untyped-call]
            **_SETTINGS,
        )
        self._check(network, report)
        return network

    def _check(self, network: Any, report: dict[str, Any]) -> None:
        """transformers only logs these faults, and returns a network that runs."""
        # The report already leaves out what the architecture declares that it does not need.
        computed = {
            name for name, _ in network.named_non_persistent_buffers(remove_duplicate=False)
        }
        spare = {key for key in report["unexpected_keys"] if not key.startswith(_VALUE_HEAD)}
        spare -= computed
        kinds = {_LAYER_NUMBER.sub(".", key) for key in network.state_dict()}
        left_out = {key for key in spare if _LAYER_NUMBER.sub(".", key) in kinds}
        faults = {
            _MISSING: report["missing_keys"],
            _MISSHAPEN: [with_shapes(*mismatch) for mismatch in report["mismatched_keys"]],
            _LEFT_OUT: left_out,
            _SPARE: spare - left_out,
        }
        refuse_weights(self._name, faults)
