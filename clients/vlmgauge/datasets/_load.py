"""`load_dataset`: from a source of any kind to checked items."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from vlmgauge.core.errors import DatasetError, StorageError
from vlmgauge.core.items import Item
from vlmgauge.core.settings import Limits, load_settings
from vlmgauge.datasets._assemble import assemble
from vlmgauge.datasets._columns import check_mapping
from vlmgauge.datasets._dataset import Dataset, ReadOptions, ReadReport
from vlmgauge.datasets._files import read_path
from vlmgauge.datasets._hub import hub_name, read_hub
from vlmgauge.datasets._image_store import ImageStore
from vlmgauge.datasets._paths import Folder
from vlmgauge.datasets._python import read_python
from vlmgauge.datasets._tables import Reading, Table

DatasetSource: TypeAlias = str | os.PathLike[str] | Iterable[object]


def load_dataset(
    source: DatasetSource,
    options: ReadOptions | None = None,
    *,
    limits: Limits | None = None,
    confine_to: Path | None = None,
) -> Dataset:
    """Read and check a dataset, or raise a `DatasetError` that lists every bad row.

    `source` is a file, a folder, a zip archive, a hub name, a Hugging Face `Dataset`, or an
    iterable of `Example`s or of mappings in the native format. With `confine_to`, nothing outside
    that folder is opened or looked at, and messages do not show where it is.
    """
    options, limits = options or ReadOptions(), limits or load_settings()
    check_mapping(options.columns)
    store = ImageStore(limits)
    try:
        reading = Reading(options, limits, store.scratch)
        if isinstance(source, str | os.PathLike):
            name, items, report = _load_named(source, confine_to, store, reading)
        else:
            root = confine_to and confine_to.absolute()
            table = read_python(source, Folder(root or Path.cwd(), root), reading)
            name, (items, report) = table.name, assemble(table.name, [table], store, reading)
    except BaseException:
        store.close()
        raise
    return Dataset(name, items, report, store)


def _load_named(
    source: str | os.PathLike[str], confine_to: Path | None, store: ImageStore, reading: Reading
) -> tuple[str, list[Item], ReadReport]:
    written = os.fspath(source)
    path = Path(os.path.abspath(written) if confine_to else written).absolute()  # noqa: PTH100
    root = confine_to and Path(os.path.abspath(confine_to))  # noqa: PTH100
    label = _printable(path.name if root else written)
    name = _printable(Path(os.path.normpath(path)).name)
    try:
        tables: list[Table]
        if root is not None and not _is_inside(path, root):
            raise DatasetError(f"{label} is not a file of the upload.")
        if written and os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a long name)
            tables = read_path(path, label, root, reading)
            name = name if path.is_dir() else Path(name).stem
        elif root is None and isinstance(source, str) and (hub := hub_name(source)):
            name, tables = hub, read_hub(hub, reading)
        else:
            raise DatasetError(f"There is no file or folder {label!r}.")
        return name, *assemble(label, tables, store, reading)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StorageError(f"There is no room to unpack {label}: {error.strerror}.") from None
        raise DatasetError(f"{label} cannot be read: {error.strerror}.") from None


def _is_inside(path: Path, root: Path) -> bool:
    if not path.is_relative_to(root):
        return False
    inner = path.relative_to(root)
    steps = [root / step for step in (*reversed(inner.parents), inner) if step.parts]
    return not any(step.is_symlink() for step in steps)


def _printable(name: str) -> str:
    """A file's name may hold bytes that are not text, and this one is stored and sent."""
    return os.fsencode(name).decode(errors="replace")
