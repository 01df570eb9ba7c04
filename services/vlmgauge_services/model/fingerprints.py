"""Digests of all that decides what a load would report, found with no load and no torch.

A caller remembers a load's report under one. Too much in a fingerprint costs one needless load,
and too little passes old results off as new, so whatever may matter goes in.
"""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from vlmgauge.core.digests import digest_of
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.backend import Checkpoint
from vlmgauge_services.model.hardware import nvidia_gpus
from vlmgauge_services.model.threads import in_daemon_thread

# These differ from one start or replica to the next, or are the evaluator's. Any other setting
# counts, so a new one is safe by default.
_IDLE_SETTINGS = {
    *("home", "database_url", "plugins", "host", "embedded", "stack_id", "drain_seconds"),
    *("write_tokens", "read_tokens", "token", "publish_token", "log_level", "log_format"),
    *("cells_in_flight", "evaluator_memory_bytes", "max_active_runs", "image_storage_bytes"),
    *(name for name in Settings.model_fields if name.startswith("prune_")),
    *(name for name in Settings.model_fields if name.endswith(("_port", "_address"))),
}
# How their names start. They choose the device, the kernels or vLLM's behaviour.
_VARIABLES = ("CUDA_VISIBLE_", "CUDA_DEVICE_", "ATEN_", "ONEDNN_", "USE_HUB_KERNELS", "VLLM_")
_CPU_FACTS = ("model name", "flags", "CPU part", "Features")
_PYTHON_SECONDS = 30


class Pinned(NamedTuple):
    checkpoint: Checkpoint
    """With its revision, adapter, processor and digest as `resolve` would give them."""
    backend: str
    """What would run it, or how that would be chosen."""
    folders: tuple[Path, ...] = ()
    """Where its own files and its adapter's lie."""


@runtime_checkable
class Pinning(Protocol):
    """A back end that can name a checkpoint's files cheaply. With any other, every run loads."""

    async def pin(self, checkpoint: Checkpoint) -> Pinned | None:
        """None if only a load can tell. Raises for missing or refused files, as `resolve` does."""


class Fingerprints:
    def __init__(self, settings: Settings) -> None:
        self._vllm_python = settings.vllm_python
        self._common = [
            _installation(),
            settings.model_dump(mode="json", exclude=_IDLE_SETTINGS),
            {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)},
        ]

    async def of_checkpoint(self, pinned: Pinned) -> str:
        """Names are left out, so a copy of a checkpoint has the same one."""
        it = pinned.checkpoint
        return await self._of(
            [it.digest, it.dtype, it.processor_options, it.backend, pinned.backend]
        )

    async def of_helpers(self, digests: Sequence[str]) -> str:
        return await self._of(digests)

    async def _of(self, models: object) -> str:
        return await in_daemon_thread(lambda: digest_of([models, self._common, self._machine()]))

    def _machine(self) -> object:
        # Each engine is a new process, so it runs whatever is installed at that time.
        engine = self._vllm_python and _packages_of(self._vllm_python)
        return [platform.system(), platform.machine(), _cpu(), nvidia_gpus(), engine]


@cache
def _installation() -> object:
    """As at the service's start, since it goes on running that code through an upgrade."""
    code = sorted(Path(__file__).parent.rglob("*.py"))
    return [sys.version, _packages(sys.path), [sha256(it.read_bytes()).hexdigest() for it in code]]


def _packages(folders: Iterable[str]) -> list[str]:
    """These folders' names hold the versions, and are far quicker to read than their contents."""
    return [found.name for folder in folders for found in sorted(Path(folder).glob("*.*-info"))]


def _packages_of(python: Path) -> object:
    # Not resolved: a virtual environment's Python is a link to one that lacks its packages.
    command = [str(python.absolute()), "-c", "import json, sys; print(json.dumps(sys.path))"]
    try:
        printed = subprocess.check_output(command, text=True, timeout=_PYTHON_SECONDS)
        return _packages(json.loads(printed.rstrip().rpartition("\n")[2]))
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        # Such a Python starts no engine either. The load says so, if it needs one.
        return type(error).__name__


def _cpu() -> list[str]:
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return sorted({line for line in lines if line.startswith(_CPU_FACTS)})
    # Only Linux has that file. Elsewhere the machine's name stands in for its processor's.
    return [platform.processor(), platform.node()]
