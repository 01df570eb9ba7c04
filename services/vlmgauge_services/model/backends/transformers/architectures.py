"""Reads a checkpoint's config, finds its network's class, and refuses one that cannot be scored.

It must be a decoder that takes images and generates text: one of transformers' image-text-to-text
models, or another of its multimodal models whose `forward` takes images.

If the operator allows it, the class may be the checkpoint's own code. That must run on the
installed transformers, with a processor that is callable with text and images. The first Molmo's
has only `process`, so serve such a model as an endpoint.

An adapter in the model's `vision-lora/` folder, where Phi-4-multimodal keeps one, is applied to
every prompt, and no second adapter can be added.
"""

import inspect
from typing import Any

import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.models.auto.auto_factory import add_generation_mixin_to_remote_model

from vlmgauge.core.errors import ModelError
from vlmgauge.wire.checkpoint_files import read_json
from vlmgauge_services.model.checkpoints.sources import Fetched

# What a checkpoint's own code may offer its network as, from the most telling to the least.
_AUTO_CLASSES = (
    "AutoModelForImageTextToText",
    "AutoModelForMultimodalLM",
    "AutoModelForVision2Seq",
    "AutoModelForCausalLM",
    "AutoModel",
)


def load_config(name: str, source: Fetched) -> Any:
    saved = read_json(source.folder / "config.json")
    known = saved.get("model_type") in transformers.CONFIG_MAPPING
    if "auto_map" in saved and not known and not source.remote_code:
        raise ModelError(
            f"{name} needs code of its own, which is run only if it lies in the checkpoint and the "
            "operator sets VLMGAUGE_ALLOW_REMOTE_CODE. Use a conversion to transformers' format."
        )
    config = transformers.AutoConfig.from_pretrained(
        source.folder, local_files_only=True, trust_remote_code=source.remote_code
    )
    own_class = _own_class(source, config)
    if own_class is not None and not _writes_about_images(own_class):
        raise ModelError(
            f"{name} is not an image-text-to-text model: its own class, {own_class.__name__}, "
            "takes no images or generates no text."
        )
    check_architecture(name, config, own_class=own_class is not None)
    return config


def check_architecture(name: str, config: Any, *, own_class: bool) -> None:
    if not own_class and _known_class(config) is None:
        raise ModelError(f"{name} is a {config.model_type} model, not an image-text-to-text one.")
    if getattr(config, "is_encoder_decoder", False):
        raise ModelError(f"{name} is an encoder-decoder model. Only decoders are supported.")


def model_class(source: Fetched, config: Any) -> Any:
    """For a config that `load_config` gave."""
    return _own_class(source, config) or _known_class(config)


def image_inputs(network_class: Any) -> set[str]:
    """The arguments by which a network is shown images."""
    arguments = inspect.signature(network_class.forward).parameters
    return {name for name in arguments if "image" in name or "pixel" in name}


def _writes_about_images(network_class: Any) -> bool:
    # A subclass may pass its arguments on without naming them.
    parents = (it for it in network_class.__mro__ if hasattr(it, "forward"))
    return any(map(image_inputs, parents)) and network_class.can_generate()


def _known_class(config: Any) -> Any:
    if type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(config)]
    # A model that also hears is listed here instead, among those that only hear.
    found = transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING.get(type(config), None)
    return found if found and _writes_about_images(found) else None


def _own_class(source: Fetched, config: Any) -> Any:
    offered = read_json(source.folder / "config.json").get("auto_map") or {}
    # Where transformers has the architecture, a class for another task does not replace it.
    kinds = _AUTO_CLASSES[:1] if _known_class(config) else _AUTO_CLASSES
    reference = next((offered[kind] for kind in kinds if kind in offered), None)
    if not source.remote_code or reference is None:
        return None
    # An auto class would remember it, and give it for another checkpoint with the same config code.
    found: Any = get_class_from_dynamic_module(reference, source.folder, local_files_only=True)
    found.register_for_auto_class()
    return add_generation_mixin_to_remote_model(found)  # type: ignore[no-untyped-call]
