"""Downloads the Parquet shards of one subset and split of a dataset on the Hugging Face Hub."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._files import TABLE_SUFFIXES
from vlmgauge.datasets._paths import Folder
from vlmgauge.datasets._shards import split_of
from vlmgauge.datasets._tables import Reading, Table, read_file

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


def read_hub(name: str, reading: Reading) -> list[Table]:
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


def _choose_files(name: str, info: Any, reading: Reading) -> list[str]:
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
