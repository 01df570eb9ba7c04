"""How many GPUs an engine spans, and how much of each it takes.

An engine takes its weights' share of each GPU, plus 0.15 of the card or 4 GiB, whichever is more.
That is at least 0.28, and at most `VLMGAUGE_MODEL_MEMORY_SHARE`. vLLM reserves what the largest
image that the processor allows would take, so `max_pixels` leaves more for its cache.

Weights that leave less than 4 GiB on one GPU are spread over the fewest that do: 2, 4, 8 or 16,
among which the attention heads must divide. If there is no such number, the checkpoint is refused.
With `VLMGAUGE_DEVICE=cuda:2`, an engine takes the third GPU alone, or starts there if you set how
many it spans.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from vlmgauge.core.errors import ModelError
from vlmgauge.core.settings import Settings
from vlmgauge.wire.checkpoint_files import CONFIG, read_json
from vlmgauge_services.model.checkpoints.sources import Fetched
from vlmgauge_services.model.hardware import device_memory

_GIB = 2**30
# Three engines then fit on a GPU, as a gate with a judge needs.
_LEAST_SHARE = 0.28
# Beside the weights, vLLM reserves what a step with the largest possible image takes, and gives the
# rest to its cache. The first does not shrink with the card, hence the floor in bytes.
_SPARE_SHARE = 0.15
_LEAST_SPARE_BYTES = 4 * _GIB
# vLLM pads a vocabulary to a multiple of 64 and splits it evenly, so other numbers often fail.
_GPU_COUNTS = (2, 4, 8, 16)


class Placement(NamedTuple):
    gpus: int
    memory_share: float
    """Of each of them."""


def place(settings: Settings, fetched: Fetched, dtype: str) -> Placement:
    """On the fewest GPUs that hold it. Raises `ModelError` if it does not fit."""
    # An adapter's weights come out of the spare memory, so that it is placed as its base is.
    weights = replace(fetched, tuning=None).memory_bytes(dtype, packed=True)
    devices = device_memory(settings.device)
    # An operator who sets the share has decided how much is spare.
    least_spare = 0 if settings.vllm_memory_share else _LEAST_SPARE_BYTES
    most_share = settings.vllm_memory_share or settings.model_memory_share

    def on(gpus: int) -> Placement | None:
        card = min(devices[:gpus])
        if weights / gpus + least_spare > most_share * card:
            return None
        wanted = weights / gpus / card + max(_SPARE_SHARE, least_spare / card)
        share = round(min(max(wanted, _LEAST_SHARE), most_share), 3)
        return Placement(gpus, settings.vllm_memory_share or share)

    gpus = settings.vllm_tensor_parallel
    if placement := on(gpus):
        return placement
    if "vllm_tensor_parallel" in settings.model_fields_set:
        obstacle = f"VLMGAUGE_VLLM_TENSOR_PARALLEL holds it to {gpus}"
    elif enough := [it for count in _GPU_COUNTS if count <= len(devices) and (it := on(count))]:
        if placement := next((it for it in enough if _heads_divide(fetched, it.gpus)), None):
            return placement
        obstacle = f"its config gives no attention heads that divide among {enough[0].gpus} GPUs"
    else:
        gpus = max(count for count in (1, *_GPU_COUNTS) if count <= len(devices))
        obstacle = f"it can use {gpus} here"
    spare = (
        f", and {least_spare / _GIB:.0f} GiB must be spare on each device" if least_spare else ""
    )
    raise ModelError(
        f"Its weights take {weights / _GIB:.1f} GiB in {dtype}{spare}. An engine may take "
        f"{most_share * min(devices[:gpus]) / _GIB:.1f} GiB of a device, and {obstacle}. Use a "
        "narrower dtype, a quantised copy, or more or larger GPUs, or set "
        "VLMGAUGE_VLLM_MEMORY_SHARE or VLMGAUGE_VLLM_TENSOR_PARALLEL."
    )


def _heads_divide(fetched: Fetched, gpus: int) -> bool:
    config = _whole_config(fetched)
    text = config.get("text_config") or config.get("llm_config") or config
    vision = config.get("vision_config") or {}
    if not (heads := text.get("num_attention_heads")):
        return False
    # With fewer heads of keys and values than GPUs, each is copied to several.
    key_heads = text.get("num_key_value_heads") or heads
    vision_heads = vision.get("num_attention_heads") or vision.get("num_heads") or gpus
    splits = heads % gpus == vision_heads % gpus == 0
    return bool(splits and (key_heads % gpus == 0 or gpus % key_heads == 0))


def _whole_config(fetched: Fetched) -> dict[str, Any]:
    """A saved config may leave out whatever its architecture has by default."""
    import transformers

    saved = read_json(fetched.folder / CONFIG)
    if saved.get("model_type") not in transformers.CONFIG_MAPPING:
        return saved
    config = transformers.AutoConfig.from_pretrained(
        fetched.folder, local_files_only=True, trust_remote_code=False
    )
    return dict(config.to_dict())
