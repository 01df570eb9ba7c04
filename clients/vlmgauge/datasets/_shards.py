"""Reads a shard's split from its path, as Hugging Face repositories name their files."""

import re
from pathlib import PurePath

_SHARD = re.compile(r"(.+?)-[0-9]{5}-of-[0-9]{5}.*")
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|validation|valid|val|dev|testmini|test)(?![a-z])")


def is_shard(path: PurePath) -> bool:
    return bool(_SHARD.fullmatch(path.name))


def split_of(path: PurePath) -> str:
    """`test` for `data/test-00000-of-00002.parquet` or `en/test/0.parquet`; else empty."""
    shard = _SHARD.fullmatch(path.name)
    if shard and shard[1] != "data":
        return shard[1]
    words = _SPLIT_WORD.findall(path.as_posix())
    return words[-1] if words else ""
