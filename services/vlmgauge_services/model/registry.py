"""Keeps a bounded number of checkpoints in memory, and loads the others on demand."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from cachetools import LRUCache

from vlmgauge.errors import UnavailableError
from vlmgauge_services.model.backend import Backend, Checkpoint, LoadedModel, ModelInfo

_log = logging.getLogger(__name__)
_T = TypeVar("_T")


@dataclass
class _Slot:
    loading: asyncio.Task[LoadedModel]
    users: int = 0

    @property
    def model(self) -> LoadedModel | None:
        return self.loading.result() if _succeeded(self.loading) else None


class Registry:
    def __init__(self, backend: Backend, capacity: int) -> None:
        self._backend = backend
        self._capacity = capacity
        # The least recently used comes first.
        self._slots: OrderedDict[Checkpoint, _Slot] = OrderedDict()
        self._pinned: LRUCache[Checkpoint, asyncio.Task[Checkpoint]] = LRUCache(256)
        self._vacancy = asyncio.Event()
        self._closed = False

    def loaded(self) -> list[ModelInfo]:
        return [slot.model.info for slot in self._slots.values() if slot.model]

    @asynccontextmanager
    async def use(self, checkpoint: Checkpoint) -> AsyncIterator[LoadedModel]:
        """The loaded checkpoint, which is not evicted until the block ends."""
        slot = await self._claim(await self._resolved(checkpoint))
        try:
            yield await self._shared(slot.loading)
        finally:
            slot.users -= 1
            self._vacancy.set()

    async def close(self) -> None:
        self._closed = True
        self._vacancy.set()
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
            return await self._backend.resolve(checkpoint)
        if checkpoint in self._slots:
            return checkpoint
        # A digest fixes the answer, so one look at the files serves every call that names it.
        task = self._pinned.get(checkpoint)
        if task is None or (task.done() and not _succeeded(task)):
            task = self._pinned[checkpoint] = asyncio.create_task(self._backend.resolve(checkpoint))
            task.add_done_callback(_succeeded)
        return await self._shared(task)

    async def _claim(self, checkpoint: Checkpoint) -> _Slot:
        while True:
            self._check_open()
            if slot := self._slots.get(checkpoint) or self._start_loading(checkpoint):
                self._slots.move_to_end(checkpoint)
                slot.users += 1
                return slot
            self._vacancy.clear()
            await self._vacancy.wait()

    def _start_loading(self, checkpoint: Checkpoint) -> _Slot | None:
        evicted = None
        if len(self._slots) >= self._capacity:
            idle = (key for key, slot in self._slots.items() if slot.model and not slot.users)
            if (oldest := next(idle, None)) is None:
                return None
            evicted = self._slots.pop(oldest).model
        slot = self._slots[checkpoint] = _Slot(asyncio.create_task(self._load(checkpoint, evicted)))
        slot.loading.add_done_callback(partial(self._load_ended, checkpoint))
        return slot

    async def _load(self, checkpoint: Checkpoint, evicted: LoadedModel | None) -> LoadedModel:
        if evicted:
            _log.info("Unloading %s to make room.", evicted.info.checkpoint.name)
            await evicted.close()
        _log.info("Loading %s.", checkpoint.name)
        return await self._backend.load(checkpoint)

    def _load_ended(self, checkpoint: Checkpoint, loading: asyncio.Task[LoadedModel]) -> None:
        if not _succeeded(loading):
            self._slots.pop(checkpoint, None)
        self._vacancy.set()

    async def _shared(self, task: asyncio.Task[_T]) -> _T:
        """Await a task that other calls share, and that cancelling this one must not stop."""
        if not task.done():
            await asyncio.wait([task])
        self._check_open()
        return task.result()

    def _check_open(self) -> None:
        if self._closed:
            raise UnavailableError("The model service is shutting down.")


def _succeeded(task: asyncio.Task[_T]) -> bool:
    return task.done() and not task.cancelled() and task.exception() is None
