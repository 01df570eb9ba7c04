"""What Prometheus scrapes. Quality figures are read from the store, so they survive a restart."""

from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client import Counter
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from vlmgauge.core.names import as_label
from vlmgauge.core.summary import Estimate
from vlmgauge.core.verdicts import Verdict
from vlmgauge.metrics.registry import metric_named
from vlmgauge_services.evaluator.monitoring.series import Series, SeriesIndex
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.evaluator.store.findings import EVENTS
from vlmgauge_services.evaluator.store.series import Figures

_SLICE_LABELS = {
    "corruption": ("corruption",),
    "severity": ("severity",),
    "condition": ("corruption", "severity"),
}


class Gauges(dict[str, GaugeMetricFamily]):
    def set(self, name: str, words: str, labels: dict[str, str], value: float | None) -> None:
        """A figure that does not exist has no sample, and is never 0."""
        if value is not None:
            if name not in self:
                self[name] = GaugeMetricFamily(f"vlmgauge_{name}", words)
            self[name].samples.append(Sample(self[name].name, labels, value))


class QualityGauges(Collector):
    def __init__(self, store: Store, index: SeriesIndex, max_series: int) -> None:
        self._store = store
        self._index = index
        self._max_series = max_series

    def collect(self) -> Iterator[GaugeMetricFamily]:
        every = self._index.all()
        shown = every[: self._max_series]
        figures = self._read(shown)
        gauges = Gauges()
        words = "Series beyond VLMGAUGE_MAX_SERIES, which have no figures here."
        gauges.set("series_left_out", words, {}, len(every) - len(shown))
        for line in {series.labels.line for series in shown if series.named}:
            gauges.set("named_line", "1 for a line that was given a name.", {"line": line}, 1)
        for series in shown:
            labels = series.labels._asdict()
            latest, baseline, estimate = (
                figures.get(stamp.id) if stamp else None
                for stamp in (series.latest, series.baseline, series.estimate)
            )
            if latest:
                words = "1 if the series has a baseline. Without one it has no drift."
                gauges.set("has_baseline", words, labels, bool(baseline))
                _set_finished(gauges, labels, latest, baseline)
                _set_slices(gauges, labels, latest)
            if estimate and series.estimate:
                _set_estimates(gauges, labels | {"state": series.estimate.state}, estimate)
            if judged := latest or estimate:
                _set_judges(gauges, labels, judged)
            if series.gate:
                for verdict in get_args(Verdict):
                    given = series.gate.verdict == verdict
                    words = "1 for the verdict of the latest gate or monitor run."
                    gauges.set("verdict", words, labels | {"verdict": verdict}, given)
        yield from gauges.values()

    def _read(self, shown: list[Series]) -> dict[str, Figures]:
        wanted = {it.id for one in shown for it in (one.latest, one.baseline, one.estimate) if it}
        running = {run.id: Figures.of(run, {}) for run in self._store.runs.running()}
        return self._store.runs.series.figures(list(wanted)) | running


def _set_finished(
    gauges: Gauges, labels: dict[str, str], latest: Figures, baseline: Figures | None
) -> None:
    for name, now in _exported(latest):
        title, then = metric_named(name).label, None
        # An edit to a plug-in's metric is no drift in the model.
        if baseline and baseline.identities.get(name) == latest.identities.get(name):
            then = baseline.metrics.get(name, Estimate()).value
        drift = None if now.value is None or then is None else now.value - then
        for suffix, words, value in (
            ("", "in the latest run that scored its whole grid", now.value),
            ("_low", "the low end of its 95% interval", now.low),
            ("_high", "the high end of its 95% interval", now.high),
            ("_baseline", "in the pinned baseline", then),
            ("_drift", "the latest whole run minus the pinned baseline", drift),
        ):
            gauges.set(name + suffix, f"{title}: {words}.", labels, value)
    words = "When the latest whole run finished."
    gauges.set("last_run_timestamp_seconds", words, labels, latest.finished_at)
    if latest.metrics.get("ras", Estimate()).value is not None:
        words = "Conditions under which accuracy rose while RAS is negative."
        gauges.set("illusory_gains", words, labels, latest.illusory_gains)


def _set_slices(gauges: Gauges, labels: dict[str, str], latest: Figures) -> None:
    for dimension, names in _SLICE_LABELS.items():
        slices = latest.slices[dimension]
        words = {
            name: f"{metric_named(name).label}: by {dimension}, in the latest whole run."
            for name in set().union(*slices.values())
        }
        for value, figures in slices.items():
            # The clean condition has no severity in its name.
            parts = (*value.rsplit(":", len(names) - 1), "0")
            sliced = labels | dict(zip(names, map(as_label, parts), strict=False))
            for name, figure in figures.items():
                gauges.set(f"{name}_by_{dimension}", words[name], sliced, figure)


def _set_judges(gauges: Gauges, labels: dict[str, str], judged: Figures) -> None:
    for role in judged.judged_roles:
        measured = [one for one in judged.judge_agreement if one.role == role]
        words = "1 if the judge of this figure was measured against people, and otherwise 0."
        gauges.set("judge_measured", words, labels | {"role": role}, bool(measured))
        for one in measured:
            words = "The judge's balanced accuracy against people's labels. Chance is 0.5."
            named = labels | {"role": role, "labels": as_label(one.labels)}
            gauges.set("judge_balanced_accuracy", words, named, one.balanced_accuracy.value)


def _set_estimates(gauges: Gauges, labels: dict[str, str], estimate: Figures) -> None:
    for name, figure in _exported(estimate):
        words = f"{metric_named(name).label}: estimated from part of the grid."
        gauges.set(f"{name}_estimate", words, labels, figure.value)
    words = "The share of the grid that the estimates rest on."
    gauges.set("estimate_progress_ratio", words, labels, estimate.progress)


def _exported(figures: Figures) -> list[tuple[str, Estimate]]:
    return [(name, it) for name, it in figures.metrics.items() if metric_named(name).exported]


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
        findings = self._store.monitors.findings
        words = "Findings that the webhook has not taken, and that will be sent again."
        refused = sum(count for count, _ in findings.refused().values())
        gauges.set("undelivered_findings", words, {}, refused)
        current = findings.current()
        for monitor in (stored.monitor for stored in self._store.monitors.page()):
            assert monitor.created_at is not None
            for name, words, value in (
                ("interval_seconds", "The time between its runs.", monitor.interval_seconds),
                (
                    "trouble",
                    "1 if it is overdue, or its last turn was no pass.",
                    bool(monitor.trouble),
                ),
                (
                    "last_success_timestamp_seconds",
                    "When a run of it last scored its whole grid, or else when it was created.",
                    (monitor.succeeded_at or monitor.created_at).timestamp(),
                ),
            ):
                gauges.set(f"monitor_{name}", words, {"monitor": monitor.name}, value)
            for event in EVENTS:
                words = "1 while a finding of this kind stands, and for at least 15 minutes."
                labels = {"monitor": monitor.name, "event": event}
                gauges.set("monitor_finding", words, labels, (monitor.name, event) in current)
        yield from gauges.values()
