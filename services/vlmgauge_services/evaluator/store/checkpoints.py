"""Uploaded checkpoints: files by their hash, so that checkpoints share what they can."""

import hashlib
import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from filelock import FileLock

from vlmgauge.core.errors import InputError, ModelError, NotFoundError, StateError, StorageError
from vlmgauge.core.settings import Settings
from vlmgauge.wire.checkpoint_files import (
    SHA256,
    UPLOADED_BASE,
    check_hashes,
    digest_of,
    manifest_of,
    read_manifest,
    uploaded_file,
)

_MOST_FILES = 2000
_LONGEST_NOTE_BYTES = 4096


class File(NamedTuple):
    path: str
    sha256: str
    size: int


class UploadedCheckpoints:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._files = uploaded_file(settings.home, "any").parent
        self._root = self._files.parent
        # An empty file for each checkpoint, touched whenever it is offered.
        self._offered = self._root / "offered"
        # SHA256.SIZE for each file that is expected, holding what has come so far.
        self._partial = self._root / "partial"

    def offer(self, files: Sequence[File]) -> tuple[str, list[File]]:
        """Makes room for a checkpoint. Gives its digest, and the files that are still to come."""
        hashes = {file.path: file.sha256 for file in files}
        if not 0 < len(hashes) == len(files) <= _MOST_FILES:
            raise ModelError(f"A checkpoint has 1 to {_MOST_FILES:,} files, each listed once.")
        check_hashes(hashes)
        digest = digest_of(hashes)
        with self._locked("store"):
            stored = {path.name: path.stat().st_size for path in self._files.iterdir()}
            missing = {file.sha256: file for file in files if file.sha256 not in stored}
            expected = {f"{file.sha256}.{file.size}" for file in missing.values()}
            self._check_room(sum(stored.get(file.sha256, file.size) for file in files), expected)
            for name in expected:
                (self._partial / name).touch()
            if digest not in stored:
                (draft := self._root / "manifest").write_bytes(manifest_of(hashes))
                draft.replace(self._files / digest)
            (self._offered / digest).touch()
        return digest, list(missing.values())

    def append(self, sha256: str, size: int, offset: int, data: bytes) -> int | None:
        """Gives the bytes received so far, or None once the file is stored."""
        whole, partial = self._path(sha256), self._partial / f"{sha256}.{size}"
        if offset + len(data) > size:
            raise InputError(f"The piece ends beyond the file's size of {size:,} bytes.")
        with self._locked(sha256[:2]):
            if whole.exists():
                return None
            if not partial.exists():
                raise StateError("That file is not expected. Offer its checkpoint first.")
            with partial.open("r+b") as file:
                if file.seek(0, os.SEEK_END) == offset:
                    file.write(data)
                if file.tell() < size:
                    return file.tell()
                file.seek(0)
                if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                    file.truncate(0)
                    raise StateError(
                        f"The file that arrived does not have the hash {sha256[:12]}. If it was "
                        "being written, try again when it is complete."
                    )
                os.fsync(file.fileno())
            partial.replace(whole)
        return None

    def open(self, sha256: str) -> BinaryIO:
        try:
            return self._path(sha256).open("rb")
        except FileNotFoundError:
            raise NotFoundError(f"The evaluator has no file {sha256[:12]}.") from None

    def prune(self, unused_seconds: float, in_use: Collection[str]) -> int:
        cutoff = time.time() - unused_seconds
        with self._locked("store"):
            offered = list(self._offered.iterdir())
            kept = {it.name for it in offered if it.name in in_use or it.stat().st_mtime > cutoff}
            kept |= {base for digest in kept for base in self._base_of(digest)}
            old = [path for path in offered if path.name not in kept]
            needed = {path.name for path in offered if path.name in kept}
            for digest in list(needed):
                needed.update(self._hashes(digest).values())
            for path in old:
                path.unlink()
            for path in [*self._partial.iterdir(), *self._files.iterdir()]:
                if path.stem not in needed:
                    path.unlink(missing_ok=True)
            for path in self._partial.iterdir():
                if (self._files / path.stem).exists():
                    path.unlink(missing_ok=True)
        return len(old)

    def _hashes(self, digest: str) -> dict[str, str]:
        return read_manifest((self._files / digest).read_bytes())

    def _base_of(self, digest: str) -> list[str]:
        """The digest of the base that was sent with an adapter, which no run names."""
        note = self._hashes(digest).get(UPLOADED_BASE)
        if note is None or not (self._files / note).exists():
            return []
        with self.open(note) as file:
            return SHA256.findall(file.read(_LONGEST_NOTE_BYTES).decode(errors="replace"))

    def _check_room(self, size: int, expected: set[str]) -> None:
        if size > (limit := self._settings.max_checkpoint_bytes):
            raise ModelError(
                f"The checkpoint is larger than {limit:,} bytes (VLMGAUGE_MAX_CHECKPOINT_BYTES)."
            )
        promised = expected.union(path.name for path in self._partial.iterdir())
        total = sum(int(name.partition(".")[2]) for name in promised)
        total += sum(path.stat().st_size for path in self._files.iterdir())
        if total > (limit := self._settings.checkpoint_storage_bytes):
            raise StorageError(
                f"Uploads would take over {limit:,} bytes (VLMGAUGE_CHECKPOINT_STORAGE_BYTES). "
                "Make room with `vlmgauge checkpoint prune`."
            )

    def _path(self, sha256: str) -> Path:
        if not SHA256.fullmatch(sha256):
            raise InputError("A file is named by its SHA-256, in lower-case hexadecimal.")
        return self._files / sha256

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        """Evaluators may share the folder."""
        try:
            for folder in (self._files, self._offered, self._partial):
                folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self._root / "locks" / name):
                yield
        except OSError as error:
            raise StorageError(f"Cannot keep the upload: {error.strerror or error}.") from None
