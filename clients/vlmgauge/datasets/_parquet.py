"""Parquet files and other Arrow tables, read a few rows at a time."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._archive import HARMLESS_BYTES, MAX_RATIO, bomb_error, check_unpacked_bytes
from vlmgauge.datasets._cells import MAX_LIST_ENTRIES
from vlmgauge.datasets._columns import Layout
from vlmgauge.datasets._paths import Folder
from vlmgauge.datasets._tables import Reading, Row, Table, require_columns

BATCH_ROWS = 16
_BATCH_BYTES = 100_000_000


def read_parquet(path: Path, name: str, folder: Folder, reading: Reading) -> Table:
    with _open(path, name) as file:
        layout = reading.layout(file.schema_arrow.names)
        require_columns(layout, name)
        columns = [layout.names[position] for position in sorted(layout.used)]
        largest = _largest_group(file.metadata, columns, name, reading)
        count, labels = file.metadata.num_rows, _class_labels(file.schema_arrow.metadata)
    # A value stored once can fill every row of a batch, so large groups get small batches.
    batch_rows = max(1, min(BATCH_ROWS, _BATCH_BYTES // largest))

    def rows() -> Iterator[Row]:
        with _open(path, name) as file:
            batches = file.iter_batches(batch_rows, columns=columns, use_threads=False)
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


def _largest_group(metadata: Any, columns: list[str], name: str, reading: Reading) -> int:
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
        if sizes[-1] > rows * reading.max_row_size:
            raise reading.row_too_large(name)
        if any(chunk.num_values > rows * MAX_LIST_ENTRIES for chunk in chunks):
            raise DatasetError(f"{name} has a list of more than {MAX_LIST_ENTRIES:,} entries.")
        inflated += sum(
            chunk.total_uncompressed_size
            for chunk in chunks
            if chunk.total_uncompressed_size > MAX_RATIO * chunk.total_compressed_size
        )
    check_unpacked_bytes(sum(sizes), name, reading.limits)
    if inflated > HARMLESS_BYTES:
        raise bomb_error(sum(sizes), name)
    return max(sizes)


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
