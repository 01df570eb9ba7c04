"""Finds the folder that holds a checkpoint, and downloads it if it comes from the hub."""

import logging
import os
import re
from pathlib import Path
from typing import NamedTuple

from vlmgauge.errors import ModelError
from vlmgauge_services.model.checkpoint_files import (
    WEIGHTS,
    WEIGHTS_INDEX,
    is_settings_file,
    shard_names,
)

_log = logging.getLogger(__name__)
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_HUB_TIMEOUT_SECONDS = 10


class Source(NamedTuple):
    folder: Path
    commit: str
    """Empty for a user's folder, whose files may change at any time."""


def locate(name: str, revision: str) -> Source:
    # Unlike Path's methods, these do not raise on a name that is too long or holds a null.
    path = os.path.expanduser(name)  # noqa: PTH111
    if os.path.isdir(path):  # noqa: PTH112
        if revision:
            raise ModelError(f"{name} is a folder, so it has no revision {revision!r}.")
        return Source(Path(path).resolve(), "")
    if os.path.exists(path):  # noqa: PTH110
        raise ModelError(f"{name} is a file. Name the checkpoint's folder.")
    if not _HUB_NAME.fullmatch(name):
        raise ModelError(f"There is no folder {name} on the model service's machine.")
    folder = _hub_snapshot(name, revision or "main")
    return Source(folder, folder.name)


def cached_commit(name: str, commit: str) -> Source | None:
    """The snapshot of a commit in the hub's cache, complete or not, with no call to the hub."""
    if _COMMIT.fullmatch(commit) and _HUB_NAME.fullmatch(name) and (found := _cached(name, commit)):
        return Source(found, commit)
    return None


def _cached(name: str, revision: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except (OSError, ValueError):
        return None
    return Path(config).parent if isinstance(config, str) else None


def _hub_snapshot(name: str, revision: str) -> Path:
    from huggingface_hub import constants, errors, model_info

    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        info = model_info(name, revision=revision, timeout=_HUB_TIMEOUT_SECONDS)
    # The hub's client lets its HTTP library's exceptions through, and has changed that library.
    except Exception as error:
        if isinstance(error, errors.RevisionNotFoundError):
            reason = f"it has no revision {revision!r}"
        elif isinstance(error, errors.RepositoryNotFoundError):
            reason = "it has no such model, or the model is private and needs HF_TOKEN"
        else:
            reason = _one_line(error)
        if folder := _cached(name, revision):
            _log.warning("Using the cached %s, as the hub did not supply it: %s", name, reason)
            return folder
        raise ModelError(
            f"{name} is not a folder on the model service's machine, and the hub did not supply "
            f"it: {reason}"
        ) from error

    files = {sibling.rfilename for sibling in info.siblings or ()}
    if "config.json" not in files:
        raise ModelError(f"{name} is not a transformers checkpoint: it has no config.json.")
    try:
        return _download(name, revision, files)
    except ModelError:
        raise
    except errors.GatedRepoError:
        raise ModelError(f"{name} is gated. Accept its terms, and set HF_TOKEN.") from None
    except Exception as error:
        raise ModelError(f"{name} could not be downloaded: {_one_line(error)}") from error


def _download(name: str, revision: str, files: set[str]) -> Path:
    # `snapshot_download` works in threads that would keep the process alive until it had finished.
    from huggingface_hub import hf_hub_download

    # Asking by the revision's name also records its commit, for use offline.
    folder = Path(hf_hub_download(name, "config.json", revision=revision)).parent
    for file in sorted(filter(is_settings_file, files)):
        hf_hub_download(name, file, revision=folder.name)
    # The weights come last, so a cached snapshot that has them all is complete.
    if WEIGHTS in files:
        hf_hub_download(name, WEIGHTS, revision=folder.name)
    elif WEIGHTS_INDEX in files:
        for shard in shard_names(folder / WEIGHTS_INDEX):
            hf_hub_download(name, shard, revision=folder.name)
    return folder


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
