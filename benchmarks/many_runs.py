"""What the first /metrics costs with 2,000 stored runs of the full grid, in 200 series.

The store is written in the format of the first release, so the evaluator upgrades it as it starts.
The runs have no cells, which a scrape never reads.
"""

import json
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import httpx
import psutil
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from tests.metrics.synthetic import FULL_GRID, make_run
from tests.stack.processes import ProcessStack
from vlmgauge import RunSpec, score_predictions
from vlmgauge.core.conditions import CORRUPTIONS, SEVERITIES
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator import store as store_package
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.evaluator.store.runs import new_run, result_columns

RUNS, SERIES = 2000, 200
_RELEASED_FORMAT = "3"


def _write_released_store(home: Path) -> None:
    summary = score_predictions(make_run(40, FULL_GRID))
    provenance = Provenance(
        dataset_name="questions.jsonl", corruptions=CORRUPTIONS, severities=SEVERITIES
    )
    results = result_columns(new_run(state="succeeded", summary=summary, provenance=provenance))
    config = Config()
    migrations = Path(store_package.__file__).with_name("migrations")
    config.set_main_option("script_location", str(migrations))
    engine = sa.create_engine(f"sqlite:///{home}/store.db")
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, _RELEASED_FORMAT)
        runs = sa.Table("runs", sa.MetaData(), autoload_with=connection)
        for number in range(RUNS):
            spec = RunSpec(model="team/model", dataset="ds", line=f"line-{number % SERIES}")
            at = time.time() - RUNS + number
            row = results | {"id": f"run-{number:012x}", "spec": spec.model_dump(mode="json")}
            row |= {"stack_id": "", "full_grid": False, "created_at": at, "finished_at": at}
            connection.execute(sa.insert(runs), {k: v for k, v in row.items() if v is not None})
    engine.dispose()


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def _check_seconds(home: Path) -> float:
    """What each delete pays, to learn whether its run is a baseline."""
    with closing(Store(Settings(home=home, database_url=None))) as store:
        runs, _ = store.runs.page(100, "")
        index, started = SeriesIndex(store), time.perf_counter()
        for run in runs:
            index.check_dispensable(run)
        return (time.perf_counter() - started) / len(runs)


def measure() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        _write_released_store(home := Path(folder))
        started = time.perf_counter()
        with ProcessStack(home=home) as stack:
            start_seconds = time.perf_counter() - started
            evaluator = stack.process("evaluator")
            before = _cpu_seconds(evaluator)
            page = httpx.get(f"{stack.http}/metrics", timeout=300).raise_for_status().text
            cpu_seconds = _cpu_seconds(evaluator) - before
        lines = page.splitlines()
        exported = sum(line.startswith("vlmgauge_ras_by_condition{") for line in lines)
        if exported != SERIES * len(FULL_GRID):
            raise RuntimeError(f"The page has RAS for {exported:,} conditions, and lacks the rest.")
        return {
            "runs": RUNS,
            "series": SERIES,
            "store_megabytes": (home / "store.db").stat().st_size / 1e6,
            "upgrade_and_start_seconds": start_seconds,
            "upgrade_and_start_cpu_seconds": before,
            "first_scrape_cpu_seconds": cpu_seconds,
            "samples": sum(not line.startswith("#") for line in lines),
            "page_megabytes": len(page) / 1e6,
            "delete_check_seconds": _check_seconds(home),
        }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
