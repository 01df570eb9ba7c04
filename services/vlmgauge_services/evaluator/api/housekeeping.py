"""Prunes when asked or on a schedule, and keeps a prune from taking what a request names."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from google.protobuf.message import Message

from vlmgauge.core.errors import StorageError
from vlmgauge.core.housekeeping import PruneReport, PruneRules
from vlmgauge.core.runs import Run
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.housekeeping.prune import prune
from vlmgauge_services.evaluator.monitoring.series import SeriesIndex
from vlmgauge_services.evaluator.store.claims import Claims, names_in

logger = logging.getLogger(__name__)


class Housekeeper:
    def __init__(self, context: Context, series: SeriesIndex) -> None:
        self._settings = context.settings
        self._store = context.store
        self._series = series
        self._claims = Claims(context.store.database)
        # Prunes wait their turn here, since in threads they would use up the loop's shared pool.
        self._turn = asyncio.Lock()

    async def prune(self, rules: PruneRules) -> PruneReport:
        async with self._turn:
            return await asyncio.to_thread(prune, self._settings, self._store, self._series, rules)

    async def prune_on_schedule(self) -> None:
        """The first is at once, or a server that restarts often would never prune."""
        while interval := self._settings.prune_interval_seconds:
            try:
                report = await self.prune(self._settings.prune_rules)
                logger.info("Pruned %s. %s", report.removed or "nothing", " ".join(report.notes))
            except Exception:
                logger.exception("The scheduled prune failed.")
            await asyncio.sleep(interval)

    async def claim(self, request: Message) -> None:
        """Call it before looking up what the request names."""
        await asyncio.to_thread(lambda: self._claims.add(names_in(str(request))))

    async def claimed_run(self, find_or_make: Callable[[], Awaitable[Run]]) -> Run:
        """A repeated request may be answered with an old run, which its caller will then use."""
        while (run := await find_or_make()).ended:
            await asyncio.to_thread(self._claims.add, [run.id])
            if await asyncio.to_thread(self._store.runs.find, run.id):
                break
        return run

    async def claiming(self, request: Message, events: Any) -> AsyncIterator[Any]:
        """The events of work that stores no run, with what it names claimed until it ends."""
        await self.claim(request)
        renewing = asyncio.create_task(self._renew(request))
        try:
            async with aclosing(events):
                async for event in events:
                    yield event
        finally:
            renewing.cancel()

    async def _renew(self, request: Message) -> None:
        while True:
            await asyncio.sleep(self._settings.prune_grace_seconds / 4)
            try:
                await self.claim(request)
            except StorageError as error:
                logger.warning("%s", error)
