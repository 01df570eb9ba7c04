"""Loads a checkpoint's processor, weights and adapter, and refuses whatever would be a guess."""

import ctypes
import math
import platform
import re
import warnings
from collections.abc import Collection
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.activations import GELUTanh

from vlmgauge.core.errors import ModelError, VlmgaugeError
from vlmgauge.wire.checkpoint_files import read_json
from vlmgauge_services.model.backend import Checkpoint, ModelInfo
from vlmgauge_services.model.backends.transformers.chat import Chat
from vlmgauge_services.model.backends.transformers.device import Device
from vlmgauge_services.model.backends.transformers.feeds import Feed, PlainFeed
from vlmgauge_services.model.backends.transformers.inference import greedy_config
from vlmgauge_services.model.backends.transformers.model import TransformersModel
from vlmgauge_services.model.backends.transformers.processor_options import parse_options
from vlmgauge_services.model.backends.transformers.self_check import try_out
from vlmgauge_services.model.checkpoints.digests import cannot_load
from vlmgauge_services.model.checkpoints.sources import Fetched
from vlmgauge_services.model.progress import Report

# Raise this with any change that can move a probability: stored results are keyed on it.
_SCORING_VERSION = "1"
_LIBRARIES = ("torch", "transformers", "tokenizers", "pillow", "numpy")


def load_model(
    checkpoint: Checkpoint, source: Fetched, device: Device, report: Report
) -> TransformersModel:
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        return _load(checkpoint, source, device, report)
    except VlmgaugeError:
        raise
    # A broken file can surface as any exception of several libraries.
    except Exception as error:  # noqa: BLE001
        failure = cannot_load(checkpoint.name, error)
    # Outside the handler, whose traceback still holds whatever was loaded.
    device.release_memory()
    raise failure


def _load(
    checkpoint: Checkpoint, source: Fetched, device: Device, report: Report
) -> TransformersModel:
    name = checkpoint.name
    config = load_config(name, source)
    processor = load_processor(name, source)
    options = parse_options(processor, checkpoint.processor_options)
    chat = Chat(processor)
    report("reading its weights")
    # While it builds a network, transformers changes torch's default dtype for every thread,
    # which would change the results of a model that was running.
    with nullcontext() if checkpoint.dtype == "float32" else device.exclusive:
        network = load_network(checkpoint, source, config, device)
    if device.torch_device.type == "cpu" and checkpoint.dtype == "float32":
        _keep_freed_memory()
    set_up(network, processor.tokenizer, device)
    report("checking its first answers")
    plain = PlainFeed(network, processor, chat, options)
    info, feed = describe(checkpoint, plain, device, with_peft=bool(source.adapter_folder))
    return TransformersModel(info, network, chat, feed, device)


def set_up(network: Any, tokenizer: Any, device: Device) -> None:
    """Changes a network in place, so that it decodes greedily, runs fast and can be stopped."""
    network.generation_config = greedy_config(network, tokenizer)
    if device.torch_device.type == "cpu" and network.dtype == torch.float32:
        _swap_slow_gelus(network)
    device.make_interruptible(network)


def describe(
    checkpoint: Checkpoint, plain: PlainFeed, device: Device, *, with_peft: bool
) -> tuple[ModelInfo, Feed]:
    """Tries a network out, and gives all that can change its probabilities, and its best feed."""
    feed, takes_several_images = try_out(checkpoint.name, plain, device)
    libraries = {library: version(library) for library in _LIBRARIES}
    if with_peft:
        libraries["peft"] = version("peft")
    libraries["scoring"] = _SCORING_VERSION
    libraries["image_processor"] = type(plain.processor.image_processor).__name__
    libraries["attention"] = plain.network.config._attn_implementation
    libraries["feed"] = "reusing" if feed.batches else "plain"
    if device.torch_device.type == "cuda":
        libraries["cuda"] = str(torch.version.cuda)
        libraries["gpu"] = torch.cuda.get_device_name(device.torch_device)
    if "Pil" not in libraries["image_processor"]:
        libraries["torchvision"] = version("torchvision")
    kind = device.torch_device.type
    return ModelInfo(checkpoint, "transformers", kind, takes_several_images, libraries), feed


def _local(source: Fetched) -> dict[str, Any]:
    return {"local_files_only": True, "trust_remote_code": source.remote_code}


def load_config(name: str, source: Fetched) -> Any:
    saved = read_json(source.folder / "config.json")
    known = saved.get("model_type") in transformers.CONFIG_MAPPING
    if "auto_map" in saved and not known and not source.remote_code:
        raise ModelError(
            f"{name} needs code of its own, which is run only if it lies in the checkpoint and the "
            "operator sets VLMGAUGE_ALLOW_REMOTE_CODE. Use a conversion to transformers' format."
        )
    config = transformers.AutoConfig.from_pretrained(source.folder, **_local(source))
    own_class = source.remote_code and "AutoModelForImageTextToText" in saved.get("auto_map", ())
    check_architecture(name, config, own_class=own_class)
    return config


