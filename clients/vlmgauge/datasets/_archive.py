"""Unpacks a zip archive, having checked first where it would write and how much."""

import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.settings import Limits
from vlmgauge.datasets._checks import quote
from vlmgauge.tables.source import HARMLESS_BYTES, MAX_RATIO, check_unpacked

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800


@contextmanager
def open_archive(path: Path, name: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise DatasetError(f"{name} is a damaged zip archive: {error}.") from None


def check_archive(archive: zipfile.ZipFile, name: str, limits: Limits, harmless: int) -> None:
    """Refuse by the declared sizes, which zipfile never reads past.

    Up to `harmless` bytes may be compressed to any degree.
    """
    entries = archive.infolist()
    for entry in entries:
        if entry.flag_bits & _ENCRYPTED:
            raise DatasetError(f"{name} is protected by a password.")
        # zipfile unpacks the other methods without a bound on the memory that they take.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DatasetError(f"{name} is not compressed with deflate. Save it as a plain zip.")
    size = sum(entry.file_size for entry in entries)
    packed = Path(str(archive.filename)).stat().st_size
    inflated = sum(e.file_size for e in entries if e.file_size > MAX_RATIO * e.compress_size)
    is_bomb = inflated > harmless or size > max(harmless, MAX_RATIO * packed)
    check_unpacked(name, size, limits, is_bomb=is_bomb)


def unpack(archive: zipfile.ZipFile, name: str, target: Path, limits: Limits) -> None:
    check_archive(archive, name, limits, HARMLESS_BYTES)
    members = [(entry, _member_path(entry, name)) for entry in archive.infolist()]
    target.mkdir()
    for entry, parts in members:
        if not parts or entry.filename.endswith(("/", "\\")):
            continue
        path = target.joinpath(*parts)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = path.open("xb")
        except (FileExistsError, NotADirectoryError):
            raise DatasetError(f"{name} holds {quote(entry.filename)} more than once.") from None
        with file, archive.open(entry) as member:
            shutil.copyfileobj(member, file)


def _member_path(entry: zipfile.ZipInfo, name: str) -> list[str]:
    written = entry.filename
    if not entry.flag_bits & _UTF8_NAME:
        # macOS and Linux tools write UTF-8 names without saying so.
        with suppress(UnicodeError):
            written = written.encode("cp437").decode()
    parts = [part for part in re.split(r"[/\\]", written) if part not in ("", ".")]
    if written.startswith(("/", "\\")) or any(re.match(r"\.\.$|[A-Za-z]:", part) for part in parts):
        raise DatasetError(f"{name} holds {quote(written)}, which lies outside its own folder.")
    if stat.S_ISLNK(entry.external_attr >> 16):
        raise DatasetError(f"{name} holds a link, {quote(written)}. Put the file itself there.")
    if len(parts) > 64 or len(written) > 900 or any(len(part.encode()) > 255 for part in parts):
        raise DatasetError(f"{name} holds a name that is too long: {quote(written)}.")
    return parts
