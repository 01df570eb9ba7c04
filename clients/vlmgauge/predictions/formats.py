"""Rows to and from JSON Lines, CSV and Parquet."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from vlmgauge.core.errors import InputError
from vlmgauge.predictions.rows import (
    CELL_FIELDS,
    FILE_FIELDS,
    FLAG_FIELDS,
    OBJECT_FIELDS,
    TEXT_FIELDS,
    Row,
    RowError,
)

_COLUMNS = (*CELL_FIELDS, *FILE_FIELDS)
_ALWAYS_WRITTEN = ("corruption",)
_PARQUET_MAGIC = b"PAR1"
_ROW_GROUP = 20_000
_LINES_ABOVE_HEADER = 20
# A spreadsheet runs text that starts like a formula, and an empty cell means no value. An
# apostrophe keeps both as text, and so must itself be escaped.
_NEEDS_APOSTROPHE = re.compile(r"[=+\-@'\s]|\Z")

Located = tuple[str, Row | RowError]


class Columns(NamedTuple):
    known: tuple[str, ...]
    headers: tuple[tuple[str, ...], ...]
    """A line of CSV is the header if it has all the names of one of these."""


_OF_CELLS = Columns(_COLUMNS, (("item", "answer"),))


def write_json_lines(rows: Iterable[Row], file: IO[bytes]) -> None:
    for row in rows:
        kept = {k: value for k, value in row.items() if value is not None or k in _ALWAYS_WRITTEN}
        file.write(json.dumps(kept, allow_nan=False).encode() + b"\n")


def write_csv(rows: Iterable[Row], file: IO[bytes]) -> None:
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    text = io.TextIOWrapper(file, encoding="utf-8-sig", newline="")
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    writer.writerows([_to_csv(row[name]) for name in _COLUMNS] for row in rows)
    text.detach()


def write_parquet(rows: Iterable[Row], file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    whole = ("answer", "severity", "rotation", "format_version", "cells_in_file")
    types = {
        **dict.fromkeys((*TEXT_FIELDS, *OBJECT_FIELDS), pa.string()),
        **dict.fromkeys(whole, pa.int32()),
        **dict.fromkeys(FLAG_FIELDS, pa.bool_()),
        "probs": pa.list_(pa.float64()),
    }
    schema = pa.schema([(name, types.get(name, pa.float64())) for name in _COLUMNS])
    flat = (
        {
            **row,
            **{
                name: json.dumps(row[name], allow_nan=False)
                for name in OBJECT_FIELDS
                if row[name] is not None
            },
        }
        for row in rows
    )
    with pq.ParquetWriter(file, schema) as writer:
        while batch := list(itertools.islice(flat, _ROW_GROUP)):
            writer.write_table(pa.Table.from_pylist(batch, schema))


def read_rows(path: Path, columns: Columns = _OF_CELLS) -> Iterator[Located]:
    """Each row or its fault, with where it is, in whichever format the content shows."""
    content = path.read_bytes()
    if content.startswith(_PARQUET_MAGIC):
        return _read_parquet(content, columns)
    text = decode(content)
    start = text[:1000].lstrip()
    if start.startswith("["):
        return _read_json_array(text)
    if start.startswith("{") or not start:
        return _read_json_lines(text)
    return _read_csv(text, columns)


def decode(content: bytes) -> str:
    """UTF-8, or UTF-16 or UTF-32 as Windows writes them. A code page is not guessed."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def _read_parquet(content: bytes, columns: Columns) -> Iterator[Located]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        names = [name for name in columns.known if name in file.schema_arrow.names]
        batches = file.iter_batches(_ROW_GROUP, columns=names)
        rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
        for number, row in enumerate(rows, 1):
            yield f"row {number}", row
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"this Parquet file is damaged or cut short ({error}).") from None


def _read_json_lines(text: str) -> Iterator[Located]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                yield f"line {number}", _as_row(_JSON.decode(line))
            except RowError as error:
                yield f"line {number}", error
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                yield f"line {number}", RowError(f"it is not JSON, or was cut short ({cause})")


def _read_json_array(text: str) -> Iterator[Located]:
    try:
        entries = _JSON.decode(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not a JSON array of cells ({error}).") from None
    for number, entry in enumerate(entries, 1):
        yield f"entry {number}", _as_row(entry)


def _as_row(parsed: object) -> Row | RowError:
    return parsed if isinstance(parsed, dict) else RowError("it is not a JSON object")


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    row = dict(pairs)
    if len(row) < len(pairs):
        names = [name for name, _ in pairs]
        raise RowError(f"it gives {max(row, key=names.count)!r} more than once")
    return row


_JSON = json.JSONDecoder(object_pairs_hook=unique_keys)


def _read_csv(text: str, columns: Columns) -> Iterator[Located]:
    lines = io.StringIO(text, newline="")
    above, delimiter, header = _find_header(lines, columns)
    # A cell's evidence can be longer than the module's default limit, which is the process's.
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text), 2**31 - 1)))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    end = 0
    try:
        for values in reader:
            place, end = f"line {above + end + 1}", reader.line_num
            if not any(value.strip() for value in values):
                continue
            if any(values[len(header) :]) or any(header[len(values) :]):
                yield place, RowError(f"it has {len(values)} columns, not {len(header)}")
            else:
                yield place, {k: _from_csv(value) for k, value in zip(header, values, strict=False)}
    except csv.Error as error:
        yield f"line {above + end + 1}", RowError(f"it is not CSV ({error})")


def _find_header(lines: Iterable[str], columns: Columns) -> tuple[int, str, list[str]]:
    for number, line in enumerate(itertools.islice(lines, _LINES_ABOVE_HEADER), 1):
        for delimiter in ",;\t|":
            fields = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            names = ["_".join(name.lower().split()) for name in fields]
            if any(set(header) <= set(names) for header in columns.headers):
                if repeated := [name for name in columns.known if names.count(name) > 1]:
                    raise InputError(f"line {number} names the column {repeated[0]} twice.")
                return number, delimiter, names
    wanted = ", or ".join(" and ".join(header) for header in columns.headers)
    raise InputError(f"it is not JSON Lines, Parquet, or CSV with a header that names {wanted}.")


def _to_csv(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return f"'{value}" if _NEEDS_APOSTROPHE.match(value) or value[-1].isspace() else value
    return json.dumps(value, allow_nan=False)


def _from_csv(value: str) -> str | None:
    if value.startswith("'") and _to_csv(value[1:]) == value:
        return value[1:]
    return value.strip() or None
