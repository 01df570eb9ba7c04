"""Which files make up a checkpoint, and their digest."""

import hashlib
import json
import os
import threading
import time
from pathlib import Path, PurePosixPath
from typing import Any

from cachetools import LRUCache

from vlmgauge.errors import ModelError, StateError

WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"

_TEMPLATES = "additional_chat_templates"
_SETTINGS_SUFFIXES = {".json", ".jinja", ".txt", ".model", ".tiktoken", ".spm", ".bpe", ".codes"}
# Longer than the coarsest clock of a file system in common use.
_CLOCK_TICK_NS = 3_000_000_000


def is_settings_file(name: str) -> bool:
    """Whether loading may read this file for the model's, processor's or tokenizer's settings."""
    path = PurePosixPath(name)
    return (
        path.suffix in _SETTINGS_SUFFIXES
        and str(path.parent) in (".", _TEMPLATES)
        and not path.name.startswith(".")
    )


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"{path} cannot be read: {error}") from None
    if not isinstance(content, dict):
        raise ModelError(f"{path} does not hold a JSON object.")
    return content


def shard_names(index: Path) -> list[str]:
    weight_map = read_json(index).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise ModelError(f"{index} has no weight_map.")
    names = sorted(set(map(str, weight_map.values())))
    for name in names:
        if Path(name).name != name or not name.endswith(".safetensors"):
            raise ModelError(f"{index} names {name!r}, which is not a safetensors file beside it.")
    return names


def checkpoint_files(name: str, folder: Path) -> list[str]:
    """Every file that loading may read. Refuses a checkpoint that would read any other."""
    paths = [*folder.iterdir(), *folder.glob(f"{_TEMPLATES}/*")]
    present = {path.relative_to(folder).as_posix() for path in paths if path.is_file()}
    if "adapter_config.json" in present:
        raise ModelError(f"{name} holds a PEFT adapter. Merge it into its base model first.")
    if "config.json" not in present:
        raise ModelError(f"{name} is not a transformers checkpoint: it has no config.json.")
    if (custom := read_json(folder / "config.json").get("transformers_weights")) is not None:
        raise ModelError(
            f"The config.json of {name} points to weights in {custom!r}. Only {WEIGHTS}, or the "
            f"shards in {WEIGHTS_INDEX}, are loaded."
        )
    if WEIGHTS in present:
        weights = [WEIGHTS]
    elif WEIGHTS_INDEX in present:
        weights = shard_names(folder / WEIGHTS_INDEX)
    else:
        raise ModelError(
            f"{name} has no {WEIGHTS} or {WEIGHTS_INDEX}. Pickled weights (.bin, .pt) can run "
            "code and are never loaded: save the checkpoint as safetensors."
        )
    if missing := [shard for shard in weights if shard not in present]:
        raise ModelError(f"{name} is incomplete: it lacks {', '.join(missing)}.")
    return sorted([*filter(is_settings_file, present), *weights])


class Digester:
    """Digests checkpoints, and reads again only the files that may have changed."""

    def __init__(self) -> None:
        self._hashes: LRUCache[tuple[int, ...], str] = LRUCache(4096)
        self._lock = threading.Lock()

    def digest(self, name: str, folder: Path) -> str:
        """The SHA-256 of what `sha256sum` prints for the checkpoint's files."""
        try:
            files = checkpoint_files(name, folder)
            listing = "".join(f"{self._hash(folder / file)}  {file}\n" for file in files)
        except OSError as error:
            raise ModelError(f"{name} cannot be read: {error}") from None
        return hashlib.sha256(os.fsencode(listing)).hexdigest()

    def _hash(self, path: Path) -> str:
        started = time.time_ns()
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            with self._lock:
                if known := self._hashes.get(_signature(status)):
                    return known
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if _signature(path.stat()) != _signature(status):
            raise StateError(f"{path} is being written. Try again when it is complete.")
        # A second write within the clock tick of the first would leave the same signature.
        if started - status.st_ctime_ns > _CLOCK_TICK_NS:
            with self._lock:
                self._hashes[_signature(status)] = digest
        return digest


def _signature(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
