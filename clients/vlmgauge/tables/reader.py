"""Recognises a table by its content, and finds its header.

- JSON Lines and JSON are read a record at a time. One object may hold the records by their ids, or
  as a list under `data` or `questions`.
- CSV and TSV are separated by tabs, commas, semicolons or bars. The header may be anywhere in the
  first 50 lines.
- Of Parquet, only the columns in use are read. `ClassLabel` integers become their names.
"""

import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from vlmgauge.core.errors import DatasetError, InputError
from vlmgauge.core.settings import Limits
from vlmgauge.tables.archive import ZIP_SIGNATURE
from vlmgauge.tables.raw import HEADER_SEARCH_ROWS, Likeness, RawRow, RawTable
from vlmgauge.tables.shown import ShownNumber, Unreadable
from vlmgauge.tables.source import (
    HARMLESS_BYTES,
    MAX_LIST_ENTRIES,
    MAX_RATIO,
    NotATableError,
    TableFile,
    check_unpacked,
)
from vlmgauge.tables.text import (
    RowError,
    csv_records,
    json_lines,
    json_object,
    json_values,
    unique_keys,
)
from vlmgauge.tables.workbook import read_workbook

BATCH_ROWS = 16
"""How many rows of an Arrow table are in memory at once, where they may hold images."""
_BATCH_BYTES = 100_000_000
# A comment or a code fence is not JSON, but the error for it should be about JSON.
_PREAMBLE = r"\s*+(?:(?://|#|```).*+\s*+)*+"
# A spreadsheet runs text that starts like a formula, and an empty cell means no value. An
# apostrophe keeps both as text, and so must itself be escaped.
_NEEDS_APOSTROPHE = re.compile(r"[=+\-@'\s]|\Z")

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or has a password. Save it as a plain .xlsx",
    b"\x1f\x8b": "compressed with gzip. Unpack it",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with git lfs pull",
}

Row = Mapping[str, Any]
Located = tuple[str, Row | RowError]


class KnownColumns(NamedTuple):
    known: tuple[str, ...]
    headers: tuple[tuple[str, ...], ...]
    """A line of CSV is the header if it has all the names of one of these."""

    def likeness(self, names: Sequence[str]) -> tuple[bool]:
        return (any(set(header) <= set(map(column_name, names)) for header in self.headers),)


def read_table(
    source: TableFile,
    likeness: Likeness,
    decoder: json.JSONDecoder,
    is_record: Callable[[Sequence[str]], bool] | None = None,
) -> RawTable:
    """With `is_record`, which tells a record by its keys, one JSON object may hold them all."""
    for signature, what in _UNSUPPORTED.items():
        if source.signature.startswith(signature):
            raise DatasetError(f"{source.name} is {what}.")
    if source.signature.startswith(b"PAR1"):
        return read_parquet(source)
    if source.signature.startswith(ZIP_SIGNATURE):
        return read_workbook(source, likeness)
    if is_record and (records := json_object(source, decoder, is_record)):
        return RawTable("JSON", lambda _: records())
    if not re.match(_PREAMBLE + r'(?:\{\s*+["\'}]|\[\s*+[{\]])', source.head):
        return _read_csv(source, likeness)
    if re.match(_PREAMBLE + r"(?:\[|\{[ \t]*\n)", source.head):
        return RawTable("JSON", lambda _: json_values(source, decoder))
    return RawTable("JSON Lines", lambda _: json_lines(source, decoder))


def read_rows(path: Path, columns: KnownColumns) -> Iterator[Located]:
    """Each row or its fault, with where it is, for a table whose columns have fixed names."""
    content = path.read_bytes()  # It may be a pipe, which can be read only once.
    if not content.strip():
        return
    source = TableFile(path.name, lambda: io.BytesIO(content))
    table = read_table(source, columns.likeness, json.JSONDecoder(object_pairs_hook=unique_keys))
    is_grid = table.format in ("CSV", "TSV", "xlsx")
    names = [column_name(name) for name in table.header or ()]
    if is_grid and not any(columns.likeness(names)):
        wanted = ", or ".join(" and ".join(header) for header in columns.headers)
        raise InputError(
            f"it is not JSON Lines, Parquet, or CSV or xlsx with a header that names {wanted}."
        )
    if repeated := [name for name in columns.known if names.count(name) > 1]:
        raise InputError(f"its header names the column {repeated[0]} twice.")
    written = dict(zip(names, table.header or (), strict=True))
    records = table.records([written[name] for name in columns.known if name in names])
    for number, (line, value, fault, _) in enumerate(records, 1):
        # The entries of an array may share a line, and a place must tell them apart.
        place = f"entry {number}" if table.format == "JSON" else line
        if fault or (not is_grid and not isinstance(value, dict)):
            yield place, RowError(fault.removesuffix(".") if fault else "it is not a JSON object")
        elif not is_grid:
            yield place, {column_name(key): cell for key, cell in value.items()} if names else value
        elif table.format == "xlsx":
            yield place, _from_sheet(dict(zip(names, value, strict=False)), columns.known)
        elif any(map(str.strip, value[len(names) :])) or any(names[len(value) :]):
            yield place, RowError(f"it has {len(value)} columns, not {len(names)}")
        else:
            yield place, dict(zip(names, map(_from_csv, value), strict=False))


