"""The arguments and the environment with which an engine starts."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vlmgauge.core.errors import ModelError, SetupError
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.checkpoint_files import read_json

# The ranks that vLLM can make room for.
_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_ENVIRONMENT = {
    # Without these it opens a socket to a public address, to learn its own.
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "PYTHONUNBUFFERED": "1",
}
_WITHHELD = ("VLMGAUGE_", "AWS_", "HF_TOKEN", "PROMETHEUS_MULTIPROC_DIR")


def interpreter(settings: Settings) -> Path:
    # Not resolved: a virtual environment's Python is a link to one that lacks its packages.
    return (settings.vllm_python or Path(sys.executable)).absolute()


def engine_environment(settings: Settings) -> dict[str, str]:
    inherited = {name: it for name, it in os.environ.items() if not name.startswith(_WITHHELD)}
    # vLLM runs build tools that were installed beside its Python.
    path = os.pathsep.join([str(interpreter(settings).parent), os.environ.get("PATH", os.defpath)])
    environment = inherited | _ENVIRONMENT | {"PATH": path}
    if first := settings.device.partition("cuda:")[2]:
        end = int(first) + settings.vllm_tensor_parallel
        visible = environment.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(end)))
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[int(first) : end])
    return environment


def engine_arguments(
    settings: Settings, chosen: Mapping[str, Any], adapter: Path | None
) -> dict[str, Any]:
    """`chosen` holds those that follow from the checkpoint."""
    defaults = {
        "max_model_len": -1,
        "limit_mm_per_prompt": {"image": settings.max_images_per_item, "video": 0, "audio": 0},
    }
    fixed = {
        **chosen,
        "config_format": "hf",
        "tokenizer_mode": "hf",
        # The checkpoint's own sampling settings and penalties are left out.
        "generation_config": "vllm",
        "logprobs_mode": "raw_logprobs",
        "tensor_parallel_size": settings.vllm_tensor_parallel,
        # Never Ray, which calls cloud metadata addresses.
        "distributed_executor_backend": "mp" if settings.vllm_tensor_parallel > 1 else "uni",
        "disable_log_stats": True,
        "enable_lora": adapter is not None,
    }
    if adapter:
        fixed["max_lora_rank"] = _room_for_rank(adapter)
        fixed["worker_extension_cls"] = "vlmgauge_engine.AdapterAudit"
    if taken := sorted(fixed.keys() & settings.vllm_options.keys()):
        raise SetupError(f"VLMGAUGE_VLLM_OPTIONS may not set {', '.join(taken)}.")
    return defaults | settings.vllm_options | fixed


def _room_for_rank(adapter: Path) -> int:
    config = read_json(adapter / "adapter_config.json")
    if (kind := config.get("peft_type")) != "LORA":
        raise ModelError(f"vLLM takes LoRA adapters, and this one is {kind}.")
    rank = max([config.get("r", 8), *(config.get("rank_pattern") or {}).values()])
    if rank > _RANKS[-1]:
        raise ModelError(f"vLLM takes adapters up to rank {_RANKS[-1]}, and this one has {rank}.")
    return next(room for room in _RANKS if room >= rank)
