"""What Prometheus scrapes. Quality figures are read from the store, so they survive a restart."""

from collections.abc import Callable, Iterator, Mapping
from typing import get_args

from prometheus_client import Counter
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from vlmgauge.core.runs import Run
from vlmgauge.core.summary import Estimate
from vlmgauge.core.verdicts import Verdict
from vlmgauge.metrics.registry import metric_named
from vlmgauge_services.evaluator.monitoring.series import Series, SeriesIndex
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.evaluator.store.runs import Stamp

_SLICE_LABELS = {
    "corruption": ("corruption",),
    "severity": ("severity",),
    "condition": ("corruption", "severity"),
}


class Gauges(dict[str, GaugeMetricFamily]):
    def set(self, name: str, words: str, labels: Mapping[str, str], value: float | None) -> None:
        """A figure that does not exist has no sample, and is never 0."""
        if value is not None:
            if name not in self:
                self[name] = GaugeMetricFamily(f"vlmgauge_{name}", words, labels=list(labels))
            self[name].add_metric(list(labels.values()), value)


class QualityGauges(Collector):
    def __init__(self, store: Store, index: SeriesIndex, max_series: int) -> None:
        self._store = store
        self._index = index
        self._max_series = max_series
        self._ended: dict[Stamp, Run] = {}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        every = self._index.all()
        shown = every[: self._max_series]
        runs = self._read(shown)
        gauges = Gauges()
        words = "Series beyond VLMGAUGE_MAX_SERIES, which have no figures here."
        gauges.set("series_left_out", words, {}, len(every) - len(shown))
        for line in {series.labels.line for series in shown if series.named}:
            gauges.set("named_line", "1 for a line that was given a name.", {"line": line}, 1)
        for series in shown:
            labels = series.labels._asdict()
            if latest := runs.get(series.latest):
                _set_finished(gauges, labels, latest, runs.get(series.baseline))
                _set_slices(gauges, labels, latest)
            if estimate := runs.get(series.estimate):
                _set_estimates(gauges, labels, estimate)
            if shown_run := latest or estimate:
                _set_judges(gauges, labels, shown_run)
            if (gate := runs.get(series.gate)) and gate.comparison:
                for verdict in get_args(Verdict):
                    given = gate.comparison.verdict == verdict
                    words = "1 for the verdict of the latest gate or monitor run."
                    gauges.set("verdict", words, labels | {"verdict": verdict}, given)
        yield from gauges.values()

    def _read(self, shown: list[Series]) -> dict[Stamp | None, Run]:
        """Reads a run again only if it has changed since the last scrape."""
        wanted = {s for one in shown for s in (one.latest, one.baseline, one.estimate, one.gate)}
        runs: dict[Stamp | None, Run] = {}
        for stamp in filter(None, wanted):
            if run := self._ended.get(stamp):
                runs[stamp] = run
            elif (stored := self._store.runs.find(stamp.id)) and stored.run.state == stamp.state:
                runs[stamp] = _exported_part(stored.run)
        self._ended = {stamp: run for stamp, run in runs.items() if stamp and run.ended}
        return runs


def _exported_part(run: Run) -> Run:
    """All the slices of a full grid take megabytes."""
    slices = {
        dimension: {
            value: {n: it for n, it in figures.items() if metric_named(n).exported == "sliced"}
            for value, figures in run.summary.slices.get(dimension, {}).items()
        }
        for dimension in _SLICE_LABELS
    }
    comparison = run.comparison and run.comparison.model_copy(update={"slices": {}})
    summary = run.summary.model_copy(update={"slices": slices})
    return run.model_copy(update={"summary": summary, "comparison": comparison})


def _set_finished(gauges: Gauges, labels: dict[str, str], run: Run, baseline: Run | None) -> None:
    for name, now in _exported(run):
        title, then = metric_named(name).label, None
        # An edit to a plug-in's metric is no drift in the model.
        if baseline and _identity(baseline, name) == _identity(run, name):
            then = _figure(baseline, name).value
        drift = None if now.value is None or then is None else now.value - then
        for suffix, words, value in (
            ("", "in the latest run that scored its whole grid", now.value),
            ("_low", "the low end of its 95% interval", now.low),
            ("_high", "the high end of its 95% interval", now.high),
            ("_baseline", "in the pinned baseline", then),
            ("_drift", "the latest whole run minus the pinned baseline", drift),
        ):
            gauges.set(name + suffix, f"{title}: {words}.", labels, value)
    assert run.finished_at is not None
    words = "When the latest whole run finished."
    gauges.set("last_run_timestamp_seconds", words, labels, run.finished_at.timestamp())
    if _figure(run, "ras").value is not None:
        words = "Conditions under which accuracy rose while RAS is negative."
        gauges.set("illusory_gains", words, labels, len(run.summary.illusory_gains))


def _set_slices(gauges: Gauges, labels: dict[str, str], run: Run) -> None:
    for dimension, names in _SLICE_LABELS.items():
        for value, figures in run.summary.slices[dimension].items():
            # The clean condition has no severity in its name.
            parts = dict(zip(names, (*value.split(":"), "0"), strict=False))
            for name, figure in figures.items():
                words = f"{metric_named(name).label}: by {dimension}, in the latest whole run."
                gauges.set(f"{name}_by_{dimension}", words, labels | parts, figure.value)


def _set_judges(gauges: Gauges, labels: dict[str, str], run: Run) -> None:
    for role in run.summary.judged_roles:
        measured = [one for one in run.summary.judge_agreement if one.role == role]
        words = "1 if the judge of this figure was measured against people, and otherwise 0."
        gauges.set("judge_measured", words, labels | {"role": role}, bool(measured))
        for one in measured:
            words = "The judge's balanced accuracy against people's labels. Chance is 0.5."
            named = labels | {"role": role, "labels": one.labels}
            gauges.set("judge_balanced_accuracy", words, named, one.balanced_accuracy.value)


def _set_estimates(gauges: Gauges, labels: dict[str, str], run: Run) -> None:
    labels = labels | {"state": run.state}
    for name, figure in _exported(run):
        words = f"{metric_named(name).label}: estimated from part of the grid."
        gauges.set(f"{name}_estimate", words, labels, figure.value)
    cells = run.summary.cells
    words = "The share of the grid that the estimates rest on."
    gauges.set("estimate_progress_ratio", words, labels, cells.done / max(cells.planned, 1))


def _exported(run: Run) -> list[tuple[str, Estimate]]:
    return [(name, it) for name, it in run.summary.metrics.items() if metric_named(name).exported]


def _identity(run: Run, metric: str) -> str | None:
    return run.provenance.metrics.get(metric) if run.provenance else None


def _figure(run: Run, name: str) -> Estimate:
    return run.summary.metrics.get(name, Estimate())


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
