"""Keeps checkpoints in memory within a budget, and loads the others on demand.

The checkpoints that have been idle for longest are unloaded first, and never one with a call in
progress. A base and its adapters count once, and one that is over the budget by itself loads alone.
Calls that need room wait in order. After 5 seconds, the checkpoint that was loaded first gives way,
once it has served for 30 seconds and four times as long as its load took.

A failed load fails only the calls that named it. Loading in half precision pauses the others.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from cachetools import LRUCache

from vlmgauge.core.errors import ModelError, UnavailableError
from vlmgauge_services.model import progress
from vlmgauge_services.model.backend import Backend, Checkpoint, LoadedModel, ModelInfo

_log = logging.getLogger(__name__)
_T = TypeVar("_T")

# A checkpoint whose calls always overlap is never idle. It gives way to one that has waited this
# long, but only after it has served for long enough to have been worth its load.
_PATIENCE_SECONDS = 5.0
_LEAST_STAY_SECONDS = 30.0
_LEAST_STAY_IN_LOADS = 4
# An adapter is small beside its base, and a training run may send a new one every few minutes.
_MOST_ADAPTERS = 8


@dataclass(eq=False)
class _Slot:
    checkpoint: Checkpoint
    loading: asyncio.Task[LoadedModel]
    users: int = 0
    started: float = field(default_factory=time.monotonic)
    stays_until: float = float("inf")
    draining: bool = False
    """It takes no new calls, so that it can make room."""

    @property
    def model(self) -> LoadedModel | None:
        return self.loading.result() if _succeeded(self.loading) else None

    @property
    def as_loaded(self) -> Checkpoint:
        """After a fallback to another back end, it takes other memory than was planned."""
        return self.model.info.checkpoint if self.model else self.checkpoint


class ModelPool:
    def __init__(
        self,
        backend: Backend,
        capacity: int,
        memory_share: float = 1.0,
        lifetime_seconds: float | None = None,
    ) -> None:
        """`lifetime_seconds` is for models that can change once loaded, and need no closing."""
        self.backend = backend
        self._lifetime = lifetime_seconds
        self._capacity = capacity
        self._budget = memory_share
        # The least recently used comes first.
        self._slots: OrderedDict[Checkpoint, _Slot] = OrderedDict()
        self._pinned: LRUCache[Checkpoint, asyncio.Task[Checkpoint]] = LRUCache(256)
        # Calls that wait for room, in order of arrival. Only the first may make any.
        self._queue: list[object] = []
        self._change = asyncio.Event()
        self._unloading = asyncio.Lock()
        self._closed = False

    def loaded(self) -> list[ModelInfo]:
        return [slot.model.info for slot in self._slots.values() if slot.model]

    @asynccontextmanager
    async def use(
        self, checkpoint: Checkpoint, *, as_it_is_now: bool = False
    ) -> AsyncIterator[LoadedModel]:
        """The loaded checkpoint, which is not evicted until the block ends.

        `as_it_is_now` loads a model that can change again, however recently it was loaded.
        """
        resolved = await self._resolved(checkpoint)
        self._forget_if_stale(resolved, as_it_is_now)
        slot = await self._claim(resolved)
        try:
            yield await self._shared(slot.loading)
        finally:
            slot.users -= 1
            if not slot.users:
                self._wake()

    async def close(self) -> None:
        self._closed = True
        self._wake()
        slots = list(self._slots.values())
        self._slots.clear()
        tasks = [*self._pinned.values(), *(slot.loading for slot in slots)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for slot in slots:
            if slot.model:
                await slot.model.close()

    async def _resolved(self, checkpoint: Checkpoint) -> Checkpoint:
        self._check_open()
        if not checkpoint.digest:
            return await self.backend.resolve(checkpoint)
        if slot := self._slots.get(checkpoint):
            # The caller's copy lacks the memory share, which a later load would need.
            return slot.checkpoint
        # A digest fixes the answer, so one look at the files serves every call that names it.
        task = self._pinned.get(checkpoint)
        if task is None or (task.done() and not _succeeded(task)):
            task = self._pinned[checkpoint] = asyncio.create_task(self.backend.resolve(checkpoint))
            task.add_done_callback(_succeeded)
        return await self._shared(task)

    def _forget_if_stale(self, checkpoint: Checkpoint, as_it_is_now: bool) -> None:
        slot = self._slots.get(checkpoint)
        if slot is None or slot.model is None:
            return
        if self._lifetime is None:
            is_stale = as_it_is_now and slot.model.info.unpinned
        else:
            is_stale = as_it_is_now or time.monotonic() - slot.started >= self._lifetime
        if is_stale:
            del self._slots[checkpoint]
            self._wake()

    async def _claim(self, checkpoint: Checkpoint) -> _Slot:
        self._check_open()
        slot = self._slots.get(checkpoint)
        if slot is None or slot.draining:
            slot = await self._wait_for_room(checkpoint)
        self._slots.move_to_end(checkpoint)
        slot.users += 1
        return slot

    async def _wait_for_room(self, checkpoint: Checkpoint) -> _Slot:
        if checkpoint.memory_share > 1:
            raise ModelError(
                f"{checkpoint.name} needs {checkpoint.memory_share:.0%} of the device's memory in "
                f"{checkpoint.dtype}. Use a narrower dtype, or a larger device."
            )
        self._queue.append(turn := object())
        patient_until = time.monotonic() + _PATIENCE_SECONDS
        try:
            with progress.reporting(checkpoint.name) as report:
                while True:
                    self._check_open()
                    first = self._queue[0] is turn
                    if first and checkpoint not in self._slots:
                        self._make_room(checkpoint, insist=time.monotonic() >= patient_until)
                    if (slot := self._slots.get(checkpoint)) and not slot.draining:
                        return slot
                    report("waiting for other checkpoints to make room")
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_PATIENCE_SECONDS / 5 if first else None):
                            await self._change.wait()
        finally:
            if self._queue[0] is turn:
                for other in self._slots.values():
                    other.draining = False
            self._queue.remove(turn)
            self._wake()

    def _make_room(self, checkpoint: Checkpoint, *, insist: bool) -> None:
        """Start the load if idle checkpoints can make room. If not, `insist` drains busy ones."""
        loaded = [slot for slot in self._slots.values() if slot.model]
        idle = [slot for slot in loaded if not slot.users]
        if (leaving := self._enough(idle, checkpoint)) is not None:
            for slot in leaving:
                del self._slots[slot.checkpoint]
            loading = asyncio.create_task(self._load(checkpoint, leaving))
            slot = self._slots[checkpoint] = _Slot(checkpoint, loading)
            loading.add_done_callback(partial(self._load_ended, slot))
        elif insist:
            due = [slot for slot in loaded if slot.users and slot.stays_until <= time.monotonic()]
            due.sort(key=lambda slot: slot.started)
            for slot in self._enough([*idle, *due], checkpoint) or ():
                slot.draining = True

    def _enough(self, candidates: Sequence[_Slot], wanted: Checkpoint) -> Sequence[_Slot] | None:
        """The first few candidates without which `wanted` would fit. Alone, it always does."""
        for count in range(len(candidates) + 1):
            staying = [slot for slot in self._slots.values() if slot not in candidates[:count]]
            copies, shares = _footprint([wanted, *(slot.as_loaded for slot in staying)])
            # A gate takes turns between a base and its adapter, so neither may evict the other.
            is_pair = copies == 1 and len(staying) == 1
            fits = copies <= self._capacity and round(shares, 9) <= self._budget
            if not staying or is_pair or (fits and len(staying) < _MOST_ADAPTERS + self._capacity):
                return candidates[:count]
        return None

    async def _load(self, checkpoint: Checkpoint, leaving: Sequence[_Slot]) -> LoadedModel:
        # Taken by every load, since the room that it counts on may be of another's making.
        async with self._unloading:
            for slot in leaving:
                _log.info("Unloading %s to make room.", slot.checkpoint.name)
                await slot.loading.result().close()
        _log.info("Loading %s.", checkpoint.name)
        return await self.backend.load(checkpoint)

    def _load_ended(self, slot: _Slot, loading: asyncio.Task[LoadedModel]) -> None:
        if not _succeeded(loading):
            self._slots.pop(slot.checkpoint, None)
        now = time.monotonic()
        stay = max(_LEAST_STAY_SECONDS, _LEAST_STAY_IN_LOADS * (now - slot.started))
        slot.stays_until = now + stay
        self._wake()

    def _wake(self) -> None:
        self._change.set()
        self._change = asyncio.Event()

    async def _shared(self, task: asyncio.Task[_T]) -> _T:
        """Await a task that other calls share, and that cancelling this one must not stop."""
        if not task.done():
            await asyncio.wait([task])
        self._check_open()
        return task.result()

    def _check_open(self) -> None:
        if self._closed:
            raise UnavailableError("The model service is shutting down.")


def _footprint(checkpoints: Sequence[Checkpoint]) -> tuple[int, float]:
    """How many copies of weights they need together, and what share of the device."""
    shared = [it.shared for it in checkpoints if it.shared]
    distinct = dict(shared)
    spared = sum(it.memory_share for it in shared) - sum(distinct.values())
    copies = len(checkpoints) - len(shared) + len(distinct)
    return copies, sum(it.memory_share for it in checkpoints) - spared


def _succeeded(task: asyncio.Task[_T]) -> bool:
    return task.done() and not task.cancelled() and task.exception() is None
