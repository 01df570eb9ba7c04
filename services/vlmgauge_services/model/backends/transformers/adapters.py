"""Applies a PEFT adapter, with the layers that were trained whole beside it, to a network.

- It applies LoRA (DoRA and `modules_to_save` included), IA³, LoHa and LoKr. A weight that is
  missing, has another shape or has no place in the base is refused.
- Whole layers come from `non_lora_trainables` or `mm_projector`, as LLaVA's scripts write them, or
  from ms-swift's `vit`. The base must be in transformers' format, which the original LLaVA
  repository's models are not.
- Old names are translated in the weights, and in `target_modules`, `modules_to_save`,
  `rank_pattern` and `alpha_pattern`.
- The base's vocabulary is resized to that of the adapter's embeddings. New rows must all be in the
  adapter.
"""

import re
import warnings
from collections.abc import Mapping
from itertools import chain
from typing import Any

import peft
import torch
from peft.tuners.tuners_utils import check_target_module_exists
from peft.utils.other import get_pattern_key

from vlmgauge.core.errors import ModelError
from vlmgauge.wire.checkpoint_files import ADAPTER_CONFIG, read_json
from vlmgauge_services.model.backends.transformers.sharing import changed_base
from vlmgauge_services.model.backends.transformers.tensors import (
    WRAPPERS,
    Names,
    read_tensors,
    refuse_weights,
    same_values,
    with_shapes,
)
from vlmgauge_services.model.checkpoints.sources import Source

# These change the network's own layers. Prompt tuning and its kin need PEFT's own forward pass.
_METHODS = ("LORA", "IA3", "LOHA", "LOKR")
_PER_MODULE = ("rank_pattern", "alpha_pattern")
_PEFT_PREFIX = "base_model.model."
# The end of the name of a tensor that one of those methods adds to a module.
_ADDED = re.compile(r"\.(lora|ia3|hada|lokr)_.*")
# What PEFT puts into a name in memory. Scripts that save `named_parameters()` keep it.
_IN_MEMORY = re.compile(r"\.base_layer(?=\.[^.]+$)|\.(modules_to_save|default)(?=\.|$)")
# All of a tensor's name that follows the name of the network's own module.
_TAIL = re.compile(rf"{_ADDED.pattern}|\.(base_layer|original_module|token_adapter)\..*|\.[^.]*$")
_FROM_LAYER_NUMBER = re.compile(r"\.\d+\..*")

_GATHER = "Under ZeRO-3 or FSDP, gather the weights before they are saved."
_CONFLICT = (
    "are saved twice, with different values",
    "Remove the stale file. Train tied embeddings as one, or both as modules_to_save.",
)
_NO_PLACE = ("have no place in the base", "Check its base, and the modules that its config names.")
_MISSING = ("are missing", _GATHER)
_MISSHAPEN = ("have a size mismatch", f"Check its base, and the rank in its config. {_GATHER}")
_QUANTISED = ("would replace quantised ones", "Name a base that is not quantised.")
_UNGROWN = (
    "are missing, so the rows for its new tokens would be random",
    "Save it with save_embedding_layers=True.",
)


def check_adapter(name: str, config: Any) -> None:
    method = config.peft_type.value
    if method not in _METHODS or getattr(config, "alora_invocation_tokens", None):
        kind = "an activated LoRA" if method in _METHODS else f"a {method}"
        raise ModelError(f"{name} has {kind} adapter. These are supported: {', '.join(_METHODS)}.")


def apply_adapter(name: str, network: Any, files: Source) -> None:
    """Changes the network in place.

    The adapter is not merged: in half precision that would round small updates away, and with tied
    embeddings it would change both. A network on the meta device gets only the adapter's shapes.
    """
    config: Any = peft.PeftConfig.from_pretrained(str(files.folder))
    check_adapter(name, config)
    config.inference_mode = True
    name, names = f"the adapter of {name}", Names(network)
    tensors, saved_as = _read(name, files, names, shapes_only=network.device.type == "meta")
    _retarget(config, names, saved_as)
    _resize_vocabulary(name, network, config, tensors)
    if network.device.type == "meta" and config.peft_type == "LORA":
        # PiSSA and its kin start from the values of the base's weights.
        config.init_lora_weights = True
    with warnings.catch_warnings():
        # They are about saving and merging, or are raised as errors below.
        warnings.filterwarnings("ignore", category=UserWarning, module="peft")
        _fill(name, peft.PeftModel(network, config), tensors)


def adapter_repairs(files: Source) -> list[str]:
    """What `apply_adapter` takes care of, and a runtime for plain LoRA would not."""
    config = read_json(files.folder / ADAPTER_CONFIG)
    keys = [key for path in files.weights for key in read_tensors(path, shapes_only=True)]
    found = []
    if not all(map(_ADDED.search, keys)):
        found.append("Its adapter replaces weights of the base.")
    if any(WRAPPERS.intersection(key.split(".")) for key in keys):
        found.append("The names of its adapter's weights hold a wrapper's.")
    if any(map(config.get, _PER_MODULE)):
        found.append("Its adapter gives some layers a rank or an alpha of their own.")
    if start := changed_base(files):
        found.append(f"Its adapter's initialisation, {start}, changes the base.")
    return found


