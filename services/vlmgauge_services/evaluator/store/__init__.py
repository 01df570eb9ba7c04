"""Everything that the evaluator keeps: a SQL database, and a folder of image files.

Every method blocks, so call them off the event loop.
"""

from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.store.baselines import BaselineStore
from vlmgauge_services.evaluator.store.cache import ResultCache
from vlmgauge_services.evaluator.store.catalog import RunCatalog
from vlmgauge_services.evaluator.store.cells import CellStore
from vlmgauge_services.evaluator.store.database import Database
from vlmgauge_services.evaluator.store.datasets import DatasetStore, ImageStore
from vlmgauge_services.evaluator.store.deaths import DeathStore
from vlmgauge_services.evaluator.store.monitors import MonitorStore
from vlmgauge_services.evaluator.store.reports import ReportStore
from vlmgauge_services.evaluator.store.runs import RunStore


class Store:
    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings.home, settings.database_url)
        self.images = ImageStore(self.database, settings.home / "blobs", settings)
        self.datasets = DatasetStore(self.database)
        self.runs = RunStore(self.database, settings.stack_id, settings.lease_seconds)
        self.catalog = RunCatalog(self.database)
        self.cells = CellStore(self.database)
        self.deaths = DeathStore(self.database)
        self.cache = ResultCache(self.database)
        self.reports = ReportStore(self.database)
        self.baselines = BaselineStore(self.database)
        self.monitors = MonitorStore(self.database)

    def close(self) -> None:
        self.database.close()
