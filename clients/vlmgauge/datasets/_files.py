"""Finds a dataset's tables in a file, a folder, a zip archive or a hub repository."""

import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, TypeVar

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._archive import open_archive, unpack
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._tables import ReadState, Table, read_file
from vlmgauge.datasets._workbook import check_workbook, is_workbook, read_workbook
from vlmgauge.datasets.paths import Folder
from vlmgauge.tables.reader import HEADER_SEARCH_ROWS
from vlmgauge.tables.source import NotATableError

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".tsv", ".csv", ".txt", ".xlsx", ".parquet")
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or has a password. Save it as a plain .xlsx",
    b"\x1f\x8b": "compressed with gzip. Unpack it, or use a zip archive",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with git lfs pull",
}


def read_path(path: Path, name: str, root: Path | None, reading: ReadState) -> list[Table]:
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


def _read_file(path: Path, name: str, root: Path | None, reading: ReadState) -> Table:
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


T = TypeVar("T")

_NAME = re.compile(r"(?P<scheme>hf://(?:datasets/)?)?(?P<name>\w[\w.-]*/\w[\w.-]*)", re.ASCII)
_CONVERTED = "refs/convert/parquet"


def hub_name(source: str) -> str | None:
    """`owner/name`, unless it is more likely a mistyped path, which must not leave the machine."""
    if not (found := _NAME.fullmatch(source)):
        return None
    path = Path(source)
    local = path.parent.exists() or path.suffix.lower() in (*TABLE_SUFFIXES, ".zip")
    return found["name"] if found["scheme"] or not local else None


def read_hub(name: str, reading: ReadState) -> list[Table]:
    import huggingface_hub as hub

    try:
        info = hub.dataset_info(name, timeout=30)
        if not _parquet_files(info):
            info = hub.dataset_info(name, revision=_CONVERTED, timeout=30)
        files = _choose_files(name, info, reading)
        paths = [
            hub.hf_hub_download(name, file, repo_type="dataset", revision=info.sha)
            for file in files
        ]
    except DatasetError:
        raise
    except Exception as error:  # Its HTTP client, and so its errors, differ between releases.
        raise DatasetError(
            f"{name} is not a file or folder here, and could not be fetched as a Parquet dataset "
            f"from the Hugging Face Hub: {error}"
        ) from error
    # A stranger's file may not name the files on this machine.
    nowhere = reading.scratch / "empty"
    nowhere.mkdir()
    return [
        read_file(reading.source(Path(path), f"{name}/{file}"), Folder(nowhere, nowhere), reading)
        for file, path in zip(files, paths, strict=True)
    ]


def _parquet_files(info: Any) -> list[str]:
    names = (sibling.rfilename for sibling in info.siblings or ())
    return sorted(name for name in names if name.endswith(".parquet"))


def _choose_files(name: str, info: Any, reading: ReadState) -> list[str]:
    files = _parquet_files(info)
    configs = (info.card_data.get("configs") if info.card_data else None) or []
    subsets: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for subset, split, file in list(_declared(configs, files)) or _implied(files):
        subsets[subset][split or "train"].append(file)
    default = next((config["config_name"] for config in configs if config.get("default")), None)
    wanted = reading.options.subset or default or ("default" if "default" in subsets else "")
    subset, splits = _choose(name, subsets, wanted, "subset", "--subset")
    split, chosen = _choose(name, splits, reading.options.hub_split, "split", "--hub-split")
    reading.note(f"Read the subset {quote(subset)} and split {quote(split)} at {info.sha}.")
    return list(dict.fromkeys(chosen))


def _declared(configs: list[Any], files: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each file's subset and split, by the patterns in the dataset's card."""
    for config in configs:
        for entry in _listed(config.get("data_files") or f"{config.get('data_dir', '*')}/*"):
            split, patterns = (
                (entry["split"], entry["path"]) if isinstance(entry, dict) else ("", entry)
            )
            for file in files:
                if any(fnmatchcase(file, pattern) for pattern in _listed(patterns)):
                    yield config["config_name"], split or split_of(PurePosixPath(file)), file


def _implied(files: list[str]) -> Iterator[tuple[str, str, str]]:
    for file in files:
        path = PurePosixPath(file)
        if any(part.startswith("partial-") for part in path.parts):
            raise DatasetError("The hub has converted only a part of this dataset to Parquet.")
        split = path.parts[1] if len(path.parts) == 3 and path.stem.isdigit() else split_of(path)
        folder = path.parts[0] if len(path.parts) > 1 else "data"
        yield "default" if folder in ("data", split) else folder, split, file


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _choose(name: str, among: Mapping[str, T], wanted: str, kind: str, flag: str) -> tuple[str, T]:
    if not among:
        raise DatasetError(f"{name} has no Parquet files.")
    if wanted in among or (not wanted and len(among) == 1):
        key = wanted or next(iter(among))
        return key, among[key]
    problem = f"no {kind} {quote(wanted)}" if wanted else f"more than one {kind}"
    raise DatasetError(f"{name} has {problem}. Choose with {flag}: {', '.join(map(quote, among))}.")
