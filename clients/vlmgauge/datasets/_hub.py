"""Finds and fetches a dataset's Parquet files on the Hugging Face Hub, or in its local cache.

It takes one `--hub-split`, from `--subset` or the default subset. With neither, it reads all
subsets, as categories. Write `hf://datasets/owner/name` if a local folder has the owner's name.

With `HF_HUB_OFFLINE=1`, it refuses a cached copy that lacks a file which was listed at the last
read online. Of a cache that another program filled, it can check only the numbered shards.
"""

import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.records import Record
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._files import TABLE_SUFFIXES, check_complete, split_of
from vlmgauge.datasets._image_root import image_folder
from vlmgauge.datasets._tables import ReadState, Table, read_file
from vlmgauge.datasets.paths import Folder

_NAME = re.compile(r"(?P<scheme>hf://(?:datasets/)?)?(?P<name>\w[\w.-]*/\w[\w.-]*)", re.ASCII)
_CONVERTED = "refs/convert/parquet"


def hub_name(source: str) -> str | None:
    """`owner/name`, unless it is more likely a mistyped path, which must not leave the machine."""
    if not (found := _NAME.fullmatch(source)):
        return None
    path = Path(source)
    local = path.parent.exists() or path.suffix.lower() in (*TABLE_SUFFIXES, ".zip")
    return found["name"] if found["scheme"] or not local else None


class _Listing(Record):
    """What one commit of a repository holds."""

    commit: str
    files: list[str]
    """Its Parquet files."""
    configs: list[Any]
    """What its card says of its subsets."""


class _File(NamedTuple):
    name: str
    subset: str | None
    """Set if several subsets are read."""


def read_hub(name: str, reading: ReadState) -> list[Table]:
    import huggingface_hub as hub

    offline = hub.constants.HF_HUB_OFFLINE
    try:
        listing = _cached_listing(name, reading) if offline else _fetch_listing(name)
        files = _choose_files(name, listing, reading)
        if offline:
            check_complete((PurePosixPath(file.name) for file in files), name)
        paths = [_local_path(name, file.name, listing.commit, offline) for file in files]
    except DatasetError:
        raise
    except Exception as error:  # Its HTTP client, and so its errors, differ between releases.
        raise DatasetError(
            f"{name} is not a file or folder here, and could not be fetched as a Parquet dataset "
            f"from the Hugging Face Hub: {error}"
        ) from error
    if not offline:
        _save_listing(name, listing, reading)
    # A stranger's file may not name the files on this machine.
    nowhere = reading.scratch / "empty"
    nowhere.mkdir()
    folder = image_folder(Folder(nowhere, nowhere), reading)
    tables = []
    for file, path in zip(files, paths, strict=True):
        tables.append(read_file(reading.source(path, f"{name}/{file.name}"), folder, reading))
        tables[-1].subset = file.subset
    return tables


def _fetch_listing(name: str) -> _Listing:
    import huggingface_hub as hub

    for revision in (None, _CONVERTED):
        info = hub.dataset_info(name, revision=revision, timeout=30)
        names = (sibling.rfilename for sibling in info.siblings or ())
        if files := sorted(name for name in names if name.endswith(".parquet")):
            break
    configs = info.card_data.get("configs") if info.card_data else None
    return _Listing(commit=str(info.sha), files=files, configs=configs or [])


def _listing_path(name: str) -> Path:
    import huggingface_hub as hub

    return Path(hub.constants.HF_ASSETS_CACHE, "vlmgauge", name, "listing.json")


