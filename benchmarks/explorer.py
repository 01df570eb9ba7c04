"""A gate's report in Chromium: a file of 849 items × 96 conditions, and served at ten times that.

The cells are simulated, and put straight into the store. The photos and their corruptions are real.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
from playwright.sync_api import Page

from benchmarks.workloads import FREE_MODEL, examples, peak_memory_mb, photos
from scripts.report_picture import chromium
from tests.metrics.synthetic import FULL_GRID, make_cells
from tests.report.samples import store_gate
from tests.stack.processes import ProcessStack
from vlmgauge import Client
from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.store import Store

ITEMS = 849
VIEWS = (
    "corruption=fog&severity=3",
    "outcome=broke",
    "outcome=mended&sort=gain",
    "category=c1&behaviour=overconfident",
    "search=picture",
    "against=clean&list=cells",
    "list=cells&page=500",
    "sort=id",
)
_SETTLED = '#cells[aria-busy="false"]'
# From a change of the address to the frame that shows it.
_TIME_A_VIEW = """async (view) => {
  const started = performance.now();
  const heard = new Promise((done) => addEventListener("hashchange", done, { once: true }));
  location.hash = `#cells?${view}`;
  await heard;
  do await new Promise(requestAnimationFrame);
  while (document.getElementById("cells").ariaBusy === "true");
  if (document.querySelector("#found.fault, #opened .caveat")) throw new Error(view);
  return performance.now() - started;
}"""


def measure() -> dict[str, Any]:
    if not shutil.which("chromium"):
        return {"skipped": "there is no chromium on the PATH"}
    return {"file": _file(), "served": _served()}


def _file() -> dict[str, float]:
    with _stored_gate(ITEMS) as (_, client, gate), tempfile.TemporaryDirectory() as folder:
        path, started = Path(folder, "gate.html"), time.perf_counter()
        client.write_report(gate, path)
        seconds = time.perf_counter() - started
        with chromium() as browser:
            figures = _browse(browser.new_page(), path.as_uri())
        return {"megabytes": path.stat().st_size / 1e6, "write_seconds": seconds, **figures}


def _served() -> dict[str, float]:
    with _stored_gate(10 * ITEMS) as (stack, _, gate):
        address, started, waits = f"{stack.http}/runs/{gate}", time.perf_counter(), []
        while True:
            response = httpx.get(address, timeout=600).raise_for_status()
            waits.append(response.elapsed.total_seconds())
            if response.status_code != httpx.codes.ACCEPTED:
                break
        making = {
            "first_making_seconds": time.perf_counter() - started,
            "longest_wait_meanwhile_seconds": max(waits),
            "peak_memory_mb": peak_memory_mb(stack.process("evaluator").pid),
        }
        # What follows is then read from the store, as it is on any later day.
        stack.process("evaluator").kill()
        _await_restart(stack.http)
        with chromium() as browser:
            return making | _browse(browser.new_page(), address)


def _await_restart(address: str) -> None:
    time.sleep(1)
    with httpx.Client(transport=httpx.HTTPTransport(retries=8)) as client:
        client.get(f"{address}/readyz", timeout=60).raise_for_status()


def _browse(page: Page, address: str) -> dict[str, float]:
    started = time.perf_counter()
    page.goto(address)
    page.wait_for_selector(_SETTLED)
    page.wait_for_selector("#entries a")
    opened = time.perf_counter()
    page.locator(".chart:visible").first.scroll_into_view_if_needed()
    page.wait_for_selector(".chart:not(.drawn):visible", state="detached")
    return {
        "open_seconds": opened - started,
        "charts_seconds": time.perf_counter() - opened,
        "slowest_filter_ms": max(page.evaluate(_TIME_A_VIEW, view) for view in VIEWS),
        "slowest_item_ms": max(page.evaluate(_TIME_A_VIEW, f"item=q{n}") for n in (1, 400, 848)),
    }


@contextmanager
def _stored_gate(items: int) -> Iterator[tuple[ProcessStack, Client, str]]:
    with (
        tempfile.TemporaryDirectory() as home,
        ProcessStack(FREE_MODEL, home=home, log_level="WARNING") as stack,
        Client(stack.grpc) as client,
    ):
        pictured = examples(photos(ITEMS))
        dataset = [replace(pictured[n % ITEMS], id=f"q{n}") for n in range(items)]
        stored = client.upload_dataset(dataset)
        template = client.run("free", stored, limit=1, corruptions="fog", answer_prefix="")
        store = Store(Settings(home=Path(home)))
        gate = store_gate(
            store,
            template,
            list(make_cells(items, FULL_GRID)),
            list(make_cells(items, FULL_GRID, jitter=0.5, harm=lambda *_: 0.5)),
        )
        store.close()
        yield stack, client, gate.id


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
