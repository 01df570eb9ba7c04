import pytest
from prometheus_client import CollectorRegistry

from tests.monitoring.receivers import receiver
from vlmgauge_services.evaluator.monitoring.gauges import OperationGauges, QualityGauges
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.runs import scheduler


@pytest.fixture(autouse=True)
def _quick_ticks(monkeypatch):
    monkeypatch.setattr(scheduler, "_TICK_SECONDS", 0.05)
    monkeypatch.setattr("vlmgauge_services.evaluator.monitoring.webhook._RETRY_SECONDS", 0.1)


@pytest.fixture
def webhook():
    with receiver() as server:
        yield server


@pytest.fixture
def scraper():
    """Makes a function that gives the values of a stack's gauge, where its labels match."""

    def make(stack, max_series=200):
        registry, store = CollectorRegistry(), stack.store
        registry.register(QualityGauges(store, SeriesIndex(store), max_series))
        registry.register(OperationGauges(store, lambda: 0))

        def values(name, **labels):
            return [
                sample.value
                for family in registry.collect()
                for sample in family.samples
                if sample.name == f"vlmgauge_{name}" and labels.items() <= sample.labels.items()
            ]

        return values

    return make
