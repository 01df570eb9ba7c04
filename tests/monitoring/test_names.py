"""Names are refused when something is created, and never when it is read."""

import dataclasses
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from prometheus_client import CollectorRegistry

from tests.metrics.synthetic import make_cells
from tests.monitoring.turns import DAILY
from tests.release import homes
from vlmgauge import Comparison, InputError, Policy, Rule
from vlmgauge.core.monitors import Publication
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.settings import Settings
from vlmgauge.core.summary import CellCounts, Estimate
from vlmgauge.predictions import Predictions
from vlmgauge_services.evaluator.monitoring.gauges import QualityGauges
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.runs.results import import_run
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.hosting.exposition import exposition

HUGE = "x" * 100_000


@pytest.mark.parametrize("database_url", [None])
def test_a_run_or_monitor_with_a_huge_name(stack, command, fake_checkpoint, questions):
    client, server = stack.client, ("--server", stack.addresses["evaluator"])
    what = ("--model", fake_checkpoint, "--dataset", questions, *server)
    refused = command("run", *what, "--line", HUGE)
    assert (refused.code, len(refused.err) < 1000) == (2, True)
    assert "100,000 characters" in refused.err
    for field, limit in (
        ("line", 200),
        ("revision", 1000),
        ("adapter", 1000),
        ("request_id", 1000),
    ):
        with pytest.raises(InputError, match=f"^{field}: .* at most {limit:,}"):
            client.create_run(fake_checkpoint, questions, **{field: "x" * (limit + 1)})
    with pytest.raises(InputError, match=r"^model: "):
        client.create_run(f"team/{'x' * 1000}", questions)
    with pytest.raises(InputError, match=r"^a key of processor_options: "):
        client.create_run(fake_checkpoint, questions, processor_options={HUGE: "1"})
    with pytest.raises(InputError, match=r"^line: "):
        client.set_monitor("nightly", fake_checkpoint, questions, line=HUGE, **DAILY)
    policy = Policy(rules=[Rule(metric=HUGE, floor=0)])
    with pytest.raises(InputError, match=r"^metric: "):
        client.set_monitor("nightly", fake_checkpoint, questions, policy=policy, **DAILY)
    with pytest.raises(InputError, match=r"^.{,250} cannot name a monitor"):
        client.set_monitor(HUGE, fake_checkpoint, questions, **DAILY)
    assert (client.list_runs(), client.list_monitors()) == ([], {})
    # A prompt is text, and no name.
    run = client.run(
        fake_checkpoint, questions, corruptions="none", line="x" * 200, system_prompt="y " * 2000
    )
    assert run.state == "succeeded"


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("publication", "line", "x" * 201),
        ("publication", "source_run", HUGE),
        ("publication", "comparison", Comparison(verdict="pass", metrics={HUGE: Estimate()})),
        ("provenance", "model", HUGE),
        ("provenance", "dataset_name", "x" * 201),
        ("provenance", "metrics", {HUGE: "1"}),
        ("cell", "corruption", "x" * 201),
        ("cell", "category", HUGE),
        ("cell", "task_values", {HUGE: 1.0}),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_published_run_with_a_huge_name(part, field, value, tmp_path):
    changes = {"publication": {}, "provenance": {}, "cell": {}, part: {field: value}}
    *cells, last = make_cells(2)
    cells.append(dataclasses.replace(last, **changes["cell"]))
    counts = CellCounts(planned=len(cells), computed=len(cells))
    predictions = Predictions(cells, Provenance(**changes["provenance"]), counts)
    fields = {"line": "main", "source_run": "run-1", "finished_at": datetime.now(UTC)}
    with closing(Store(Settings(home=tmp_path))) as store:
        with pytest.raises(InputError, match=r"characters. Use one of at most"):
            import_run(store, predictions, Publication(**fields | changes["publication"]))
        assert list(store.runs.every()) == []


def test_a_released_store_with_huge_lines_opens_and_exports_short_ones(tmp_path):
    release = homes.RELEASES[0]
    home = homes.restore(release, tmp_path / "home")
    lines = {}
    with closing(sqlite3.connect(home / "store.db")) as database, database:
        for name in ("choice", "gate"):
            run = homes.read_json(release / f"exported/runs/{name}.json")
            lines[run["id"]] = HUGE + name
            spec = json.dumps(run["spec"] | {"line": HUGE + name})
            database.execute("UPDATE runs SET spec = ? WHERE id = ?", [spec, run["id"]])
    with closing(Store(Settings(home=home))) as store:
        assert {it: store.runs.get(it).run.spec.line for it in lines} == lines
        index = SeriesIndex(store)
        labels = {index.of(store.runs.get(it).run).labels.line for it in lines}
        (registry := CollectorRegistry()).register(QualityGauges(store, index, 200))
        page = exposition(registry).decode()
    assert [len(label) for label in labels] == [200, 200]
    assert all(f'vlmgauge_named_line{{line="{label}"}} 1.0' in page for label in labels)
    assert max(map(len, page.splitlines())) < 400
