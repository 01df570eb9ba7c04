"""A table's file: its text, in whichever encoding, and the limits on its size."""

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

_ENCODINGS = (
    *("utf-8", "cp1250", "cp1251", "cp1253", "cp1255", "cp1256"),
    *("cp932", "cp949", "gb18030", "big5hkscs"),
)
# Windows-1252 text has none of these: its five unused bytes, whole words of another script, and
# UTF-8's accents and quotation marks.
_NOT_WESTERN = re.compile(rb"[\x81\x8d\x8f\x90\x9d]|[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|\xe2\x80")


class NotATableError(DatasetError):
    """The file is no such table at all, as opposed to a broken one. A folder may hold many."""


@dataclass
class Source:
    """A file to read as a table. The defaults suit the user's own file, in Unicode."""

    name: str
    """The file, as messages call it."""
    open: Callable[[], BinaryIO]
    limits: Limits | None = None
    named_encoding: str = ""
    may_guess: bool = False
    """Whether text that is not Unicode is read by a guess, with a note, or refused."""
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
        head = next(self.chunks(), b"")
        marked = json.detect_encoding(head)
        if marked != "utf-8" or not self.may_guess or self._is_utf8():
            return marked
        if b"\0" in head:
            raise NotATableError(f"{self.name} is not text, Parquet, xlsx or a zip archive.")
        guess = self._guess()
        note = f"{self.name} is not UTF-8, and was read as {guess}, which is a guess."
        self.notes[f"{note} If its text looks wrong, use --encoding."] = None
        return guess

    @cached_property
    def head(self) -> str:
        with self.text() as file:
            return file.read(CHUNK // 4)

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
            remedy = "Name its encoding with --encoding" if self.may_guess else "Save it as UTF-8"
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

    def _is_utf8(self) -> bool:
        try:
            return all(codecs.iterdecode(self.chunks(), "utf-8"))
        except UnicodeError:
            return False

    def _guess(self) -> str:
        import chardet

        # Only cells that cannot be Windows-1252 are evidence. Shown the rest, chardet is misled by
        # base64, and takes a lone accent, as in "à la", for Cyrillic.
        chunks = (chunk for chunk in self.chunks() if not chunk.isascii())
        cells = (cell for chunk in chunks for cell in re.split(rb'[\t\r\n,;"]', chunk))
        sample = b" ".join(islice(filter(_NOT_WESTERN.search, cells), 50))
        found = chardet.detect(
            sample,
            include_encodings=_ENCODINGS if sample else None,
            empty_input_encoding="cp1252",
            no_match_encoding="utf-8",
            compat_names=False,
        )
        return found["encoding"] or "utf-8"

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
