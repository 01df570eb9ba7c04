"""Uploaded checkpoints: files by their hash, so that checkpoints share what they can."""

import hashlib
import math
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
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


class Amount(NamedTuple):
    checkpoints: int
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

    def digests(self) -> list[str]:
        return [path.name for path in self._offered.glob("*")]

    def prune(
        self,
        unused_since: float,
        in_use: Collection[str],
        *,
        stalled_since: float = -math.inf,
        dry_run: bool = False,
    ) -> tuple[Amount, Amount]:
        """Gives what there was, and what was removed.

        A checkpoint goes if no one has sent any of it since `unused_since` and it is not in use,
        or if it is not whole and no one has sent any of it since `stalled_since`.
        """
        with self._locked("store"):
            # The partial files first, so that one which is just being completed is seen.
            files = _statuses(self._partial) | _statuses(self._files)
            written_at = {path.stem: status.st_mtime for path, status in files.items()}
            offered = {path.name: it.st_mtime for path, it in _statuses(self._offered).items()}
            parts = {digest: {digest, *self._hashes(digest).values()} for digest in offered}

            def is_kept(digest: str) -> bool:
                sent_at = max(offered[digest], *(written_at.get(one, 0) for one in parts[digest]))
                is_whole = all(self._files / one in files for one in parts[digest])
                if not is_whole and sent_at <= stalled_since:
                    return False
                return digest in in_use or sent_at > unused_since

            kept = set(filter(is_kept, offered))
            kept |= {base for digest in kept for base in self._base_of(digest) if base in offered}
            needed = {one for digest in kept for one in parts[digest]}
            old = [self._offered / digest for digest in offered.keys() - kept]
            unneeded = [
                path
                for path in files
                if path.stem not in needed or (path.suffix and self._files / path.stem in files)
            ]
            for path in () if dry_run else (*old, *unneeded):
                path.unlink(missing_ok=True)
        return (
            Amount(len(offered), sum(status.st_size for status in files.values())),
            Amount(len(old), sum(files[path].st_size for path in unneeded)),
        )

    def _hashes(self, digest: str) -> dict[str, str]:
        manifest = self._files / digest
        # A backup that was taken as the checkpoint was offered may lack it.
        return read_manifest(manifest.read_bytes()) if manifest.exists() else {}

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
                "Make room with `vlmgauge prune --unused-days DAYS`."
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


def _statuses(folder: Path) -> dict[Path, os.stat_result]:
    found = {}
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            found[path] = path.stat()
    return found
