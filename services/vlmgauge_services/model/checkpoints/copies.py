"""This machine's copies of the checkpoints that come from `s3://` buckets and from uploads.

They lie in `checkpoints/` in the home. Past `VLMGAUGE_CHECKPOINT_STORAGE_BYTES`, those unused for
longest are removed, but none that was fetched or loaded in the last hour.
"""

import asyncio
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import grpc

from vlmgauge.core.errors import AccessError, ModelError, NotFoundError, StateError, StorageError
from vlmgauge.core.settings import Settings
from vlmgauge.v1 import evaluator_pb2_grpc
from vlmgauge.v1.checkpoint_pb2 import DownloadCheckpointFileRequest
from vlmgauge.wire.channels import open_peer_channel
from vlmgauge.wire.checkpoint_files import (
    Role,
    matters,
    read_json,
    read_manifest,
    upload_digest,
    uploaded_file,
)
from vlmgauge.wire.status import translate_rpc_error
from vlmgauge.wire.weight_files import holds_weights
from vlmgauge_services.hosting.checkpoint_copies import (
    copies_folder,
    copy_lock,
    remove_copy,
    trimming_lock,
)
from vlmgauge_services.model.checkpoints.digests import files_to_download, one_line
from vlmgauge_services.model.checkpoints.policy import check_bucket
from vlmgauge_services.model.progress import Report, Transfer


def local_copy(settings: Settings, key: str, fill: Callable[[Path], None]) -> Path:
    """The folder for `key`. If there is none, `fill` writes it. It appears whole or not at all."""
    root = copies_folder(settings.home)
    folder = root / key
    try:
        root.mkdir(parents=True, exist_ok=True)
        with copy_lock(folder):
            if folder.is_dir() and all(path.exists() for path in folder.rglob("*")):
                folder.touch()
                return folder
            for leftover in root.glob(f"{key}*/"):
                shutil.rmtree(leftover)
            with tempfile.TemporaryDirectory(prefix=f"{key}.", dir=root) as scratch:
                partial = Path(scratch, "partial")
                partial.mkdir()
                fill(partial)
                partial.rename(folder).touch()
        _trim(root, settings.checkpoint_storage_bytes)
    except OSError as error:
        raise StorageError(f"Cannot keep a copy of the checkpoint in {root}: {error}") from None
    return folder


def mark_used(settings: Settings, folder: Path) -> None:
    """Spares the folder from trimming for a while, if it is a copy."""
    if folder.parent == copies_folder(settings.home):
        with suppress(OSError):
            os.utime(folder)


def _trim(root: Path, limit: int) -> None:
    """Remove the copies unused for longest, which can all be fetched again."""
    with trimming_lock(root):
        copies = [path for path in root.glob("*/") if "." not in path.name]
        sizes = {copy: sum(path.lstat().st_size for path in copy.rglob("*")) for copy in copies}
        for copy in sorted(copies, key=lambda path: path.stat().st_mtime):
            if sum(sizes.values()) <= limit:
                return
            if remove_copy(copy, time.time()):
                del sizes[copy]


BUCKET_SCHEME = "s3://"

# No `..`, which a proxy may resolve, and none of what fsspec reads as a pattern or a version.
_ADDRESS = re.compile(rf"{BUCKET_SCHEME}\w[\w.-]*(/(?!\.\.?(/|$))[^/*?\[\]\\\x00-\x1f]+)*")
_CHUNK_BYTES = 16 << 20


def bucket_copy(settings: Settings, name: str, role: Role, report: Report) -> Path:
    """A local copy of the objects as they are now."""
    url = name.rstrip("/")
    if not _ADDRESS.fullmatch(url):
        raise ModelError(f"{name} is not a plain address such as s3://bucket/folder.")
    check_bucket(settings, url)
    remote = _Remote(settings, url)
    objects = remote.objects()
    if not objects:
        raise ModelError(f"There is nothing under {url}/.")
    sizes = {file: size for file, (size, _) in objects.items()}

    def check_size(total: int) -> None:
        if total > settings.max_checkpoint_bytes:
            raise ModelError(
                f"{url} is larger than {settings.max_checkpoint_bytes:,} bytes "
                "(VLMGAUGE_MAX_CHECKPOINT_BYTES)."
            )

    def fill(folder: Path) -> None:
        def read(file: str) -> dict[str, Any]:
            check_size(sizes[file])
            remote.download(file, folder, Transfer(lambda _: None, 0))
            return read_json(folder / file)

        files = files_to_download(settings, url, sizes, role, read, remote.open)
        check_size(total := sum(sizes[file] for file in files))
        transfer = Transfer(report, total)
        for file in files:
            remote.download(file, folder, transfer)
        if remote.objects() != objects:
            raise StateError(f"{url} is being written. Try again when it is complete.")

    state = [settings.s3_endpoint, url, sorted(objects.items()), role, settings.allow_remote_code]
    return local_copy(settings, hashlib.sha256(json.dumps(state).encode()).hexdigest(), fill)


class _Remote:
    def __init__(self, settings: Settings, url: str) -> None:
        import fsspec  # type: ignore[import-untyped]

        # Without keys, AWS's client would ask the network for the machine's own role.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        self._url = url
        self._files = fsspec.filesystem(
            "s3",
            endpoint_url=settings.s3_endpoint,
            key=settings.s3_key_id,
            secret=settings.s3_secret.get_secret_value() if settings.s3_secret else None,
            use_listings_cache=False,
        )

    def objects(self) -> dict[str, tuple[int, str]]:
        """The size and ETag of each object that could be part of a checkpoint."""
        prefix = f"{self._url.removeprefix(BUCKET_SCHEME)}/"
        with self._translating_errors():
            found = self._files.find(prefix, detail=True)
        return {
            file: (info["size"], info.get("ETag", ""))
            for key, info in found.items()
            if key.startswith(prefix) and matters(file := key.removeprefix(prefix))
        }

    def download(self, file: str, folder: Path, transfer: Transfer) -> None:
        path = folder / file
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as copy:
            for chunk in self._chunks(file):
                copy.write(chunk)
                transfer.advance(len(chunk))

    def open(self, file: str) -> IO[bytes]:
        with self._translating_errors():
            source: IO[bytes] = self._files.open(f"{self._url}/{file}", cache_type="none")
        return source

    def _chunks(self, file: str) -> Iterator[bytes]:
        with self.open(file) as source, self._translating_errors():
            while chunk := source.read(_CHUNK_BYTES):
                yield chunk

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        # s3fs raises some faults as OSError, and lets others of botocore's through.
        except Exception as error:
            raise ModelError(
                f"{self._url} could not be read: {one_line(error)}. The model service's keys are "
                "VLMGAUGE_S3_KEY_ID and VLMGAUGE_S3_SECRET."
            ) from error


def upload_copy(settings: Settings, name: str, role: Role, report: Report) -> Path:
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
        if role == "processor":
            hashes = {file: sha256 for file, sha256 in hashes.items() if not holds_weights(file)}
        for number, (file, sha256) in enumerate(hashes.items(), 1):
            report(f"downloading file {number} of {len(hashes)}, {file}")
            get(sha256, folder / file)

    try:
        return local_copy(settings, f"processor-{digest}" if role == "processor" else digest, fill)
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
