"""The latest figures for Prometheus. They are read from the store, so they survive a restart."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from vlmgauge.comparison import grid_of
from vlmgauge.metrics import METRICS
from vlmgauge.provenance import Provenance
from vlmgauge.runs import Run
from vlmgauge_services.evaluator.digests import digest_of
from vlmgauge_services.evaluator.store import Store

_SHOWN = (
    *("ras", "clean_accuracy", "corrupted_accuracy", "option_mass", "persuasion_accuracy"),
    *("consistency", "groundedness", "sensitivity"),
    *("consistency_coverage", "groundedness_coverage", "sensitivity_coverage"),
)
_LABELS = ("line", "dataset", "grid")
_MAX_SERIES = 200


class LatestFigures(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[GaugeMetricFamily]:
        latest = self._latest_runs()
        for name in _SHOWN:
            words = f"{METRICS[name].label}, in the latest run that scored its whole grid."
            gauge = GaugeMetricFamily(f"vlmgauge_{name}", words, labels=_LABELS)
            for labels, run in latest.items():
                estimate = run.summary.metrics.get(name)
                if estimate and estimate.value is not None:
                    gauge.add_metric(labels, estimate.value)
            yield gauge
        finished = GaugeMetricFamily(
            "vlmgauge_last_run_timestamp_seconds", "When that run finished.", labels=_LABELS
        )
        for labels, run in latest.items():
            assert run.finished_at is not None
            finished.add_metric(labels, run.finished_at.timestamp())
        yield finished

    def _latest_runs(self) -> dict[tuple[str, ...], Run]:
        latest: dict[tuple[str, ...], Run] = {}
        for run in self._store.runs.succeeded():
            assert run.spec is not None
            assert run.provenance is not None
            line = run.spec.line or run.spec.model
            latest.setdefault((line, run.provenance.dataset_name, _grid(run.provenance)), run)
            if len(latest) == _MAX_SERIES:
                break
        return latest


def _grid(provenance: Provenance) -> str:
    """Keeps a run on other items or conditions from passing for a change in the figure."""
    return digest_of(grid_of(provenance))[:8]
