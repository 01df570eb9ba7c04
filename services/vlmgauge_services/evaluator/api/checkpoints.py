"""The evaluator's RPCs for uploaded checkpoints."""

import asyncio
import re
import socket
import time
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

from vlmgauge.core.errors import AccessError, InputError
from vlmgauge.core.settings import is_loopback
from vlmgauge.v1 import checkpoint_pb2 as api
from vlmgauge.wire.checkpoint_files import SHA256, upload_name
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.store.checkpoints import File, UploadedCheckpoints
from vlmgauge_services.evaluator.store.clock import SECONDS_PER_DAY

_PIECE_BYTES = 2_000_000


class CheckpointRpcs:
    _context: Context

    @property
    def _uploaded(self) -> UploadedCheckpoints:
        return UploadedCheckpoints(self._context.settings)

    async def GetUploadAdvice(
        self, request: api.GetUploadAdviceRequest, context: Any
    ) -> api.GetUploadAdviceResponse:
        settings = self._context.settings
        reads_callers_folders = (
            not settings.shared
            and request.hostname == socket.gethostname()
            and _is_this_machine(settings.model_address)
        )
        return api.GetUploadAdviceResponse(
            upload=settings.allow_checkpoint_uploads and not reads_callers_folders
        )

    async def CreateCheckpoint(
        self, request: api.CreateCheckpointRequest, context: Any
    ) -> api.CreateCheckpointResponse:
        self._check_uploads_allowed()
        files = [File(file.path, file.sha256, file.size) for file in request.files]
        digest, missing = await asyncio.to_thread(self._uploaded.offer, files)
        return api.CreateCheckpointResponse(
            name=upload_name(request.label, digest),
            missing=[api.CheckpointFile(**file._asdict()) for file in missing],
        )

    async def UploadCheckpointFile(
        self, request: api.UploadCheckpointFileRequest, context: Any
    ) -> api.UploadCheckpointFileResponse:
        self._check_uploads_allowed()
        received = await asyncio.to_thread(
            self._uploaded.append, request.sha256, request.size, request.offset, request.data
        )
        return api.UploadCheckpointFileResponse(
            received=request.size if received is None else received, complete=received is None
        )

    async def DownloadCheckpointFile(
        self, request: api.DownloadCheckpointFileRequest, context: Any
    ) -> AsyncIterator[api.DownloadCheckpointFileResponse]:
        with await asyncio.to_thread(self._uploaded.open, request.sha256) as file:
            while data := await asyncio.to_thread(file.read, _PIECE_BYTES):
                yield api.DownloadCheckpointFileResponse(data=data)

    async def PruneCheckpoints(
        self, request: api.PruneCheckpointsRequest, context: Any
    ) -> api.PruneCheckpointsResponse:
        if not request.unused_days >= 0:
            raise InputError("unused_days must be 0 or more.")
        since = time.time() - request.unused_days * SECONDS_PER_DAY
        in_use = await asyncio.to_thread(self._digests_in_use, since)
        _, removed = await asyncio.to_thread(self._uploaded.prune, since, in_use)
        return api.PruneCheckpointsResponse(removed=removed.checkpoints)

    def _digests_in_use(self, since: float) -> set[str]:
        """Whatever a spec names counts: a model, adapter, processor, baseline or judge."""
        digests: set[str] = set()
        for stored in self._context.store.monitors.page():
            digests.update(SHA256.findall(stored.monitor.spec.model_dump_json()))
        for run in self._context.store.runs.every():
            last_use = run.finished_at or run.created_at
            if run.spec and (not run.ended or last_use.timestamp() > since):
                digests.update(SHA256.findall(run.spec.model_dump_json()))
        return digests

    def _check_uploads_allowed(self) -> None:
        if not self._context.settings.allow_checkpoint_uploads:
            raise AccessError("This server takes no uploads (VLMGAUGE_ALLOW_CHECKPOINT_UPLOADS).")


def _is_this_machine(address: str | None) -> bool:
    if not address or address.startswith("unix:"):
        return True
    hosts = re.sub(r"^(\w+:/+|ipv[46]:)", "", address).split(",")
    return all(is_loopback(urlsplit(f"//{host}").hostname) for host in hosts)
