"""The folder of a model service's copies of checkpoints, which it trims and an evaluator prunes.

A copy is a folder named by its key. A folder whose name goes on after a dot is a copy that is being
written or removed, or was when its process died.
"""

import shutil
import time
from pathlib import Path

from filelock import FileLock, Timeout

# Whoever has just been given a copy may still be loading it.
_SPARED_SECONDS = 3600


def copies_folder(home: Path) -> Path:
    return home / "checkpoints"


def trimming_lock(root: Path) -> FileLock:
    """Whoever measures and removes copies holds it."""
    return FileLock(root / "trim.lock")


def copy_lock(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"))


def remove_copy(folder: Path, unused_since: float, *, dry_run: bool = False) -> bool:
    """Removes it, unless it is being written or has been used since then."""
    try:
        with copy_lock(folder).acquire(blocking=False):
            if folder.stat().st_mtime > min(unused_since, time.time() - _SPARED_SECONDS):
                return False
            if not dry_run:
                # Renamed first, so that a crash cannot leave half a copy under its key.
                shutil.rmtree(folder if folder.suffix else folder.rename(f"{folder}.old"))
            return True
    except (Timeout, FileNotFoundError):
        return False