def _save_listing(name: str, listing: _Listing, reading: ReadState) -> None:
    """The hub's cache does not say what it lacks, so offline a part could pass for the whole."""
    path = _listing_path(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Several jobs may share one cache, and none must see half a file.
        partial = path.with_suffix(f".{uuid.uuid4().hex}")
        partial.write_text(listing.model_dump_json(), encoding="utf-8")
        partial.replace(path)
    except OSError as error:
        reading.note(f"The list of files was not kept for offline use: {error.strerror}.")


def _cached_listing(name: str, reading: ReadState) -> _Listing:
    import huggingface_hub as hub

    if (path := _listing_path(name)).is_file():
        return _Listing.model_validate_json(path.read_bytes())
    cache = Path(hub.constants.HF_HUB_CACHE)
    repos = hub.scan_cache_dir(cache).repos if cache.is_dir() else ()
    revisions = [
        revision
        for repo in repos
        if (repo.repo_type, repo.repo_id) == ("dataset", name)
        for revision in repo.revisions
        if any(file.file_name.endswith(".parquet") for file in revision.files)
    ]
    if not revisions:
        raise _not_cached(name)
    newest = max(revisions, key=lambda each: ("main" in each.refs, each.last_modified))
    names = [file.file_path.relative_to(newest.snapshot_path).as_posix() for file in newest.files]
    files = sorted(name for name in names if name.endswith(".parquet"))
    card = newest.snapshot_path / "README.md"
    configs = hub.DatasetCard.load(card).data.get("configs") if card.is_file() else None
    reading.note(
        "Offline, only the files in the cache are known. The hub may have more subsets or files."
    )
    return _Listing(commit=newest.commit_hash, files=files, configs=configs or [])


def _local_path(name: str, file: str, commit: str, offline: bool) -> Path:
    import huggingface_hub as hub

    if not offline:
        return Path(hub.hf_hub_download(name, file, repo_type="dataset", revision=commit))
    path = hub.try_to_load_from_cache(name, file, revision=commit, repo_type="dataset")
    if not isinstance(path, str):
        raise _not_cached(f"{name}/{file}")
    return Path(path)


def _not_cached(what: str) -> DatasetError:
    return DatasetError(
        f"{what} is not in the Hugging Face cache, and HF_HUB_OFFLINE is set. Read the dataset "
        "once without it, with the same --subset and --hub-split."
    )


def _choose_files(name: str, listing: _Listing, reading: ReadState) -> list[_File]:
    subsets: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    files, configs = listing.files, listing.configs
    for subset, split, file in list(_declared(configs, files)) or _implied(files):
        subsets[subset][split or "train"].append(file)
    if not subsets:
        raise DatasetError(f"{name} has no Parquet files.")
    default = next((config["config_name"] for config in configs if config.get("default")), None)
    wanted = reading.options.subset or default or ("default" if "default" in subsets else "")
    chosen = [_choose(name, subsets, wanted, "subset", "--subset")] if wanted else list(subsets)
    splits = dict.fromkeys(split for subset in chosen for split in subsets[subset])
    split = _choose(name, splits, reading.options.hub_split, "split", "--hub-split")
    if not wanted:
        declared = dict.fromkeys([*chosen, *(config["config_name"] for config in configs)])
        if absent := [subset for subset in declared if split not in subsets.get(subset, ())]:
            reading.note(f"Subsets with no file of that split: {', '.join(map(quote, absent))}.")
    is_several = len(chosen) > 1
    chosen = [subset for subset in chosen if split in subsets[subset]]
    pairs = [(file, subset) for subset in chosen for file in dict.fromkeys(subsets[subset][split])]
    names = [file for file, _ in pairs]
    if len(set(names)) < len(names):
        raise DatasetError(
            f"The subsets of {name} overlap, so some rows would count twice. Choose one with "
            f"--subset: {', '.join(map(quote, chosen))}."
        )
    what = (
        f"{len(chosen):,} subsets, as categories,"
        if is_several
        else f"the subset {quote(chosen[0])}"
    )
    reading.note(f"Read {what} and split {quote(split)} at {listing.commit}.")
    return [_File(file, subset if is_several else None) for file, subset in pairs]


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


def _choose(name: str, among: Collection[str], wanted: str, kind: str, flag: str) -> str:
    if wanted in among or (not wanted and len(among) == 1):
        return wanted or next(iter(among))
    problem = f"no {kind} {quote(wanted)}" if wanted else f"more than one {kind}"
    raise DatasetError(f"{name} has {problem}. Choose with {flag}: {', '.join(map(quote, among))}.")
