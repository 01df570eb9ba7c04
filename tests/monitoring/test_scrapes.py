"""A scrape reads what was stored for it. benchmarks/many_runs.py times one."""

from contextlib import closing

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Histogram, generate_latest

from tests.release import homes
from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.monitoring.gauges import OperationGauges, QualityGauges
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.store import Store, tables
from vlmgauge_services.hosting.exposition import exposition


def registry_of(store):
    registry = CollectorRegistry()
    registry.register(QualityGauges(store, SeriesIndex(store), 200))
    registry.register(OperationGauges(store, lambda: 0))
    return registry


def test_the_first_after_an_upgrade_reads_no_run(tmp_path):
    release = homes.RELEASES[0]
    run = homes.read_json(release / "exported/runs/rotations.json")
    with closing(Store(Settings(home=homes.restore(release, tmp_path / "home")))) as store:
        # Any reading of a run would now fail.
        with store.database.writing() as connection:
            connection.execute(sa.update(tables.runs).values(summary=0, provenance=0))
        samples = [one for family in registry_of(store).collect() for one in family.samples]
    values = [one.value for one in samples if one.name == "vlmgauge_clean_accuracy"]
    assert run["summary"]["metrics"]["clean_accuracy"]["value"] in values
    assert any(one.name == "vlmgauge_ras_by_condition" for one in samples)


def test_the_page_is_what_the_library_would_write(stack, fake_checkpoint, questions):
    for line in ('a "quoted"\\ line\nof é', "with\0NUL"):
        stack.client.run(fake_checkpoint, questions, corruptions="fog", severities=[1], line=line)
    registry = registry_of(stack.store)
    Histogram("waits", "Not a gauge.", registry=registry).observe(0.2)
    page = exposition(registry)
    assert page == generate_latest(registry)
    assert r'line="a \"quoted\"\\ line\nof é"' in page.decode()
    assert 'line="withNUL…' in page.decode()