def _read(
    name: str, files: Source, names: Names, *, shapes_only: bool
) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """The tensors under the names that they have now, and each adapted module's saved name."""
    tensors: dict[str, torch.Tensor] = {}
    saved_as, conflicts = {}, []
    for path in files.weights:
        content = read_tensors(path, shapes_only=shapes_only)
        if not content and path.stem == "adapter_model":
            raise ModelError(f"The {path.name} of {files.name} holds no weights. {_GATHER}")
        for saved, tensor in content.items():
            key = _IN_MEMORY.sub("", re.sub(rf"^.*?{re.escape(_PEFT_PREFIX)}", "", saved))
            module = _TAIL.sub("", key, count=1)
            now = names.module(module) + key.removeprefix(module)
            if _ADDED.search(key):
                saved_as[names.module(module)] = module
            if not same_values(tensors.setdefault(now, tensor), tensor):
                conflicts.append(f"{now} in {path.name}")
    refuse_weights(name, {_CONFLICT: conflicts})
    return tensors, saved_as


def _retarget(config: Any, names: Names, saved_as: Mapping[str, str]) -> None:
    """Makes the config choose the modules that it chose in training, whatever their names now."""
    patterns = {field: getattr(config, field, None) or {} for field in _PER_MODULE}
    listed = config.target_modules if isinstance(config.target_modules, set) else ()
    # The config may have old names even where the weights have none.
    in_config = {names.module(saved): saved for saved in chain(listed, *patterns.values())}
    saved_as = {**saved_as, **{now: saved for now, saved in in_config.items() if now != saved}}
    if all(now == saved for now, saved in saved_as.items()):
        return
    # A pattern cannot be translated, so it is tried on the old names. The other layers of a stack
    # get theirs too, so that one whose tensors are missing is noticed.
    stacks = {_stack(now): _stack(saved) for now, saved in saved_as.items()}
    spellings = {
        now: [stacks[_stack(now)] + now.removeprefix(_stack(now))]
        for now in names.modules
        if _stack(now) in stacks
    }
    spellings |= {now: [saved, names.unwrapped(saved), now] for now, saved in saved_as.items()}
    chosen = {
        now: forms
        for now, forms in spellings.items()
        if any(check_target_module_exists(config, form) for form in forms)
    }
    for field, values in patterns.items():
        setattr(config, field, _by_present_name(values, chosen) | values)
    config.target_modules = set(chosen)
    config.exclude_modules = config.layers_to_transform = config.layers_pattern = None
    config.modules_to_save = [names.module(saved) for saved in config.modules_to_save or ()] or None


def _by_present_name(
    values: Mapping[str, Any], spellings: Mapping[str, list[str]]
) -> dict[str, Any]:
    """`values` is by patterns of names. Gives each module's under a pattern for it alone."""
    found = {}
    for now, forms in spellings.items():
        keys = (get_pattern_key(list(values), form) for form in forms)
        if key := next((key for key in keys if key in values), None):
            found[f"^{re.escape(now)}"] = values[key]
    return found


def _stack(module: str) -> str:
    return _FROM_LAYER_NUMBER.sub("", module)


def _resize_vocabulary(
    name: str, network: Any, config: Any, tensors: Mapping[str, torch.Tensor]
) -> None:
    """An adapter's config does not say that tokens were added. Only its embeddings show it."""
    inputs, outputs = network.get_input_embeddings(), network.get_output_embeddings()
    keys = [f"{key}.weight" for key, it in network.named_modules() if it in (inputs, outputs)]
    sizes = {len(tensors[key]) for key in keys if key in tensors} - {0}
    if len(sizes) != 1 or (size := sizes.pop()) == len(inputs.weight):
        return
    tied = inputs.weight is outputs.weight
    # A module to save is a copy, so its rows do not reach the module that was tied to it.
    copied = any(
        f".{key}".endswith(f".{it}.weight") for key in keys for it in config.modules_to_save or ()
    )
    if size > len(inputs.weight) and (copied or not tied):
        refuse_weights(name, {_UNGROWN: [key for key in keys if key not in tensors]})
    # Resizing ties them again if the config says so, even where the base's own two differ.
    network.config.tie_word_embeddings = tied
    network.resize_token_embeddings(size, mean_resizing=False)


def _fill(name: str, wrapped: Any, tensors: Mapping[str, torch.Tensor]) -> None:
    in_memory = wrapped.state_dict(keep_vars=True)
    expected = peft.get_peft_model_state_dict(wrapped, save_embedding_layers=False)
    given = {}
    for key, tensor in tensors.items():
        module, _, leaf = f"{_PEFT_PREFIX}{key}".rpartition(".")
        inner = f"{module}.base_layer.{leaf}"
        given[inner if inner in in_memory else f"{module}.{leaf}"] = tensor
    places = {key: place for key, place in (in_memory | expected).items() if key in given}
    # Tied weights are one tensor in memory, where the last to be written would win.
    first = {id(place): given[key] for key, place in places.items()}
    faults = {
        _CONFLICT: [
            key for key, it in places.items() if not same_values(first[id(it)], given[key])
        ],
        _QUANTISED: [key for key, it in places.items() if it.itemsize == 1 < given[key].itemsize],
        _MISSHAPEN: [
            with_shapes(key, given[key].shape, place.shape)
            for key, place in places.items()
            if given[key].shape != place.shape
        ],
        # PEFT may still convert the names of a method's own tensors, as for fused experts.
        _MISSING: [key for key in expected if key not in given and not _ADDED.search(key)],
    }
    refuse_weights(name, faults)
    # The weights that it overwrites may be those of a base that others share.
    for key in given.keys() & in_memory.keys():
        in_memory[key].data = in_memory[key].data.clone()
    report: Any = peft.set_peft_model_state_dict(wrapped, given)
    missing = [key for key in report.missing_keys if _ADDED.search(key)]
    refuse_weights(name, {_NO_PLACE: report.unexpected_keys, _MISSING: missing})
