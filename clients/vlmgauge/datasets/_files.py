"""Finds a dataset's tables in a file, a folder or a zip archive.

They are its Parquet files or numbered shards, or else the one table in it that is a dataset. Of
several, it takes the only one with an `answer` column, and names the rest. `--subset` names a file
or folder inside it. A missing shard is an error. Shards of several splits are all read and
labelled, unless `--hub-split` names one.
"""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePath

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._archive import unpack
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._image_root import image_folder
from vlmgauge.datasets._tables import ReadState, Table, read_file
from vlmgauge.datasets.paths import Folder
from vlmgauge.tables.archive import ZIP_SIGNATURE, open_archive
from vlmgauge.tables.raw import HEADER_SEARCH_ROWS
from vlmgauge.tables.source import NotATableError
from vlmgauge.tables.workbook import is_workbook

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".tsv", ".csv", ".txt", ".xlsx", ".parquet")


def read_path(path: Path, name: str, root: Path | None, reading: ReadState) -> list[Table]:
    if path.is_dir():
        return _read_folder(path, name, root, reading)
    if not path.is_file():
        raise DatasetError(f"{name} is not a regular file. Save the stream to a file first.")
    if _start(path).startswith(b"PK\x05\x06"):
        raise DatasetError(f"{name} is an empty zip archive.")
    if _start(path).startswith(ZIP_SIGNATURE):
        with open_archive(path, name) as archive:
            if not is_workbook(archive):
                unpacked = reading.scratch / "unpacked"
                unpack(archive, name, unpacked, reading.limits)
                return _read_folder(unpacked, name, unpacked, reading)
    return [_read_file(path, name, root, reading)]


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def _read_file(path: Path, name: str, root: Path | None, reading: ReadState) -> Table:
    if not _start(path):
        raise NotATableError(f"{name} is empty.")
    folder = image_folder(Folder(path.parent, root, dataset=path.stem), reading)
    return read_file(reading.source(path, name), folder, reading)


def _read_folder(folder: Path, name: str, root: Path | None, reading: ReadState) -> list[Table]:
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


def _of_subset(files: list[Path], name: str, reading: ReadState) -> list[Path]:
    if not (subset := reading.options.subset):
        return files
    chosen = [file for file in files if f"/{subset}/" in f"/{file.as_posix()}/"]
    if not chosen:
        raise DatasetError(f"{name} has no {quote(subset)}. It holds {_listing(files)}.")
    return chosen


def _only_dataset(
    folder: Path, files: list[Path], name: str, root: Path | None, reading: ReadState
) -> Path:
    datasets: list[Path] = []
    reasons: list[str] = []
    secondary: list[Path] = []
    # Where the images are has no bearing on which file is the dataset.
    options = reading.options.model_copy(update={"image_root": ""})
    trial = dataclasses.replace(reading, options=options, notes={})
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
            if layouts := [row.layout for row in first if row.layout.complete]:
                datasets.append(file)
                if all(layout.implied or "answer" not in layout.fields for layout in layouts):
                    secondary.append(file)
            else:
                reasons.append(f"{label}: {first[0].fault if first else 'It has no rows.'}")
    # A benchmark's folder often holds its questions again, as free text or as conversations.
    if len(datasets) - len(secondary) == 1 and secondary and not options.open_questions:
        reading.note(
            f"Datasets that were not read, which --subset can name: {_listing(secondary)}."
        )
        datasets = [file for file in datasets if file not in secondary]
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
