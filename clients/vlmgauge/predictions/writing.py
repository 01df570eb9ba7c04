"""Writes a predictions file whole, or not at all."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from vlmgauge.core.errors import InputError, StorageError
from vlmgauge.predictions import formats
from vlmgauge.predictions.record import Predictions
from vlmgauge.predictions.rows import to_rows

_WRITERS = {".csv": formats.write_csv, ".parquet": formats.write_parquet}
_BAD_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


def write_predictions(predictions: Predictions, path: str | os.PathLike[str]) -> None:
    """Write CSV or Parquet if the name ends so, and otherwise JSON Lines."""
    path = Path(path)
    write = _WRITERS.get(path.suffix.lower(), formats.write_json_lines)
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
