"""JSON Lines, and a JSON array that is read one record at a time."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import TextIO

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import check_count, quote
from vlmgauge.datasets._paths import Folder
from vlmgauge.datasets._tables import Reading, Row, Table
from vlmgauge.datasets._text import CHUNK, TextFile

# Parsed, a value costs some thirty times its shortest text, so a row's size is no bound.
_MAX_VALUES = 1_000_000
_SPACE = re.compile(r"\s*")
# A comment or a code fence is not JSON, but the error for it should be about JSON.
_PREAMBLE = r"\s*+(?:(?://|#|```).*+\s*+)*+"


class _RepeatedKeys(dict[str, object]):
    repeated: str


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) == len(pairs):
        return record
    marked, seen = _RepeatedKeys(record), set()
    for key, _ in pairs:
        if key in seen:
            marked.repeated = key
        seen.add(key)
    return marked


# Decimal keeps an option such as 1.50 as it was written.
_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=Decimal)
_PLAIN_DECODER = json.JSONDecoder()


def looks_like_json(head: str) -> bool:
    return bool(re.match(_PREAMBLE + r'(?:\{\s*+["\'}]|\[\s*+[{\]])', head))


def read_json(file: TextFile, folder: Folder, reading: Reading) -> Table:
    is_lines = not re.match(_PREAMBLE + r"(?:\[|\{[ \t]*\n)", file.head())
    if file.may_pass_item_limit(*((b"\n", b"\r") if is_lines else (b"{",))):
        records = _filled_lines(file) if is_lines else _values(file, _PLAIN_DECODER)
        count = sum(1 for _ in islice(records, reading.limits.max_items + 1))
        check_count(count, reading.limits, file.name)
    if is_lines:
        rows = (_line_row(number, line, reading) for number, line in _filled_lines(file))
    else:
        rows = (_row(number, value, reading) for number, value in _values(file, _DECODER))
    return Table(file.name, "JSON Lines" if is_lines else "JSON", rows, folder, typed=True)


def _filled_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    return (line for line in file.lines() if not line[1].isspace())


def _line_row(number: int, line: str, reading: Reading) -> Row:
    if _too_many_values(line):
        return reading.broken_row(f"line {number}", f"It has over {_MAX_VALUES:,} values.")
    try:
        # Files joined with cat keep each one's byte-order mark.
        return _row(number, _DECODER.decode(line.removeprefix("\ufeff")), reading)
    except (ValueError, ArithmeticError, RecursionError) as error:
        return reading.broken_row(f"line {number}", _invalid(error))


def _row(number: int, value: object, reading: Reading) -> Row:
    row = reading.record_row(f"line {number}", value)
    if isinstance(value, _RepeatedKeys):
        fault = f"The key {quote(value.repeated)} is given twice."
        return Row(row.place, row.layout, row.values, fault)
    return row


def _too_many_values(text: str) -> bool:
    return len(text) > _MAX_VALUES and text.count(",") > _MAX_VALUES


def _invalid(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"It is not valid JSON: {error.msg.removesuffix(' at')}."
    return "It is JSON that is nested too deeply, or has a number too large to read."


def _values(file: TextFile, decoder: json.JSONDecoder) -> Iterator[tuple[int, object]]:
    """The entries of one array, or indented objects one after another, with their lines."""
    with file.open() as stream:
        cursor = _Cursor(stream, file, decoder)
        if not cursor.take("["):
            while cursor.peek():
                yield cursor.line, cursor.value()
            return
        while cursor.peek() != "]":
            yield cursor.line, cursor.value()
            if not cursor.take(",") and cursor.peek() != "]":
                raise cursor.fault("It is not valid JSON: a comma or the closing ] is missing.")
        cursor.take("]")
        if cursor.peek():
            raise cursor.fault("It is not valid JSON: there is more after the closing ].")


class _Cursor:
    """A position in a JSON text of which only a window is in memory."""

    def __init__(self, stream: TextIO, file: TextFile, decoder: json.JSONDecoder) -> None:
        self._stream, self._file, self._decoder = stream, file, decoder
        self._window = ""
        self._position = 0
        self.line = 1

    def peek(self) -> str:
        """Move to the next character that is not a space. Empty at the end of the file."""
        while True:
            following = self._window[self._position : self._position + 1]
            if following.isspace() and (space := _SPACE.match(self._window, self._position)):
                self._advance(space.end())
            elif following or not self._read_more():
                return following

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._position += found
        return found

    def value(self) -> object:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._window, self._position)
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterm") or error.pos > len(self._window) - 16
                if cut_short and self._read_more():
                    continue
                self._advance(error.pos)
                raise self.fault(_invalid(error)) from None
            except (ValueError, ArithmeticError, RecursionError) as error:
                raise self.fault(_invalid(error)) from None
            self._advance(end)
            return value

    def fault(self, cause: str) -> DatasetError:
        return DatasetError(f"{self._file.name}, line {self.line}: {cause}")

    def _advance(self, position: int) -> None:
        self.line += self._window.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        kept = len(self._window) - self._position
        room = self._file.reading.max_row_size - kept
        if room <= 0:
            raise self._file.reading.row_too_large(f"{self._file.name}, line {self.line}")
        # Doubling keeps the time spent on a long record proportional to its length.
        more = self._stream.read(min(max(CHUNK // 2, kept), room))
        if more:
            self._window, self._position = self._window[self._position :] + more, 0
            if _too_many_values(self._window):
                raise self.fault(f"A record has over {_MAX_VALUES:,} values.")
        return bool(more)
