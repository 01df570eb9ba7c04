"""Makes quantised checkpoints load rightly, and says what arithmetic they then run on.

A run's notices say where the arithmetic is not what you might expect:

- bitsandbytes in 4 bits computes in the config's `bnb_4bit_compute_dtype`, whatever `--dtype` is.
  In 8 bits, inputs are rounded to float16, and then to 8 bits.
- compressed-tensors simulates any rounding of activations in floats.
- FP8 does not round activations. transformers' FP8 kernels come from the hub, and are never used.
- For AWQ and GPTQ, gptqmodel chooses the kernel, which may compute in half precision. On a GPU, AWQ
  runs in float16 in place of bfloat16.

A format that rounds activations, such as LLM.int8() or W8A8, runs one question at a time, so that
no result depends on its batch. Weights that lack their scales are refused, and so is FP8 with a
`weight_scale` in place of `weight_scale_inv`, or with blocks that do not divide a weight.
"""

import re
from collections.abc import Mapping
from copy import deepcopy
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
from transformers.quantizers.quantizers_utils import should_convert_module

from vlmgauge.core.errors import ModelError
from vlmgauge_services.model.backends.transformers.tensors import Names, refuse_weights
from vlmgauge_services.model.checkpoints.memory import quantization_in


class _Format(NamedTuple):
    libraries: tuple[str, ...] = ()
    install: str = ""
    skip_list: str = ""
    """The setting that names the layers that were left unquantised."""


_EXTRA = 'pip install ".[quantized]" in a checkout of vlmgauge'
_GPTQMODEL = "pip install gptqmodel optimum"
_FORMATS = {
    "bitsandbytes": _Format(("bitsandbytes",), _EXTRA, "llm_int8_skip_modules"),
    "compressed-tensors": _Format(("compressed-tensors",), _EXTRA, "ignore"),
    "awq": _Format(("gptqmodel",), _GPTQMODEL, "modules_to_not_convert"),
    "gptq": _Format(("gptqmodel", "optimum"), _GPTQMODEL),
    "fp8": _Format(),
}
_ACTIVATIONS = ("input_activations", "output_activations")
_NO_SCALES = (
    "lack their scales",
    "Save the model again. FP8 with scales under other names needs --backend vllm.",
)
_PART_BLOCKS = (
    "end in part of a block, which transformers does not scale rightly",
    "Use --backend vllm.",
)


def settings_of(config: Any) -> dict[str, Any]:
    """Its `quantization_config`, or nothing if it is not quantised."""
    return quantization_in(config.to_dict())


def check_format(name: str, config: Any, device_type: str = "") -> None:
    """Refuses a format that cannot be loaded here."""
    if not (settings := settings_of(config)):
        return
    method = settings["quant_method"]
    start = f"{name} is quantised with {method}"
    # transformers would pass over a method that it lacks, and load the weights as they are.
    if method not in _FORMATS and method not in AUTO_QUANTIZER_MAPPING:
        raise ModelError(f"{start}, which transformers lacks. Try --backend vllm.")
    libraries, install, _ = _FORMATS.get(method, _Format())
    if lacking := [it for it in libraries if find_spec(it.replace("-", "_")) is None]:
        raise ModelError(
            f"{start}, which needs {' and '.join(lacking)}. On the model service's machine, run: "
            f"{install}"
        )
    has_small_floats = method == "fp8" or any(it["type"] == "float" for it in _roundings(settings))
    if device_type == "mps" and has_small_floats:
        raise ModelError(f"{start} in FP8, which torch lacks on MPS. Set VLMGAUGE_DEVICE=cpu.")


def check_scales(name: str, config: Any, shapes: Mapping[str, torch.Tensor]) -> None:
    """Refuses the faults that transformers would load in silence, as other values."""
    settings = settings_of(config)
    unscaled, ragged = [], []
    for key, tensor in shapes.items():
        module = key.removesuffix(".weight")
        if settings.get("quant_method") == "fp8" and tensor.dtype == torch.float8_e4m3fn:
            forms = f"{key}_scale_inv", f"{module}.scale", f"{module}.qscale_weight"
            blocks = settings.get("weight_block_size", (128, 128)) or (1, 1)
            if shapes.keys().isdisjoint(forms):
                unscaled.append(key)
            # It takes a block's size to be the weight's, divided by the number of scales.
            elif any(n > m and n % m for n, m in zip(tensor.shape[-2:], blocks, strict=True)):
                ragged.append(key)
        # bitsandbytes may quantise the scales too.
        is_nested = key.endswith(".weight.absmax") and tensor.dtype == torch.uint8
        if is_nested and key.replace(".absmax", ".nested_absmax") not in shapes:
            unscaled.append(key)
    refuse_weights(name, {_NO_SCALES: unscaled, _PART_BLOCKS: ragged})


