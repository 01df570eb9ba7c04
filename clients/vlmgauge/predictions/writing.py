"""Writes a predictions file as JSON Lines, CSV or Parquet: whole, or not at all."""

import csv
import io
import itertools
import json
import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, BinaryIO

from vlmgauge.core.errors import InputError, StorageError
from vlmgauge.predictions.record import Predictions
from vlmgauge.predictions.rows import (
    CELL_FIELDS,
    FILE_FIELDS,
    FLAG_FIELDS,
    OBJECT_FIELDS,
    TEXT_FIELDS,
    to_rows,
)
from vlmgauge.tables.reader import Row, spreadsheet_text

_COLUMNS = (*CELL_FIELDS, *FILE_FIELDS)
_ALWAYS_WRITTEN = ("corruption",)
_ROW_GROUP = 20_000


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
        "answers": pa.list_(pa.string()),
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


def _to_csv(value: Any) -> str:
    if value is None:
        return ""
    return spreadsheet_text(value) if isinstance(value, str) else json.dumps(value, allow_nan=False)


_WRITERS = {".csv": write_csv, ".parquet": write_parquet}
_BAD_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


def write_predictions(predictions: Predictions, path: str | os.PathLike[str]) -> None:
    """Write CSV or Parquet if the name ends so, and otherwise JSON Lines.

    The file is replaced whole or not at all, and `read_predictions` gives back the same cells.

    Examples:
        >>> vlmgauge.write_predictions(vlmgauge.read_predictions("run.jsonl"), "run.parquet")
    """
    path = Path(path)
    write = _WRITERS.get(path.suffix.lower(), write_json_lines)
    write_whole(path, lambda file: write(to_rows(predictions), file))


def write_whole(path: Path, write: Callable[[BinaryIO], object]) -> None:
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device must be written to, not replaced.
            with path.open("wb") as file:
                write(file)
            return
        target = path.resolve()
        draft = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with draft.open("xb") as file:
                write(file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        kind = InputError if isinstance(error, _BAD_PATH) else StorageError
        raise kind(f"Cannot write {path}: {error.strerror or error}.") from None
