"""Datasets: their items, and their image files, stored once each under their digest."""

import hashlib
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import ImageError, NotFoundError, StorageError
from vlmgauge.core.images import describe_image
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.settings import Settings
from vlmgauge.datasets import ReadReport, StoredDataset, dataset_digest
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.claims import Claims
from vlmgauge_services.evaluator.store.database import Database, in_chunks

_totals = tables.totals
_OF_IMAGES = _totals.c.name == "images"
_SCRATCH_PREFIX = "tmp"


def scratch_folder(home: Path) -> Path:
    """Where a dataset's file lies while it is received and read."""
    return home / "scratch"


class ImageStore:
    """Finding or adding an image claims it, so no prune takes it before it is put to use."""

    def __init__(self, database: Database, folder: Path, settings: Settings) -> None:
        self._database = database
        self._claims = Claims(database)
        self._folder = folder
        self._settings = settings

    def find(self, blobs: Sequence[str]) -> dict[str, ImageRef]:
        """Those that are stored. One whose file is lost counts as missing, so it is sent again."""
        found: dict[str, ImageRef] = {}
        for chunk in in_chunks(blobs):
            query = sa.select(tables.images).where(tables.images.c.blob.in_(chunk))
            with self._claims.claiming() as connection:
                rows = connection.execute(query).all()
                self._claims.write(connection, [row.blob for row in rows])
            found |= {
                row.blob: ImageRef(**row._mapping) for row in rows if self.path(row.blob).is_file()
            }
        return found

    def add(self, data: bytes, image: ImageRef | None = None) -> ImageRef:
        """Store a file. Pass `image` only if this process has already decoded it."""
        image = image or describe_image(data, self._settings)
        with self._database.reading() as connection:
            is_counted = connection.scalar(sa.select(sa.exists().where(_OF_IMAGES)))
        if not is_counted:
            self.recount()
        # The row comes first. A prune removes only files that have one, since others may belong
        # to another database that was used with this home.
        insert = self._database.insert(tables.images).values(asdict(image)).on_conflict_do_nothing()
        with self._claims.claiming() as connection:
            self._claims.write(connection, [image.blob])
            if connection.scalar(insert.returning(tables.images.c.blob)):
                self._take_room(connection, len(data))
        self._write(self.path(image.blob), data)
        return image

    def read(self, image: ImageRef) -> bytes:
        path = self.path(image.blob)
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

    def path(self, blob: str) -> Path:
        return self._folder / blob[:2] / blob

    def scratch_folders(self) -> list[Path]:
        """Of images that are being written, or were when their process died."""
        return list(self._folder.glob(f"*/{_SCRATCH_PREFIX}*/"))

    def measure(self) -> tuple[int, int]:
        """The number of files, and their bytes."""
        count = size = 0
        for path in self._folder.glob("*/[0-9a-f]*"):
            with suppress(FileNotFoundError):  # It has just been pruned.
                count, size = count + 1, size + path.stat().st_size
        return count, size

    def recount(self) -> None:
        """Sets what counts against the quota to what is on the disk."""
        _, size = self.measure()
        insert = self._database.insert(_totals).values(name="images", bytes=size)
        with self._database.writing() as connection:
            connection.execute(
                insert.on_conflict_do_update(index_elements=["name"], set_={"bytes": size})
            )

    def _take_room(self, connection: sa.Connection, size: int) -> None:
        grown = sa.update(_totals).where(_OF_IMAGES).values(bytes=_totals.c.bytes + size)
        limit = self._settings.image_storage_bytes
        if connection.execute(grown.returning(_totals.c.bytes)).scalar_one() > limit:
            raise StorageError(
                f"Images would take over {limit:,} bytes (VLMGAUGE_IMAGE_STORAGE_BYTES). Make room "
                "with `vlmgauge prune`, or raise that setting."
            )

    def _write(self, path: Path, data: bytes) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=path.parent) as scratch:
                partial = Path(scratch, "partial")
                with partial.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
        except OSError as error:
            raise StorageError(f"Cannot write to {self._folder}: {error.strerror}.") from None


_ITEM = TypeAdapter(Item)


class DatasetStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str, items: Sequence[Item], report: ReadReport) -> StoredDataset:
        stored_report = report.model_dump(mode="json")
        # Unlike the digest, the id tells orders apart, since `limit` takes the first items.
        item_digests = [digest_of(_stored(item)) for item in items]
        dataset_id = "ds-" + digest_of([name, stored_report, item_digests])[:24]
        row = {
            "id": dataset_id,
            "name": name,
            "digest": dataset_digest(items),
            "item_count": len(items),
            "report": stored_report,
            "created_at": time.time(),
        }
        insert = self._database.insert(tables.datasets).values(row).on_conflict_do_nothing()
        # Even if it is there already: the caller is about to start a run on it.
        Claims(self._database).add([dataset_id])
        with self._database.writing() as connection:
            if connection.execute(insert.returning(tables.datasets.c.id)).first():
                for positions in in_chunks(range(len(items))):
                    connection.execute(
                        sa.insert(tables.items).values(dataset_id=dataset_id),
                        [{"position": n, "item": _stored(items[n])} for n in positions],
                    )
        return self.get(dataset_id)

    def get(self, dataset_id: str) -> StoredDataset:
        query = sa.select(tables.datasets).where(tables.datasets.c.id == dataset_id)
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        if row is None:
            raise NotFoundError(
                f"There is no dataset {dataset_id!r}. Upload the file, and use the id that you get."
            )
        return StoredDataset.model_validate(dict(row._mapping))

    def items(self, dataset_id: str, limit: int | None = None) -> list[Item]:
        query = (
            sa.select(tables.items.c.item)
            .where(tables.items.c.dataset_id == dataset_id)
            .order_by(tables.items.c.position)
            .limit(limit)
        )
        with self._database.reading() as connection:
            return [_ITEM.validate_python(item) for item in connection.scalars(query)]


def _stored(item: Item) -> Any:
    # Without an empty field, a dataset keeps the id that it had before the field existed.
    unused = {
        name for name in ("edits", "answers", "system", "variants") if not getattr(item, name)
    }
    return _ITEM.dump_python(item, mode="json", exclude=unused)
