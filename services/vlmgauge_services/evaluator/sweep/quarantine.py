"""Finds the item, or the stage of a run, that keeps killing the evaluator.

A process that is killed leaves no word of why, so a run that has met a death stores what it is
about to do. If the evaluator dies again, that work is next done alone in the process, and only
deaths during it then are strikes. Work that passes is cleared. A run that has met no death stores
nothing and waits for no one.

A piece of work during which a service dies three more times is the cause. If that is an item, its
remaining cells fail, saying which service died: all of them, or the corrupted ones for the
corruption service. If it is anything else, such as loading the checkpoint, the run fails. A clean
stop and a service that is merely down count against nothing, and resuming gives the items of an
incomplete run five more tries.
"""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext

from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.peers.crashes import STRIKES, CrashError, Suspect
from vlmgauge_services.evaluator.store.deaths import Deaths
from vlmgauge_services.evaluator.store.leases import Lease
from vlmgauge_services.evaluator.store.runs import StoredRun
from vlmgauge_services.evaluator.sweep.steps import LOOKUPS_AT_ONCE

logger = logging.getLogger(__name__)

_SCORING = "scoring"
_ITEM = "working on item "
_ADVICE = (
    "If it was killed for memory, use --max-side, give it more, or lower "
    "VLMGAUGE_EVALUATOR_MEMORY_BYTES. Otherwise see its log, and check any plug-in."
)


class EvaluatorCrashError(CrashError):
    """A run's own work, and no one item, keeps killing the evaluator."""


class Quarantine:
    """For one attempt at a run, or at both sides of a gate. It does nothing unless it is opened."""

    def __init__(self, context: Context) -> None:
        self.suspects: dict[Hashable, Suspect] = defaultdict(Suspect)
        """For the deaths of the other services, which this process outlives and need not store."""
        self._context = context
        self._lease: Lease | None = None
        """Set for as long as what is in hand is stored."""
        self._corrupts = False
        self._counts: Counter[str] = Counter()
        self._in_hand: str | None = None
        self._is_alone = False
        # As many as can have been started, and not stored, when the evaluator died.
        self._cells_to_pass = LOOKUPS_AT_ONCE + context.settings.cells_in_flight

    async def open(self, stored: StoredRun, lease: Lease) -> None:
        """`stored` is the run as it was before this attempt took it."""
        # A process that stops in good order gives up its leases.
        died = stored.abandoned and stored.lease_holder is not None
        deaths = await asyncio.to_thread(self._context.store.deaths.find, lease.run_id)
        if not (died or deaths):
            return
        # A run that had ended was asked to go on, and so tries everything again.
        if deaths and stored.abandoned:
            self._counts.update(deaths.counts)
            if died and (work := deaths.in_hand):
                logger.warning("The evaluator died while this run was %s.", work)
                self._counts[work] += 1
                if self._is_guilty(work):
                    # With the cause found, the other items need not go one by one.
                    del self._counts[_SCORING]
        for work in self._counts:
            if self._is_guilty(work) and not work.startswith(_ITEM):
                raise EvaluatorCrashError(self._cause(work))
        self._lease = lease
        self._corrupts = bool(stored.run.spec and stored.run.spec.corrupts)
        await self._note(None)
        if not stored.abandoned:
            self._lease = None

    @property
    def one_by_one(self) -> bool:
        """Whether items must be examined one at a time, since any of them may be the cause."""
        return self._counts[_SCORING] > 0

    def verdict(self, item_id: str) -> str | None:
        """Why the item must not be tried again."""
        work = f"{_ITEM}{item_id!r}"
        return self._cause(work) if self._is_guilty(work) else None

    def stage(self, work: str) -> AbstractAsyncContextManager[None]:
        """For work that is no one item's. Its name ends the words "while the run was"."""
        return self._trying(work, alone=self._counts[work] > 0)

    def examining(self, item_id: str) -> AbstractAsyncContextManager[None]:
        """For work on one item, with nothing else of the run under way."""
        if self.verdict(item_id) or not (self.one_by_one or self._is_alone):
            return nullcontext()
        return self._trying(f"{_ITEM}{item_id!r}", alone=True)

    @asynccontextmanager
    async def scoring(self) -> AsyncIterator[None]:
        """For work on many items at once."""
        await self._note(_SCORING)
        yield
        await self._note(None)

    async def passed(self, cells: int) -> None:
        """Ends the quarantine once the run is past all that it can have died of."""
        self._cells_to_pass -= cells
        if self._cells_to_pass <= 0 and (lease := self._lease):
            self._lease = None
            guilty = {work: n for work, n in self._counts.items() if self._is_guilty(work)}
            self._counts = Counter(guilty)
            await asyncio.to_thread(self._context.store.deaths.save, lease, Deaths(counts=guilty))

    @asynccontextmanager
    async def _trying(self, work: str, *, alone: bool) -> AsyncIterator[None]:
        outer, was_alone = self._in_hand, self._is_alone
        async with AsyncExitStack() as stack:
            if alone:
                await stack.enter_async_context(self._context.memory.alone())
                # A death during a long wait for a service would say nothing of this work.
                await self._context.model.wait_until_up()
                if self._corrupts:
                    await self._context.corruption.wait_until_up()
            self._is_alone = alone
            await self._note(work)
            # After an error the note stays, and so covers the work of ending the run.
            yield
            self._is_alone = was_alone
            del self._counts[work]
            await self._note(outer)

    async def _note(self, work: str | None) -> None:
        self._in_hand = work
        if self._lease:
            deaths = Deaths(in_hand=work, counts=dict(self._counts))
            await asyncio.to_thread(self._context.store.deaths.save, self._lease, deaths)

    def _is_guilty(self, work: str) -> bool:
        # An item is noted only when it is alone. A stage's first death is in company.
        return self._counts[work] >= STRIKES + (not work.startswith(_ITEM))

    def _cause(self, work: str) -> str:
        return (
            f"The evaluator died {STRIKES} times in a row while the run was {work}, with nothing "
            f"else in hand. {_ADVICE}"
        )
