"""Reads a shard's split and set from its path, as Hugging Face repositories name their files."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import quote

_SHARD = re.compile(r"(.+?)-[0-9]{5}-of-([0-9]{5}).*")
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


def check_complete(shards: Iterable[PurePath], name: str) -> None:
    """An interrupted download would otherwise pass for the whole dataset."""
    sets = Counter(
        ((shard.parent / found[1]).as_posix(), int(found[2]))
        for shard in shards
        if (found := _SHARD.fullmatch(shard.name))
    )
    for (stem, total), present in sets.items():
        if present < total:
            raise DatasetError(
                f"{name} has only {present} of the {total} shards of {quote(stem)}. "
                "Fetch the rest, or name one shard's file to read it alone."
            )
