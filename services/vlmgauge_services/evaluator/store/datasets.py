"""Datasets and their items."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import NotFoundError
from vlmgauge.core.items import Item
from vlmgauge.datasets import ReadReport, StoredDataset, dataset_digest
from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.database import Database, in_chunks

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

    def items(self, dataset_id: str) -> list[Item]:
        query = (
            sa.select(tables.items.c.item)
            .where(tables.items.c.dataset_id == dataset_id)
            .order_by(tables.items.c.position)
        )
        with self._database.reading() as connection:
            return [_ITEM.validate_python(item) for item in connection.scalars(query)]


def _stored(item: Item) -> Any:
    # Without an empty field, a dataset keeps the id that it had before the field existed.
    return _ITEM.dump_python(item, mode="json", exclude=None if item.edits else {"edits"})
