"""This machine's copies of the checkpoints that come from buckets and uploads."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from vlmgauge.core.errors import StorageError
from vlmgauge.core.settings import Settings

# Whoever has just been given a copy may still be loading it.
_SPARED_SECONDS = 3600


def local_copy(settings: Settings, key: str, fill: Callable[[Path], None]) -> Path:
    """The folder for `key`. If there is none, `fill` writes it. It appears whole or not at all."""
    root = _root(settings)
    folder = root / key
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{key}.lock"):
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
    if folder.parent == _root(settings):
        with suppress(OSError):
            os.utime(folder)


def _root(settings: Settings) -> Path:
    return settings.home / "checkpoints"


def _trim(root: Path, limit: int) -> None:
    """Remove the copies unused for longest, which can all be fetched again."""
    with FileLock(root / "trim.lock"):
        copies = [path for path in root.glob("*/") if "." not in path.name]
        sizes = {copy: sum(path.lstat().st_size for path in copy.rglob("*")) for copy in copies}
        for copy in sorted(copies, key=lambda path: path.stat().st_mtime):
            if sum(sizes.values()) <= limit:
                return
            with FileLock(root / f"{copy.name}.lock"):
                if time.time() - copy.stat().st_mtime > _SPARED_SECONDS:
                    # Renamed first, so that a crash cannot leave half a copy under its key.
                    shutil.rmtree(copy.rename(copy.with_suffix(".old")))
                    del sizes[copy]