def check_architecture(name: str, config: Any, *, own_class: bool) -> None:
    if not own_class and type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        raise ModelError(f"{name} is a {config.model_type} model, not an image-text-to-text one.")
    if getattr(config, "is_encoder_decoder", False):
        raise ModelError(f"{name} is an encoder-decoder model. Only decoders are supported.")


def load_processor(name: str, source: Fetched) -> Any:
    folder, local = source.processor_folder, _local(source)
    if folder != source.folder:
        # The code of an adapter's folder is not in the digest.
        local["trust_remote_code"] = False
    # The default resizes with torchvision if that is installed, and gives other probabilities.
    images = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil", **local)
    processor = transformers.AutoProcessor.from_pretrained(folder, **local)  # type: ignore[no-untyped-call]
    processor.image_processor = images
    if source.adapter_folder and source.adapter_folder != folder:
        _follow_adapter(name, processor, source.adapter_folder)
    require_template(name, processor)
    return processor


def require_template(name: str, processor: Any) -> None:
    processor.chat_template = processor.chat_template or processor.tokenizer.chat_template
    if not processor.chat_template:
        raise ModelError(
            f"{name} has no chat template, so its prompt format is unknown. Put a "
            "chat_template.jinja in its folder."
        )


def _follow_adapter(name: str, processor: Any, folder: Path) -> None:
    """An adapter without a processor may still have the template or tokenizer of its training."""
    if (template := folder / "chat_template.jinja").exists():
        processor.chat_template = template.read_text(encoding="utf-8")
    if (folder / "tokenizer.json").exists():
        own = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))  # type: ignore[no-untyped-call]
        if not own.get_vocab().items() <= processor.tokenizer.get_vocab().items():
            raise ModelError(
                f"The adapter of {name} has tokens that its base lacks. Save its whole processor "
                "beside it."
            )


def load_network(checkpoint: Checkpoint, source: Fetched, config: Any, device: Device) -> Any:
    saved = source.folder / "generation_config.json"
    stops = read_json(saved).get("eos_token_id") if saved.exists() else None
    loaded: Any = transformers.AutoModelForImageTextToText.from_pretrained(
        source.folder,
        config=config,
        dtype=getattr(torch, checkpoint.dtype),
        device_map={"": device.torch_device},
        # PyTorch's fused attention where the architecture has it. A checkpoint's own choice may
        # name a kernel to download.
        attn_implementation=None,
        use_kernels=False,
        generation_config=transformers.GenerationConfig(eos_token_id=stops),  # type: ignore[no-untyped-call]
        use_safetensors=not source.pickled,
        # Mapped weights change when their file is overwritten, and crash if it is cut short.
        disable_mmap=not source.immutable,
        # They are reported below, with their names.
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **_local(source),
    )
    network, report = loaded
    _check_weights(checkpoint.name, network, report)
    if source.adapter_folder:
        apply_adapter(checkpoint.name, network, source.adapter_folder)
    return network.eval()


def _check_weights(name: str, network: Any, report: dict[str, Any]) -> None:
    """transformers only logs these faults, and returns a network that runs."""
    layer = re.compile(r"\.\d+\.")
    kinds = {layer.sub(".", key) for key in network.state_dict()}
    faults = {
        "are missing, and would be random": report["missing_keys"],
        "are not of the shape in config.json": {key for key, *_ in report["mismatched_keys"]},
        # Other spare weights, such as a value head from training, do no harm.
        "belong to layers that config.json leaves out": {
            key for key in report["unexpected_keys"] if layer.sub(".", key) in kinds
        },
    }
    for fault, keys in faults.items():
        refuse_weights(name, fault, keys)


# These change the network's own layers. Prompt tuning and its kin need PEFT's own forward pass.
_METHODS = ("LORA", "IA3", "LOHA", "LOKR")


def check_adapter(name: str, config: Any) -> None:
    method = config.peft_type.value
    if method not in _METHODS or getattr(config, "alora_invocation_tokens", None):
        kind = "an activated LoRA" if method in _METHODS else f"a {method}"
        raise ModelError(f"{name} has {kind} adapter. These are supported: {', '.join(_METHODS)}.")


def apply_adapter(name: str, network: Any, folder: Path) -> None:
    """Changes the network in place.

    The adapter is not merged: in half precision that would round small updates away, and with tied
    embeddings it would change both.
    """
    import peft

    config: Any = peft.PeftConfig.from_pretrained(str(folder))
    check_adapter(name, config)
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


_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_SLOPE = 2 * math.sqrt(2 / math.pi)


def _swap_slow_gelus(network: torch.nn.Module) -> None:
    for module in list(network.modules()):
        for name, child in module.named_children():
            if type(child) is GELUTanh:
                setattr(module, name, _SigmoidGelu())


class _SigmoidGelu(torch.nn.Module):
    """GELU's tanh form, through (1 + tanh z) / 2 = sigmoid 2z. torch's tanh is slow on a CPU."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate = torch.addcmul(x.new_tensor(_SLOPE), x, x, value=0.044715 * _SLOPE)
        return gate.mul_(x).sigmoid_().mul_(x)


def _keep_freed_memory() -> None:
    """glibc otherwise hands each layer's activations back, and the next one faults them in."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TOP_PAD, 64 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
