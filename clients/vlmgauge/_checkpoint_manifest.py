"""The list of a checkpoint's files and their hashes, whose own hash is the checkpoint's digest."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from vlmgauge._checkpoint_layout import may_be_read
from vlmgauge.errors import ModelError

UPLOAD_SCHEME = "upload://"
UPLOADED_BASE = "upload/base.json"
"""In an uploaded adapter whose base was a folder too: the `name` of that upload."""
SHA256 = re.compile(r"[0-9a-f]{64}")
_UPLOAD_NAME = re.compile(rf"{UPLOAD_SCHEME}(?:[\w.-]+@)?({SHA256.pattern})")
_LONGEST_FILE_NAME_BYTES = 255


def manifest_of(hashes: Mapping[str, str]) -> bytes:
    """What `sha256sum` prints for the files, in order of their names."""
    return os.fsencode("".join(f"{hashes[file]}  {file}\n" for file in sorted(hashes)))


def digest_of(hashes: Mapping[str, str]) -> str:
    return hashlib.sha256(manifest_of(hashes)).hexdigest()


def read_manifest(manifest: bytes) -> dict[str, str]:
    lines = (line.partition("  ") for line in os.fsdecode(manifest).splitlines())
    hashes = {file: sha256 for sha256, _, file in lines}
    check_hashes(hashes)
    return hashes


def check_hashes(hashes: Mapping[str, str]) -> None:
    """Refuses a list that could lead outside the checkpoint's folder."""
    for file, sha256 in hashes.items():
        fits = may_be_read(file) and len(file.encode()) <= _LONGEST_FILE_NAME_BYTES
        if not fits or file.rpartition("/")[0] in hashes:
            raise ModelError(f"{file[:300]!r} cannot be the name of a file in a checkpoint.")
        if not SHA256.fullmatch(sha256):
            raise ModelError(f"The hash of {file} is not a SHA-256 in lower-case hexadecimal.")


def upload_name(label: str, digest: str) -> str:
    """The label is only for people to read."""
    plain = re.sub(r"[^\w.-]+", "-", label)[:64]
    return f"{UPLOAD_SCHEME}{plain}@{digest}" if plain else f"{UPLOAD_SCHEME}{digest}"


def upload_digest(name: str) -> str:
    if not (match := _UPLOAD_NAME.fullmatch(name)):
        raise ModelError(f"{name} is not an upload's name, which is {UPLOAD_SCHEME}LABEL@DIGEST.")
    return match[1]


def uploaded_file(home: Path, sha256: str) -> Path:
    """Where an evaluator keeps a file or a manifest. A model service beside it reads it there."""
    return home / "uploads" / "files" / sha256
