"""A run's report, and the lists, items and images that its page asks for.

Making a report reads every cell. So it is made once, and stored with the index of its cells.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cachetools import TTLCache

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import InputError, NotFoundError, StateError, StorageError
from vlmgauge.core.items import Item
from vlmgauge.core.records import validate
from vlmgauge.core.runs import Run
from vlmgauge.metrics.registry import METRICS, added_metrics
from vlmgauge.predictions import Predictions
from vlmgauge.report.exhibits import Exhibit, Shot, Source
from vlmgauge.report.explorer.index import CellIndex
from vlmgauge.report.explorer.listing import View
from vlmgauge.report.gallery import Suppliers
from vlmgauge.report.rendering import Report, code_digest, render_item
from vlmgauge.report.writing import stored_result, subject_of
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.runs import results
from vlmgauge_services.evaluator.runs.exhibits import find_exhibits
from vlmgauge_services.evaluator.runs.items import asked_items
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.evaluator.store.reports import StoredReport

logger = logging.getLogger(__name__)

# The report of a run this large takes too long to keep a reader before a blank page.
_MANY_CELLS = 20_000
_PATIENCE_SECONDS = 1.0
_KEPT, _KEPT_SECONDS = 4, 300


class _Made(NamedTuple):
    page: bytes
    cell_index: CellIndex


class Reports:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._made: TTLCache[str, _Made] = TTLCache(_KEPT, _KEPT_SECONDS)
        self._making: dict[str, asyncio.Task[_Made]] = {}
        # Making one holds all of its cells. A small one need not wait for a large one, though.
        self._turns: dict[bool, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def page(self, run: Run) -> bytes | None:
        """None while that of a large run is being made."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS if _is_large(run) else None):
                return (await self._find(await self._sides(run.id))).page
        except TimeoutError:
            return None

    async def file(self, run: Run) -> bytes:
        loop = asyncio.get_running_loop()
        async with self._turns[_is_large(run)]:
            return await asyncio.to_thread(lambda: self._report(run.id, loop).file())

    async def index(self, run_id: str) -> CellIndex:
        return (await self._find(await self._sides(run_id))).cell_index

    async def item(self, run_id: str, item_id: str) -> bytes:
        sides = await self._sides(run_id)
        index = (await self._find(sides)).cell_index
        return await asyncio.to_thread(self._item, sides, index, item_id)

    async def exhibit(self, run_id: str, query: View) -> Exhibit:
        if unknown := sorted(query.keys() - Shot.model_fields.keys()):
            raise InputError(f"An image is not named by {', '.join(unknown)}.")
        (exhibit,) = await find_exhibits(self._context, run_id, [validate(dict(query), Shot)])
        return exhibit

    async def _sides(self, run_id: str) -> list[Run]:
        """The run's baseline if it is stored, and then the run."""

        def read() -> list[Run]:
            if not (found := list(self._store.runs.briefs([run_id]))):
                raise NotFoundError(f"There is no run {run_id!r}.")
            _check_ended(found[0])
            return [*self._store.runs.briefs([found[0].baseline_run]), *found]

        return await asyncio.to_thread(read)

    async def _find(self, sides: Sequence[Run]) -> _Made:
        key = _key(sides)
        if made := self._made.get(key):
            return made
        if key not in self._making:
            self._making[key] = asyncio.create_task(self._load_or_make(sides[-1], key))
        task = self._making[key]
        try:
            # The work goes on for the next request, if this one gives up.
            return await asyncio.shield(task)
        finally:
            # A failure stays until a reader has been told of it.
            if task.done():
                self._making.pop(key, None)

    async def _load_or_make(self, run: Run, key: str) -> _Made:
        if (made := await asyncio.to_thread(self._load, run.id, key)) is None:
            async with self._turns[_is_large(run)]:
                made = await asyncio.to_thread(self._make, run.id, key, asyncio.get_running_loop())
        self._made[key] = made
        del self._making[key]
        return made

    def _load(self, run_id: str, key: str) -> _Made | None:
        stored = self._store.reports.find(run_id, key)
        return _Made(stored.page, CellIndex.from_bytes(stored.cell_index)) if stored else None

    def _make(self, run_id: str, key: str, loop: asyncio.AbstractEventLoop) -> _Made:
        report = self._report(run_id, loop)
        made = _Made(report.served(), report.index)
        try:
            # One that lacks its items may have them next time.
            if report.gallery.items or not report.gallery.suppliers.any:
                stored = StoredReport(made.page, made.cell_index.to_bytes())
                self._store.reports.replace(run_id, key, stored)
        except StorageError as error:
            logger.warning("The report of run %s was not kept. %s", run_id, error)
        return made

    def _report(self, run_id: str, loop: asyncio.AbstractEventLoop) -> Report:
        stored = _StoredRuns(self._store)

        def exhibits(run_id: str, shots: Sequence[Shot], shot_bytes: int) -> list[Exhibit]:
            finding = find_exhibits(self._context, run_id, shots, shot_bytes)
            return asyncio.run_coroutine_threadsafe(finding, loop).result()

        subject = subject_of(stored_result(stored, run_id), runs=stored)
        return Report(subject, Source(stored.items, exhibits))

    def _item(self, sides: Sequence[Run], index: CellIndex, item_id: str) -> bytes:
        if item_id not in index.ids:
            raise NotFoundError(f"This report has no item {item_id!r}.")
        roles = index.legend.roles
        runs = dict(zip(roles, sides[-len(roles) :], strict=True))
        keys = [index.key(row) for row in index.rows_of(index.ids.index(item_id))]
        cells = [self._store.cells.find(run.id, keys) for run in runs.values()]
        suppliers = Suppliers({role: run.id for role, run in runs.items() if run.spec})
        spec = next((run.spec for run in reversed(runs.values()) if run.spec), None)
        item = asked_items(self._store, spec).get(item_id) if spec else None
        return render_item(suppliers, roles, cells, item)


class _StoredRuns:
    def __init__(self, store: Store) -> None:
        self._store = store

    def get_run(self, run_id: str) -> Run:
        return self._store.runs.get(run_id).run

    def predictions(self, run_id: str) -> Predictions:
        _check_ended(run := self.get_run(run_id))
        return results.predictions_of(self._store, run)

    def items(self, dataset_id: str, run_id: str) -> Iterable[Item]:
        spec = self.get_run(run_id).spec
        return asked_items(self._store, spec).values() if spec else ()


def _check_ended(run: Run) -> None:
    if not run.ended:
        raise StateError(f"Run {run.id} has no report while it is {run.state}.")


def _is_large(run: Run) -> bool:
    return run.summary.cells.done > _MANY_CELLS


def _key(sides: Sequence[Run]) -> str:
    metrics = {name: METRICS.identity(name) for name in added_metrics(METRICS)}
    return digest_of([code_digest(), metrics, [run.model_dump(mode="json") for run in sides]])
