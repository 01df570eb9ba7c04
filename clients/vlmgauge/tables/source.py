"""A table's file: its text, in whichever encoding, and the limits on its size.

Text is UTF-8, UTF-16 or UTF-32, or in a Windows code page: Western, Central European, Cyrillic,
Greek, Hebrew, Arabic, Japanese, Korean or Chinese. chardet guesses a code page, and a note names it
and quotes the text as it was read. The guess can be wrong for a file with only a word or two
outside ASCII, and is wrong for another code page or a mix. `--encoding` replaces it.

A zip or Parquet file is refused if over 256 MB of it is compressed more than 200 times, and an xlsx
file at 8 MB. So is a zip that holds a link, or a path that leads outside it.
"""

import codecs
import io
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import BinaryIO, TextIO

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.settings import Limits

CHUNK = 1 << 20
MAX_LIST_ENTRIES = 10_000
# Tables shrink some 10 to 50 times, photographs not at all, and a bomb's filler 1,000 times.
MAX_RATIO = 200
HARMLESS_BYTES = 256_000_000

# Left to choose among all that it knows, chardet takes short Windows files for Mac or DOS ones.
_UNICODE = (
    *("ascii", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
_CODE_PAGES = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1255", "cp1256"),
    *("cp932", "cp949", "gb18030", "big5hkscs"),
)
_BASE64 = re.compile(rb"[\w+/=]{64,}")
_ASCII_STRETCH = re.compile(rb"([\x01-\x7f]{24})[\x01-\x7f]+([\x01-\x7f]{24})")
_DENSE = re.compile(rb"[\x80-\xff]{3}")
_WORD = re.compile(rb"[0-9@-~\x80-\xff]+")


class NotATableError(DatasetError):
    """The file is no such table at all, as opposed to a broken one. A folder may hold many."""


@dataclass
class TableFile:
    """A file to read as a table. The defaults suit the user's own file, in Unicode."""

    name: str
    """The file, as messages call it."""
    open: Callable[[], BinaryIO]
    limits: Limits | None = None
    named_encoding: str = ""
    sheet: str = ""
    has_flags: bool = False
    """Whether the user has --encoding and --sheet, and sees the notes. Text that is not Unicode is
    then read by a guess, and otherwise refused."""
    notes: dict[str, None] = field(default_factory=dict)

    @cached_property
    def max_row_size(self) -> int:
        return max_row_size(self.limits) if self.limits else sys.maxsize

    @cached_property
    def encoding(self) -> str:
        if self.named_encoding:
            try:
                return io.TextIOWrapper(io.BytesIO(), self.named_encoding).encoding
            except (LookupError, ValueError):
                raise DatasetError(
                    f"{self.named_encoding[:80]!r} is not a text encoding."
                ) from None
        if not self.has_flags:
            return json.detect_encoding(next(self.chunks(), b""))
        import chardet

        sample = self._sample()
        found = chardet.detect(
            sample, include_encodings=_UNICODE + _CODE_PAGES, compat_names=False
        )["encoding"]
        if found in _CODE_PAGES:
            words = sample.decode(found, errors="replace").split()
            shown = " ".join(word for word in words if not word.isascii())[:80]
            note = f"{self.name} is not UTF-8, and was read as {found}, which is a guess."
            self.notes[f"{note} If {shown!r} looks wrong, use --encoding."] = None
        return found or "utf-8"

    @cached_property
    def head(self) -> str:
        with self.text() as file:
            return file.read(CHUNK // 4)

    @cached_property
    def signature(self) -> bytes:
        with self.open() as file:
            return file.read(32)

    def chunks(self) -> Iterator[bytes]:
        with self.open() as file:
            yield from iter(partial(file.read, CHUNK), b"")

    @contextmanager
    def text(self, newline: str | None = None) -> Iterator[TextIO]:
        try:
            with self.open() as raw, io.TextIOWrapper(raw, self.encoding, newline=newline) as file:
                if file.read(1) != "\ufeff":
                    file.seek(0)
                yield file
        except UnicodeError:
            if self.encoding == "utf-8" and b"\0" in next(self.chunks()):
                raise NotATableError(f"{self.name} is not text, nor a table of any kind.") from None
            remedy = "Name its encoding with --encoding" if self.has_flags else "Save it as UTF-8"
            raise DatasetError(
                f"{self.name}, line {self._undecodable_line()}: the text is not "
                f"{self.encoding.upper()}. {remedy}."
            ) from None

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, and with its own ending, which a quoted cell keeps."""
        with self.text(newline="") as file:
            number, size, parts = 1, 0, []
            # In pieces, because readline needs twice the memory of a line that is then refused.
            while part := file.readline(CHUNK):
                parts.append(part)
                if (size := size + len(part)) > self.max_row_size:
                    raise self.row_too_large(f", line {number}")
                if part[-1] in "\r\n":
                    line, size, parts = "".join(parts), 0, []
                    yield number, line
                    number += 1
            if parts:
                yield number, "".join(parts)

    def row_too_large(self, place: str = "") -> DatasetError:
        return DatasetError(
            f"{self.name}{place}: the row is larger than {self.max_row_size:,} bytes, the limit "
            "that follows from VLMGAUGE_MAX_IMAGE_BYTES. Keep large images in files of their own."
        )

    def _sample(self) -> bytes:
        """The start, and the surroundings of the bytes that are not ASCII.

        The first accent may come after a gigabyte of base64, which says nothing of the encoding.
        """
        telling = (chunk for at, chunk in enumerate(self.chunks()) if not (at and chunk.isascii()))
        sample = _ASCII_STRETCH.sub(rb"\1\2", _BASE64.sub(b"", b"".join(islice(telling, 8))))
        # Words such as żółw say enough, and English around them would outvote them. A lone accent
        # needs its surroundings, and UTF-16 its NULs.
        if _DENSE.search(sample) and b"\0" not in sample:
            return b" ".join(word for word in _WORD.findall(sample) if not word.isascii())
        return sample

    def _undecodable_line(self) -> int:
        line = 1
        # UTF-16 with no byte-order mark fails even where errors are replaced.
        with suppress(UnicodeError):
            for text in codecs.iterdecode(self.chunks(), self.encoding, errors="replace"):
                before, found, _ = text.partition("\ufffd")
                line += before.count("\n")
                if found:
                    break
        return line


def max_row_size(limits: Limits) -> int:
    """Bounds the memory of one row: room for three of the largest images, in base64."""
    return 4 * limits.max_image_bytes + 32 * limits.max_question_chars


def check_unpacked(name: str, size: int, limits: Limits, *, is_bomb: bool) -> None:
    if size > limits.max_unpacked_bytes:
        raise DatasetError(
            f"{name} would unpack to {size:,} bytes, past the limit of "
            f"{limits.max_unpacked_bytes:,} (VLMGAUGE_MAX_UNPACKED_BYTES)."
        )
    if is_bomb:
        raise DatasetError(
            f"{name} would unpack to {size:,} bytes, from parts that grow past the limit of "
            f"{MAX_RATIO} times their size, as those of a zip bomb do."
        )
