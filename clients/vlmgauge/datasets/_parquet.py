"""Parquet files and other Arrow tables, read a few rows at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vlmgauge.datasets._columns import Layout
from vlmgauge.datasets._paths import Folder
from vlmgauge.datasets._tables import Reading, Row, Table, require_columns
from vlmgauge.errors import DatasetError

BATCH_ROWS = 16


def read_parquet(path: Path, name: str, folder: Folder, reading: Reading) -> Table:
    with _open(path, name) as file:
        layout = reading.layout(file.schema_arrow.names)
        require_columns(layout, name)
        columns = [layout.names[position] for position in sorted(layout.used)]
        _check_sizes(file.metadata, columns, name, reading)
        count, labels = file.metadata.num_rows, _class_labels(file.schema_arrow.metadata)

    def rows() -> Iterator[Row]:
        with _open(path, name) as file:
            batches = file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
            yield from arrow_rows(batches, layout, labels)

    return Table(name, "Parquet", rows(), folder, typed=True, count=count)


def arrow_rows(
    batches: Iterable[Any], layout: Layout, labels: Mapping[str, Sequence[str]]
) -> Iterator[Row]:
    """`labels` has the names behind the integers of each Hugging Face `ClassLabel` column."""
    columns = [layout.names[position] for position in sorted(layout.used)]
    records = (record for batch in batches for record in batch.select(columns).to_pylist())
    for number, record in enumerate(records, 1):
        for column, names in labels.items():
            if isinstance(code := record.get(column), int):
                record[column] = names[code] if 0 <= code < len(names) else None
        yield Row(f"row {number}", layout, [record.get(column) for column in layout.names])


@contextmanager
def _open(path: Path, name: str) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        # With a buffer and no read-ahead, a row group of any size is read a page at a time.
        with path.open("rb") as file:
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
        raise DatasetError(f"{name} is a damaged Parquet file: {error}") from None


def _check_sizes(metadata: Any, columns: list[str], name: str, reading: Reading) -> None:
    total = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        size = sum(
            chunk.total_uncompressed_size
            for chunk in map(group.column, range(group.num_columns))
            if any(f"{chunk.path_in_schema}.".startswith(f"{column}.") for column in columns)
        )
        if size > max(1, group.num_rows) * reading.max_row_size:
            raise reading.row_too_large(name)
        total += size
    if total > reading.limits.max_unpacked_bytes:
        raise DatasetError(
            f"{name} would unpack to {total:,} bytes, past the limit of "
            f"{reading.limits.max_unpacked_bytes:,} (VLMGAUGE_MAX_UNPACKED_BYTES)."
        )


def _class_labels(metadata: Mapping[bytes, bytes] | None) -> dict[str, list[str]]:
    try:
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        return {
            column: list(feature["names"])
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        return {}  # Written by something else, so its integers are plain integers.