def column_name(name: str) -> str:
    return "_".join(name.lower().split())


def spreadsheet_text(text: str) -> str:
    """The text as a CSV cell that no spreadsheet runs or trims, and that `read_rows` restores."""
    return f"'{text}" if _NEEDS_APOSTROPHE.match(text) or text[-1].isspace() else text


def _from_csv(cell: str) -> str | None:
    cell = cell.lstrip(" ")
    if cell.startswith("'") and spreadsheet_text(cell[1:]) == cell:
        return cell[1:]
    return cell.strip() or None


def _from_sheet(cells: Row, known: Sequence[str]) -> Row | RowError:
    row: dict[str, object] = {}
    for name in filter(cells.__contains__, known):
        if isinstance(cell := cells[name], Unreadable):
            return RowError(f"its {name} {cell.cause.removesuffix('.')}")
        # The number and not its text, since a format may show a probability as 1.0.
        row[name] = cell.value if isinstance(cell, ShownNumber) else cell and _from_csv(cell)
    return row


def _read_csv(source: TableFile, likeness: Likeness) -> RawTable:
    head = [f"{line}\n" for line in source.head.split("\n")[:HEADER_SEARCH_ROWS]]
    candidates = []
    for above, line in enumerate(head):
        for separator in "\t,;|" if line.strip() else "":
            with suppress(DatasetError):  # Its quotes do not fit this separator.
                names = next(csv_records(enumerate(head[above:]), separator, source)).value
                candidates.append((above, separator, names))
    if not candidates:
        raise NotATableError(f"{source.name} has no header in its first {len(head)} lines.")
    above, separator, names = max(candidates, key=lambda candidate: likeness(candidate[2]))
    if any(map(str.strip, head[:above])):
        note = f"The header of {source.name} is on line {above + 1}; nothing above it is read."
        source.notes[note] = None

    def records(_: object) -> Iterator[RawRow]:
        every = csv_records(islice(source.lines(), above, None), separator, source)
        return (record for record in islice(every, 1, None) if any(map(str.strip, record.value)))

    return RawTable("TSV" if separator == "\t" else "CSV", records, names)


def read_parquet(source: TableFile) -> RawTable:
    def records(columns: Sequence[str]) -> Iterator[RawRow]:
        with _open_parquet(source) as file:
            size = 20_000
            if source.limits:
                # A value stored once can fill every row of a batch, so large groups get small ones.
                largest = _largest_group(file.metadata, columns, source, source.limits)
                size = max(1, min(BATCH_ROWS, _BATCH_BYTES // largest))
            batches = file.iter_batches(size, columns=columns, use_threads=False)
            yield from arrow_records(batches, columns)

    with _open_parquet(source) as file:
        schema = file.schema_arrow
        return RawTable("Parquet", records, schema.names, file.metadata.num_rows, schema.metadata)


def arrow_records(batches: Iterator[Any], columns: Sequence[str]) -> Iterator[RawRow]:
    rows = (row for batch in batches for row in batch.select(columns).to_pylist())
    return (RawRow(f"row {number}", row) for number, row in enumerate(rows, 1))


@contextmanager
def _open_parquet(source: TableFile) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # With a buffer and no read-ahead, a row group of any size is read a page at a time.
        with source.open() as file:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
        raise DatasetError(f"{source.name} is a damaged Parquet file: {error}") from None


def _largest_group(metadata: Any, columns: Sequence[str], source: TableFile, limits: Limits) -> int:
    """The unpacked bytes of the largest row group, once the declared sizes have been checked."""
    sizes, inflated = [1], 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        chunks = [
            chunk
            for chunk in map(group.column, range(group.num_columns))
            if any(f"{chunk.path_in_schema}.".startswith(f"{column}.") for column in columns)
        ]
        rows = max(1, group.num_rows)
        sizes.append(sum(chunk.total_uncompressed_size for chunk in chunks))
        if sizes[-1] > rows * source.max_row_size:
            raise source.row_too_large()
        if any(chunk.num_values > rows * MAX_LIST_ENTRIES for chunk in chunks):
            raise DatasetError(
                f"{source.name} has a list of more than {MAX_LIST_ENTRIES:,} entries."
            )
        inflated += sum(
            chunk.total_uncompressed_size
            for chunk in chunks
            if chunk.total_uncompressed_size > MAX_RATIO * chunk.total_compressed_size
        )
    check_unpacked(source.name, sum(sizes), limits, is_bomb=inflated > HARMLESS_BYTES)
    return max(sizes)
