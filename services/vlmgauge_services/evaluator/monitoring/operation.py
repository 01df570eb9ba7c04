"""What the evaluator shows Prometheus of its own work: cells, runs and monitors."""

from collections.abc import Callable, Iterator

from prometheus_client import Counter
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from vlmgauge_services.evaluator.monitoring.gauges import Gauges
from vlmgauge_services.evaluator.store import Store

CELLS = Counter(
    "vlmgauge_cells", "Cells that were stored, by how they came.", ("outcome",), registry=None
)
# A counter that first appears above zero hides its first rise from `rate`.
for _outcome in ("computed", "cached", "failed"):
    CELLS.labels(_outcome)


class OperationGauges(Collector):
    def __init__(self, store: Store, active_runs: Callable[[], int]) -> None:
        self._store = store
        self._active_runs = active_runs

    def collect(self) -> Iterator[Metric]:
        yield from CELLS.collect()
        gauges = Gauges()
        gauges.set("active_runs", "Runs that this evaluator works on.", {}, self._active_runs())
        for monitor in (stored.monitor for stored in self._store.monitors.page()):
            assert monitor.created_at is not None
            for name, words, value in (
                ("interval_seconds", "The time between its runs.", monitor.interval_seconds),
                ("trouble", "1 if its latest run went wrong.", bool(monitor.trouble)),
                (
                    "last_success_timestamp_seconds",
                    "When a run of it last scored its whole grid, or else when it was created.",
                    (monitor.succeeded_at or monitor.created_at).timestamp(),
                ),
            ):
                gauges.set(f"monitor_{name}", words, {"monitor": monitor.name}, value)
        yield from gauges.values()
