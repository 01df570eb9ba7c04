"""Chooses between transformers and vLLM for a checkpoint whose files are on this machine."""

import logging
from dataclasses import replace

from vlmgauge.core.errors import ModelError
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.backend import (
    Checkpoint,
    LoadedModel,
)
from vlmgauge_services.model.backends.transformers import TransformersBackend
from vlmgauge_services.model.backends.vllm import VllmBackend
from vlmgauge_services.model.threads import in_daemon_thread

_log = logging.getLogger(__name__)
_CHOICES = ("", "auto", "transformers", "vllm")


class ChoosingBackend:
    """Unless the caller chose, vLLM on a GPU where it is installed. Only that may fall back."""

    def __init__(self, settings: Settings) -> None:
        self._device = settings.device
        self._transformers = TransformersBackend(settings)
        self._vllm = VllmBackend(settings)

    async def resolve(self, checkpoint: Checkpoint) -> Checkpoint:
        if checkpoint.backend not in _CHOICES:
            raise ModelError(
                f"The back end {checkpoint.backend!r} is not one of {', '.join(_CHOICES[1:])}."
            )
        if checkpoint.backend == "vllm" and not self._vllm.installed:
            raise ModelError(
                "vLLM is not installed on the model service's machine. Install vlmgauge[vllm] "
                "there, or name the Python that has it in VLMGAUGE_VLLM_PYTHON."
            )
        if checkpoint.backend == "auto":
            checkpoint = replace(checkpoint, backend="")
        resolved = await self._transformers.resolve(checkpoint)
        if await self._prefers_vllm(resolved):
            return replace(resolved, memory_share=self._vllm.memory_share(resolved.memory_share))
        return resolved

    async def load(self, checkpoint: Checkpoint) -> LoadedModel:
        if not await self._prefers_vllm(checkpoint):
            return await self._transformers.load(checkpoint)
        try:
            return await self._vllm.load(checkpoint)
        except ModelError as error:
            fault = f"vLLM cannot run {checkpoint.name}. {error}"
            if checkpoint.backend:
                raise ModelError(fault) from error
        _log.warning("%s Trying transformers.", fault)
        notice = f"transformers was used, because {fault}"
        return _WithNotice(await self._transformers.load(checkpoint), notice)

    async def close(self) -> None:
        await self._transformers.close()

    async def _prefers_vllm(self, checkpoint: Checkpoint) -> bool:
        if checkpoint.backend:
            return checkpoint.backend == "vllm"
        return self._vllm.installed and await in_daemon_thread(lambda: _is_gpu(self._device))


def _is_gpu(device: str) -> bool:
    import torch

    return device.startswith("cuda") or (device == "auto" and torch.cuda.is_available())


class _WithNotice:
    def __init__(self, model: LoadedModel, notice: str) -> None:
        self.info = replace(model.info, notices=(*model.info.notices, notice))
        self.score = model.score
        self.generate = model.generate
        self.close = model.close
