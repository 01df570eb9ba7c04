"""Checkpoints at `s3://` addresses."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vlmgauge.core.errors import ModelError, StateError
from vlmgauge.core.settings import Settings
from vlmgauge.wire.checkpoint_files import may_be_read, read_json
from vlmgauge_services.model.checkpoint_files import files_to_download, one_line
from vlmgauge_services.model.copies import local_copy
from vlmgauge_services.model.progress import Report, Transfer
from vlmgauge_services.model.source_policy import check_bucket

SCHEME = "s3://"

# No `..`, which a proxy may resolve, and none of what fsspec reads as a pattern or a version.
_ADDRESS = re.compile(rf"{SCHEME}\w[\w.-]*(/(?!\.\.?(/|$))[^/*?\[\]\\\x00-\x1f]+)*")
_CHUNK_BYTES = 16 << 20


def bucket_copy(settings: Settings, name: str, report: Report) -> Path:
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

        files = files_to_download(settings, url, sizes, read)
        check_size(total := sum(sizes[file] for file in files))
        transfer = Transfer(report, total)
        for file in files:
            remote.download(file, folder, transfer)
        if remote.objects() != objects:
            raise StateError(f"{url} is being written. Try again when it is complete.")

    state = [settings.s3_endpoint, url, sorted(objects.items()), settings.allow_remote_code]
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
        prefix = f"{self._url.removeprefix(SCHEME)}/"
        with self._translating_errors():
            found = self._files.find(prefix, detail=True)
        return {
            file: (info["size"], info.get("ETag", ""))
            for key, info in found.items()
            if key.startswith(prefix) and may_be_read(file := key.removeprefix(prefix))
        }

    def download(self, file: str, folder: Path, transfer: Transfer) -> None:
        path = folder / file
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as copy:
            for chunk in self._chunks(file):
                copy.write(chunk)
                transfer.advance(len(chunk))

    def _chunks(self, file: str) -> Iterator[bytes]:
        with (
            self._translating_errors(),
            self._files.open(f"{self._url}/{file}", cache_type="none") as source,
        ):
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
