"""Recognises a file by its content, and finds the dataset in a folder or a zip archive."""

import dataclasses
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._archive import open_archive, unpack
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._paths import Folder
from vlmgauge.datasets._shards import check_complete, is_shard, split_of
from vlmgauge.datasets._tables import Reading, Table, read_file
from vlmgauge.datasets._workbook import check_workbook, is_workbook, read_workbook
from vlmgauge.tables.reader import HEADER_SEARCH_ROWS
from vlmgauge.tables.source import NotATableError

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".tsv", ".csv", ".txt", ".xlsx", ".parquet")
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or has a password. Save it as a plain .xlsx",
    b"\x1f\x8b": "compressed with gzip. Unpack it, or use a zip archive",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with git lfs pull",
}


def read_path(path: Path, name: str, root: Path | None, reading: Reading) -> list[Table]:
    if path.is_dir():
        return _read_folder(path, name, root, reading)
    if not path.is_file():
        raise DatasetError(f"{name} is not a regular file. Save the stream to a file first.")
    if _start(path).startswith(b"PK\x05\x06"):
        raise DatasetError(f"{name} is an empty zip archive.")
    if _start(path).startswith(b"PK\x03\x04"):
        with open_archive(path, name) as archive:
            if not is_workbook(archive):
                unpacked = reading.scratch / "unpacked"
                unpack(archive, name, unpacked, reading.limits)
                return _read_folder(unpacked, name, unpacked, reading)
    return [_read_file(path, name, root, reading)]


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def _read_file(path: Path, name: str, root: Path | None, reading: Reading) -> Table:
    folder = Folder(path.parent, root, dataset=path.stem)
    start = _start(path)
    if not start:
        raise NotATableError(f"{name} is empty.")
    for signature, what in _UNSUPPORTED.items():
        if start.startswith(signature):
            raise DatasetError(f"{name} is {what}.")
    if start.startswith(b"PK\x03\x04"):
        with open_archive(path, name) as archive:
            check_workbook(archive, name, reading)
        return read_workbook(path, name, folder, reading)
    return read_file(reading.source(path, name), folder, reading)


def _read_folder(folder: Path, name: str, root: Path | None, reading: Reading) -> list[Table]:
    files = _of_subset(sorted(_table_files(folder, root is not None)), name, reading)
    shards = [file for file in files if file.suffix.lower() == ".parquet"]
    shards = shards or [file for file in files if is_shard(file)]
    if not shards:
        file = _only_dataset(folder, files, name, root, reading)
        reading.note(f"Read {quote(file.as_posix())}.")
        return [_read_file(folder / file, f"{name}/{file.as_posix()}", root, reading)]

    splits = sorted({split_of(shard) for shard in shards})
    if wanted := reading.options.hub_split:
        shards = [shard for shard in shards if split_of(shard) == wanted]
        if not shards:
            raise DatasetError(
                f"{name} has no shards of the split {quote(wanted)}, only of "
                f"{', '.join(map(quote, splits))}."
            )
    elif len(splits) > 1:
        reading.note("The shards of several splits were all read. --hub-split reads only one.")
    check_complete(shards, name)
    tables = []
    for shard in shards:
        table = _read_file(folder / shard, f"{name}/{shard.as_posix()}", root, reading)
        table.split = (split_of(shard) or None) if len(splits) > 1 else None
        tables.append(table)
    return tables


def _table_files(folder: Path, confined: bool) -> Iterator[Path]:
    def is_clutter(name: str) -> bool:
        return name.startswith((".", "~$", "__MACOSX"))

    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not is_clutter(name)]
        for name in names:
            if name.lower().endswith(TABLE_SUFFIXES) and not is_clutter(name):
                path = Path(parent, name)
                if not (confined and path.is_symlink()):
                    yield path.relative_to(folder)


def _of_subset(files: list[Path], name: str, reading: Reading) -> list[Path]:
    if not (subset := reading.options.subset):
        return files
    chosen = [file for file in files if f"/{subset}/" in f"/{file.as_posix()}/"]
    if not chosen:
        raise DatasetError(f"{name} has no {quote(subset)}. It holds {_listing(files)}.")
    return chosen


def _only_dataset(
    folder: Path, files: list[Path], name: str, root: Path | None, reading: Reading
) -> Path:
    datasets: list[Path] = []
    reasons: list[str] = []
    trial = dataclasses.replace(reading, notes={})
    for file in files:
        label = f"{name}/{file.as_posix()}"
        try:
            rows = _read_file(folder / file, label, root, trial).rows
            first = list(islice(rows, HEADER_SEARCH_ROWS))
        except NotATableError as error:
            reasons.append(str(error))
        except DatasetError:
            # A broken file may be the one that was meant, so another must not stand in for it.
            if file.suffix.lower() != ".txt":
                datasets.append(file)
        else:
            if any(row.layout.complete for row in first):
                datasets.append(file)
            else:
                reasons.append(f"{label}: {first[0].fault if first else 'It has no rows.'}")
    if len(datasets) > 1:
        raise DatasetError(
            f"{name} holds more than one dataset: {_listing(datasets)}. Choose one with --subset."
        )
    if not datasets:
        heading = f"{name} holds no dataset in a file ending in {', '.join(TABLE_SUFFIXES)}."
        raise DatasetError("\n  ".join([heading, *reasons[:20]]))
    return datasets[0]


def _listing(files: list[Path]) -> str:
    names = ", ".join(quote(file.as_posix()) for file in files[:40]) or "no table"
    return names if len(files) <= 40 else f"{names} and {len(files) - 40:,} more"
