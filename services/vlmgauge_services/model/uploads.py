"""Uploaded checkpoints, which the evaluator keeps: in this home, or on another machine."""

import asyncio
import hashlib
from pathlib import Path

import grpc

from vlmgauge.core.errors import AccessError, ModelError, NotFoundError, StorageError
from vlmgauge.core.settings import Settings
from vlmgauge.v1 import evaluator_pb2_grpc
from vlmgauge.v1.checkpoint_pb2 import DownloadCheckpointFileRequest
from vlmgauge.wire.channels import open_peer_channel
from vlmgauge.wire.checkpoint_files import read_manifest, upload_digest, uploaded_file
from vlmgauge.wire.status import translate_rpc_error
from vlmgauge_services.model.copies import local_copy
from vlmgauge_services.model.progress import Report


def upload_copy(settings: Settings, name: str, report: Report) -> Path:
    if not settings.allow_checkpoint_uploads:
        raise AccessError("This server takes no uploads (VLMGAUGE_ALLOW_CHECKPOINT_UPLOADS).")
    digest = upload_digest(name)

    def get(sha256: str, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        if (here := uploaded_file(settings.home, sha256)).exists():
            path.symlink_to(here.absolute())
        elif settings.evaluator_address:
            asyncio.run(_download(settings, settings.evaluator_address, sha256, path))
        else:
            raise NotFoundError(
                "If the evaluator has another home, set VLMGAUGE_EVALUATOR_ADDRESS for the model "
                "service."
            )

    def fill(folder: Path) -> None:
        get(digest, manifest := folder / ".manifest")
        hashes = read_manifest(manifest.read_bytes())
        for number, (file, sha256) in enumerate(hashes.items(), 1):
            report(f"downloading file {number} of {len(hashes)}, {file}")
            get(sha256, folder / file)

    try:
        return local_copy(settings, digest, fill)
    except NotFoundError as error:
        raise ModelError(f"{name} is not fully uploaded, or has been pruned. {error}") from None


async def _download(settings: Settings, address: str, sha256: str, path: Path) -> None:
    received = hashlib.sha256()
    request = DownloadCheckpointFileRequest(sha256=sha256)
    async with open_peer_channel(address, settings) as channel:
        stub = evaluator_pb2_grpc.EvaluatorServiceStub(channel)
        try:
            # This loop runs nothing else, so it may wait for the disk.
            with path.open("wb") as file:
                async for piece in stub.DownloadCheckpointFile(request):
                    received.update(piece.data)
                    file.write(piece.data)
        except grpc.RpcError as error:
            raise translate_rpc_error(error, f"the evaluator at {address}") from None
    if received.hexdigest() != sha256:
        raise StorageError(f"The evaluator's copy of {path.name} is damaged. Prune and resend it.")
