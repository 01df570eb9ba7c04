"""Hands each checkpoint to the back end that its caller named, or else chooses one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from vlmgauge.core.errors import InputError, ModelError
from vlmgauge.core.models import BACKENDS
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.backend import Backend, Checkpoint, LoadedModel
from vlmgauge_services.model.backends.plugin import PluginBackend
from vlmgauge_services.model.backends.vllm import CannotRunError, VllmBackend
from vlmgauge_services.model.checkpoints.sources import fetch_checkpoint
from vlmgauge_services.model.fingerprints import Pinned
from vlmgauge_services.model.threads import in_daemon_thread

_log = logging.getLogger(__name__)


class ChoosingBackend(Backend):
    """Unless the caller chose, vLLM on a GPU where it is installed. Only that may fall back."""

    def __init__(self, settings: Settings, default: str = "") -> None:
        self._settings = settings
        self._fixed_default = default
        self._has_vllm = VllmBackend(settings).installed
        self._opened: dict[str, Backend] = {}

    async def resolve(self, checkpoint: Checkpoint) -> Checkpoint:
        if checkpoint.backend == "auto":
            checkpoint = replace(checkpoint, backend="")
        try:
            return await self._open(checkpoint.backend or await self._default()).resolve(checkpoint)
        except CannotRunError as error:
            if checkpoint.backend:
                raise
            # vLLM refuses the load for the same reason, which then becomes the run's notice.
            with _after(str(error)):
                return await self._open("transformers").resolve(checkpoint)

    async def pin(self, checkpoint: Checkpoint) -> Pinned | None:
        named = "" if checkpoint.backend == "auto" else checkpoint.backend
        checkpoint = replace(checkpoint, backend=named)
        if BACKENDS.is_plugin(named):
            return Pinned(await self.resolve(checkpoint), BACKENDS.identity(named))
        # `resolve` refuses any other, and does so before a download.
        if named not in ("", "transformers", "vllm" if self._has_vllm else ""):
            return None
        fetched = await in_daemon_thread(lambda: fetch_checkpoint(self._settings, checkpoint))
        default = self._fixed_default or ("by device" if self._has_vllm else "transformers")
        folders = tuple(filter(None, (fetched.folder, fetched.adapter_folder)))
        return Pinned(fetched.pin(checkpoint), named or default, folders)

    async def load(self, checkpoint: Checkpoint) -> LoadedModel:
        name = checkpoint.backend or await self._default()
        try:
            return await self._open(name).load(checkpoint)
        except ModelError as error:
            if checkpoint.backend or name == "transformers":
                raise
            fault = str(error)
        _log.warning("%s Trying transformers.", fault)
        fallback = self._open("transformers")
        with _after(fault):
            # What vLLM filled in about memory and shared weights does not hold for it.
            model = await fallback.load(await fallback.resolve(checkpoint))
        return _WithNotice(model, f"transformers was used, because {fault}")

    async def close(self) -> None:
        for backend in list(self._opened.values()):
            await backend.close()

    async def _default(self) -> str:
        if self._fixed_default:
            return self._fixed_default
        if self._has_vllm and await in_daemon_thread(lambda: _is_gpu(self._settings.device)):
            return "vllm"
        return "transformers"

    def _open(self, name: str) -> Backend:
        if name not in self._opened:
            try:
                load = BACKENDS.require(name)
            except InputError as error:
                raise ModelError(str(error)) from None
            is_whole = isinstance(load, type) and Backend in load.__mro__
            self._opened[name] = (
                load(self._settings) if is_whole else PluginBackend(self._settings, name)
            )
        return self._opened[name]


@contextmanager
def _after(fault: str) -> Iterator[None]:
    """If transformers refuses too, the user needs both reasons."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{fault} Nor can transformers. {error}") from error


def _is_gpu(device: str) -> bool:
    import torch

    return device.startswith("cuda") or (device == "auto" and torch.cuda.is_available())


class _WithNotice:
    def __init__(self, model: LoadedModel, notice: str) -> None:
        self.info = replace(model.info, notices=(*model.info.notices, notice), fell_back=True)
        self.score = model.score
        self.generate = model.generate
        self.close = model.close
