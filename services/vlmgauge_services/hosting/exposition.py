"""Writes the /metrics page: the same bytes as prometheus_client's `generate_latest`, sooner.

That function escapes and checks every label of every sample anew. 200 series on the full grid are
over 100,000 gauge samples with a few hundred different labels, so here each is escaped once.
"""

from copy import copy
from dataclasses import dataclass
from functools import cache

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString


@dataclass
class _OneFamily(Collector):
    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


def exposition(registry: Collector) -> bytes:
    """The names of gauges and of their labels must need no quoting, as all of ours do not."""

    @cache
    def written(label: tuple[str, str]) -> str:
        name, value = label
        escaped = value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
        return f'{name}="{escaped}"'

    parts = []
    for family in registry.collect():
        lines = []
        if family.type == "gauge":
            for sample in family.samples:
                labels = ",".join(map(written, sorted(sample.labels.items())))
                name = f"{sample.name}{{{labels}}}" if labels else sample.name
                lines.append(f"{name} {floatToGoString(sample.value)}\n")  # type: ignore[no-untyped-call]
            # The library still writes its HELP and TYPE.
            family = copy(family)
            family.samples = []
        parts += [generate_latest(_OneFamily(family)), "".join(lines).encode()]
    return b"".join(parts)
