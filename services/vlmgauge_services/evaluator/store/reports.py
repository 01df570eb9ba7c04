"""The served report of each run that someone has opened. Any can be made again from its cells."""

import zlib
from typing import NamedTuple

import sqlalchemy as sa

from vlmgauge_services.evaluator.store import tables
from vlmgauge_services.evaluator.store.database import Database

_reports = tables.reports


class StoredReport(NamedTuple):
    page: bytes
    cell_index: bytes


class ReportStore:
    """A key is a digest of all that decides a report."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, run_id: str, key: str) -> StoredReport | None:
        query = sa.select(_reports).where(_reports.c.run_id == run_id, _reports.c.key == key)
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        return StoredReport(zlib.decompress(row.page), row.cell_index) if row else None

    def replace(self, run_id: str, key: str, report: StoredReport) -> None:
        values = {"key": key, "page": zlib.compress(report.page), "cell_index": report.cell_index}
        insert = self._database.insert(_reports).values(run_id=run_id, **values)
        with self._database.writing() as connection:
            connection.execute(insert.on_conflict_do_update(index_elements=["run_id"], set_=values))