def for_loading(config: Any, names: Names, saved_keys: Mapping[str, Any]) -> Any:
    """The config to give transformers, with nothing left to depend on the machine."""
    settings = settings_of(config)
    if (method := settings.get("quant_method")) not in _FORMATS:
        return config
    if method == "fp8":
        # Its FP8 kernels come from the hub. Where it has none it dequantises, unannounced.
        settings["dequantize"] = True
    elif method == "compressed-tensors":
        # Dequantising while it loads would skip the rounding of activations, and missing scales.
        settings |= {"dequantize": False, "run_compressed": None, "use_optimized_inference": False}
    if skipped := settings.get(field := _FORMATS[method].skip_list):
        # The list goes by the names in the files, which transformers may since have changed.
        modules = {key.removesuffix(".weight") for key in saved_keys if key.endswith(".weight")}
        meant = [it for it in sorted(modules) if _is_listed(method, it, skipped)]
        settings[field] = [*skipped, *map(names.module, [*skipped, *meant])]
    config = deepcopy(config)
    config.quantization_config = settings
    return config


def _is_listed(method: str, module: str, listed: list[str]) -> bool:
    if method != "compressed-tensors":
        return not should_convert_module(module, listed)
    return any(re.match(it[3:], module) for it in listed if it.startswith("re:"))


def finish_loading(network: Any, config: Any, dtype: torch.dtype) -> None:
    """Changes a network in place. `config` is what `for_loading` gave."""
    settings = settings_of(config)
    method = settings.get("quant_method")
    if method == "fp8":
        # transformers has removed it, and the run's record is made from it.
        network.config.quantization_config = settings
    elif method == "compressed-tensors" and hasattr(network, "ct_decompress_hook"):
        from compressed_tensors.compressors import decompress_module  # type: ignore[import-untyped]

        # It would wait for the first whole pass, which is too late for adapters and image features.
        network.hf_quantizer.compressor.remove_decompression_hook(network)
        for module in network.modules():
            decompress_module(module)
    elif method == "bitsandbytes":
        _finish_bitsandbytes(network, dtype)


def _finish_bitsandbytes(network: Any, dtype: torch.dtype) -> None:
    # transformers leaves the weights that are not quantised in the dtype that they were saved in.
    kept = network._get_dtype_plan(dtype)
    for key, weights in network.named_parameters():
        if type(weights) is torch.nn.Parameter and weights.is_floating_point():
            wanted = next((it for part, it in kept.items() if re.search(part, key)), dtype)
            weights.data = weights.data.to(wanted)
    for layer in network.modules():
        # On a CPU that has those instructions, it would compute in bfloat16 whatever was asked.
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False
        # An 8-bit layer's first pass would take the scales off its weight, and so from any other
        # network over that weight. As buffers, they and the values are shared and not copied.
        if hasattr(layer, "init_8bit_state"):
            layer.init_8bit_state()
            layer.register_buffer("int8_values", layer.state.CB, persistent=False)
            layer.register_buffer("int8_scales", layer.state.SCB, persistent=False)


def rounds_activations(config: Any) -> bool:
    """If so, it runs each prompt alone and in transformers' own arithmetic.

    A sum in another order can tip an activation to its next step, which moves a probability by far
    more than float32 would. Some formats even choose the steps by all the tokens of a pass.
    """
    settings = settings_of(config)
    return bool(_roundings(settings, _ACTIVATIONS) or settings.get("load_in_8bit"))


def libraries_of(config: Any) -> dict[str, str]:
    """The format and its libraries' versions, for the key of stored results."""
    if not (settings := settings_of(config)):
        return {}
    method = settings["quant_method"]
    libraries = _FORMATS.get(method, _Format()).libraries
    return {"quantization": method} | {library: version(library) for library in libraries}


def notices_of(network: Any) -> tuple[str, ...]:
    """Where the arithmetic is not what the format or the run's dtype would lead one to expect."""
    settings, dtype = settings_of(network.config), str(network.dtype).removeprefix("torch.")
    method = settings.get("quant_method")
    expanded = f"Its {method} weights are expanded to {dtype} in memory"
    differs = "so a server with kernels for this format can give other probabilities."
    if method == "fp8" and settings.get("dequantize"):
        return (f"{expanded}, and its activations are not rounded to FP8, {differs}",)
    if method == "compressed-tensors":
        return (f"{expanded}, and any rounding of activations is simulated, {differs}",)
    if settings.get("load_in_8bit"):
        return ("Its 8-bit layers round their inputs to float16 and then to 8 bits, in any dtype.",)
    if settings.get("load_in_4bit") and (own := settings["bnb_4bit_compute_dtype"]) != dtype:
        return (f"Its 4-bit layers compute in {own}, as its config says, and the rest in {dtype}.",)
    if method in ("awq", "gptq"):
        kernels = {type(it).__name__ for it in network.modules() if hasattr(it, "qweight")}
        return (
            f"Its {method} layers run on gptqmodel's {', '.join(sorted(kernels))}, which may "
            f"compute in half precision whatever dtype was asked for. The rest runs in {dtype}.",
        )
    if method and method not in _FORMATS:
        return (f"It is quantised with {method}, which runs here but has not been tried.",)
    return ()


def _roundings(
    settings: Mapping[str, Any], parts: tuple[str, ...] = ("weights", *_ACTIVATIONS)
) -> list[dict[str, Any]]:
    """How a compressed-tensors checkpoint rounds these parts of its layers."""
    groups = (settings.get("config_groups") or {}).values()
    return [group[part] for group in groups for part in parts if group.get(part)]
