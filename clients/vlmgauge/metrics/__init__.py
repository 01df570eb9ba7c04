"""The figures of a run, as pure functions of its cells. docs/metrics.md defines each one."""

from vlmgauge.metrics.registry import METRICS, Metric
from vlmgauge.metrics.running import RunningMetrics
from vlmgauge.metrics.summarize import summarize

__all__ = ["METRICS", "Metric", "RunningMetrics", "summarize"]
