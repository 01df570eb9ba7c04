"""What the model service shows Prometheus: its queue, its batches and its GPUs' memory."""

from collections.abc import Iterator
from contextlib import suppress

import pynvml
from prometheus_client import CollectorRegistry, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

QUEUE_DEPTH = Gauge(
    "vlmgauge_model_queue_depth", "Calls to models that are waiting or running.", registry=None
)
BATCH_SIZE = Histogram(
    "vlmgauge_model_batch_size",
    "Prompts in one pass of a model.",
    buckets=(1, 2, 4, 8, 16, 32, 64, 128, 256),
    registry=None,
)


def export_gauges(registry: CollectorRegistry) -> None:
    for collector in (QUEUE_DEPTH, BATCH_SIZE, _GpuMemory()):
        registry.register(collector)


class _GpuMemory(Collector):
    """Asks the driver, since torch would not count an engine in a child process."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        used = GaugeMetricFamily(
            "vlmgauge_gpu_memory_bytes", "Memory in use on a GPU, by any process.", labels=["gpu"]
        )
        # A machine with no NVIDIA driver has no samples.
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            try:
                for index in range(pynvml.nvmlDeviceGetCount()):
                    gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
                    used.add_metric([str(index)], pynvml.nvmlDeviceGetMemoryInfo(gpu).used)
            finally:
                pynvml.nvmlShutdown()
        yield used
