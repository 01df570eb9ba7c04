"""How long the evaluator's pages take with 2,000 stored runs on the full grid."""

import json
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import httpx

from tests.pages.site import Site
from tests.stack.fake_model import write_checkpoint
from tests.stack.samples import write_dataset

RUNS = 2000
SHORT_LINES = 100
REPEATS = 5


def _seconds(client: httpx.Client, path: str) -> float:
    started = time.perf_counter()
    client.get(path).raise_for_status()
    return time.perf_counter() - started


def measure() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        site = Site(home=folder / "home")
        try:
            run = site.client.run(
                write_checkpoint(folder / "model"), write_dataset(folder / "data")
            )
            for number in range(RUNS - 1):
                # Half are in one line, whose history is then as long as one gets.
                line = "main" if number % 2 else f"line-{number // 2 % SHORT_LINES}"
                site.store_copy(run, line, revision=f"step-{number}")
            paths = {
                "runs": "/runs",
                "lines": "/lines",
                "history": "/history?line=main",
                "short_history": "/history?line=line-0",
                "report_poll": f"/runs/{run.id}?live",
            }
            with httpx.Client(base_url=site.url, trust_env=False, timeout=600) as client:
                return {"first_page_seconds": _seconds(client, "/runs")} | {
                    f"{page}_seconds": median(_seconds(client, path) for _ in range(REPEATS))
                    for page, path in paths.items()
                }
        finally:
            site.close()


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
