"""Opens a text file in its encoding, and gives its lines without holding more than one."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets._tables import NotADatasetError, Reading

CHUNK = 1 << 20
# Nearly any bytes decode as Windows-1252. These do not occur in real text of that kind: its five
# unused bytes, whole words of another script, and UTF-8's accents and quotation marks.
_NOT_WESTERN = re.compile(rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|\xe2\x80")


@dataclass(frozen=True, slots=True)
class TextFile:
    path: Path
    name: str
    encoding: str
    reading: Reading

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding=self.encoding) as file:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
        except UnicodeError as error:
            raise DatasetError(
                f"{self.name} is not valid {self.encoding} ({getattr(error, 'reason', error)}). "
                "Name its encoding with --encoding."
            ) from None

    def head(self) -> str:
        with self.open() as file:
            return file.read(CHUNK // 4)

    def lines(self) -> Iterator[tuple[int, str]]:
        limit = self.reading.max_row_size
        with self.open() as file:
            number, size, parts = 1, 0, []
            # In pieces, because readline needs twice the memory of a line that is then refused.
            while part := file.readline(CHUNK):
                parts.append(part)
                size += len(part)
                if size > limit:
                    raise self.reading.row_too_large(f"{self.name}, line {number}")
                if part[-1] == "\n":
                    line, size, parts = "".join(parts), 0, []
                    yield number, line
                    number += 1
            if parts:
                yield number, "".join(parts)

    def may_pass_item_limit(self, *marks: bytes) -> bool:
        """A quick bound, for files in which each row needs one of the marks."""
        limit = self.reading.limits.max_items
        if self.path.stat().st_size <= limit:
            return False
        return sum(chunk.count(mark) for chunk in _chunks(self.path) for mark in marks) >= limit


def open_text(path: Path, name: str, reading: Reading) -> TextFile:
    encoding = reading.options.encoding or _find_encoding(path, name, reading)
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, ValueError):
        raise DatasetError(f"{quote(encoding)} is not a text encoding.") from None
    return TextFile(path, name, encoding, reading)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, CHUNK), b"")


def _find_encoding(path: Path, name: str, reading: Reading) -> str:
    head = next(_chunks(path), b"")
    if (marked := json.detect_encoding(head)) != "utf-8":
        return marked
    line = _first_line_not_utf8(path)
    if line is None:
        return "utf-8"
    if b"\0" in head:
        raise NotADatasetError(f"{name} is not text, Parquet, xlsx or a zip archive.")
    if any(_NOT_WESTERN.search(chunk) for chunk in _chunks(path)):
        raise DatasetError(
            f"{name}, line {line}: the text is not UTF-8, and does not read as Windows-1252 "
            "either. Name its encoding with --encoding, such as cp1251, gb18030 or shift_jis."
        )
    reading.note(
        f"{name} is not UTF-8 (see line {line}), and was read as Windows-1252. "
        "If its accents look wrong, use --encoding."
    )
    return "cp1252"


def _first_line_not_utf8(path: Path) -> int | None:
    decoder = codecs.getincrementaldecoder("utf-8")()
    line = 1
    try:
        for chunk in _chunks(path):
            decoder.decode(chunk)
            line += chunk.count(b"\n")
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return line + error.object.count(b"\n", 0, error.start)
    return None
