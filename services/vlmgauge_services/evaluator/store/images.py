"""Image files, stored once each under their digest."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import sqlalchemy as sa

from vlmgauge.core.errors import ImageError, StorageError
from vlmgauge.core.images import describe_image
from vlmgauge.core.items import ImageRef
from vlmgauge.core.settings import Limits
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.database import Database, in_chunks


class ImageStore:
    def __init__(self, database: Database, folder: Path, limits: Limits) -> None:
        self._database = database
        self._folder = folder
        self._limits = limits

    def find(self, blobs: Sequence[str]) -> dict[str, ImageRef]:
        """Those that are stored. One whose file is lost counts as missing, so it is sent again."""
        with self._database.reading() as connection:
            return {
                row.blob: ImageRef(**row._mapping)
                for chunk in in_chunks(blobs)
                for row in connection.execute(
                    sa.select(tables.images).where(tables.images.c.blob.in_(chunk))
                )
                if self._path(row.blob).is_file()
            }

    def add(self, data: bytes, image: ImageRef | None = None) -> ImageRef:
        """Store a file. Pass `image` only if this process has already decoded it."""
        image = image or describe_image(data, self._limits)
        self._write(self._path(image.blob), data)
        with self._database.writing() as connection:
            statement = self._database.insert(tables.images).on_conflict_do_nothing()
            connection.execute(statement, asdict(image))
        return image

    def read(self, image: ImageRef) -> bytes:
        path = self._path(image.blob)
        try:
            data = path.read_bytes()
        except FileNotFoundError:
            raise ImageError(
                f"The stored image {path} is gone. Upload the dataset again."
            ) from None
        except OSError as error:
            raise StorageError(f"Cannot read {path}: {error.strerror}.") from None
        if hashlib.sha256(data).hexdigest() != image.blob:
            raise ImageError(
                f"The stored image {path} is damaged. Delete it, and upload the dataset again."
            )
        return data

    def _path(self, blob: str) -> Path:
        return self._folder / blob[:2] / blob

    def _write(self, path: Path, data: bytes) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                partial = Path(scratch, "partial")
                with partial.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
        except OSError as error:
            raise StorageError(f"Cannot write to {self._folder}: {error.strerror}.") from None
