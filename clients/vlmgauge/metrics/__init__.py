"""The figures of a run, as pure functions of its cells. docs/metrics.md defines each one."""

from vlmgauge.metrics import definitions
from vlmgauge.metrics.custom import Columns, metric
from vlmgauge.metrics.registry import METRICS, Metric
from vlmgauge.metrics.running import RunningMetrics
from vlmgauge.metrics.summarize import summarize

__all__ = [
    "METRICS",
    "Columns",
    "Metric",
    "RunningMetrics",
    "definitions",
    "metric",
    "summarize",
]
