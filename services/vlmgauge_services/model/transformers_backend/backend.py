"""Resolves and loads checkpoints. torch is imported at first use, off the event loop."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from vlmgauge.errors import ModelError, StateError
from vlmgauge.settings import Settings
from vlmgauge_services.model.backend import Checkpoint, LoadedModel
from vlmgauge_services.model.checkpoint_files import Digester
from vlmgauge_services.model.sources import Source, cached_commit, locate
from vlmgauge_services.model.threads import in_daemon_thread

if TYPE_CHECKING:
    from vlmgauge_services.model.transformers_backend.device import Device
    from vlmgauge_services.model.transformers_backend.model import TransformersModel

_DTYPES = ("float32", "bfloat16", "float16")
_LOAD_GRACE_SECONDS = 3


class TransformersBackend:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._digester = Digester()
        self._device: Device | None = None
        self._opening = threading.Lock()
        # transformers patches torch for the whole process while it loads.
        self._loading = threading.Lock()

    async def resolve(self, checkpoint: Checkpoint) -> Checkpoint:
        return await in_daemon_thread(lambda: self._resolve(checkpoint))

    async def load(self, checkpoint: Checkpoint) -> LoadedModel:
        return await in_daemon_thread(lambda: self._load(checkpoint))

    async def close(self) -> None:
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        if self._device:
            self._device.close()
        # Python aborts if it exits while a daemon thread is inside torch, so a load that is
        # nearly over gets a moment to end.
        if self._loading.acquire(timeout=_LOAD_GRACE_SECONDS):
            self._loading.release()

    def _resolve(self, checkpoint: Checkpoint) -> Checkpoint:
        if checkpoint.dtype and checkpoint.dtype not in _DTYPES:
            raise ModelError(f"The dtype {checkpoint.dtype!r} is not one of {', '.join(_DTYPES)}.")
        source, digest = self._find(checkpoint)
        dtype = checkpoint.dtype or self._open_device().default_dtype
        return replace(checkpoint, revision=source.commit, digest=digest, dtype=dtype)

    def _find(self, checkpoint: Checkpoint) -> tuple[Source, str]:
        if checkpoint.digest and (source := cached_commit(checkpoint.name, checkpoint.revision)):
            # A snapshot that is incomplete is completed below.
            with suppress(ModelError, StateError):
                return source, self._digest(checkpoint, source)
        source = locate(checkpoint.name, checkpoint.revision)
        return source, self._digest(checkpoint, source)

    def _digest(self, checkpoint: Checkpoint, source: Source) -> str:
        digest = self._digester.digest(checkpoint.name, source.folder)
        if checkpoint.digest and digest != checkpoint.digest:
            raise StateError(
                f"The files of {checkpoint.name} have changed: their digest is {digest[:12]}, not "
                f"{checkpoint.digest[:12]}. Start a new run to score them as they are now."
            )
        return digest

    def _load(self, checkpoint: Checkpoint) -> "TransformersModel":
        source, _ = self._find(checkpoint)
        device = self._open_device()
        with self._loading:
            from vlmgauge_services.model.transformers_backend.loading import load_model

            try:
                return load_model(checkpoint, source, device)
            finally:
                # A write during the load would leave new weights under the old digest, and is
                # the true cause if the load failed.
                self._digest(checkpoint, source)

    def _open_device(self) -> "Device":
        with self._opening:
            if self._device is None:
                from vlmgauge_services.model.transformers_backend.device import Device

                self._device = Device(self._settings)
            return self._device
