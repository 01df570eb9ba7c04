"""Decides which checkpoints share an engine: a base, and the LoRA adapters that fit it.

They share if they have the same dtype, processor and processor options, if the adapters are
safetensors that touch only the language model's layers, and if their ranks need the same room: up
to 64, 128, 256, 320 or 512. An adapter that was saved with a processor counts as having another. A
base that ran alone before any of its adapters was named keeps an engine of its own.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from cachetools import LRUCache

from vlmgauge.core.errors import ModelError
from vlmgauge_services.model.backend import Checkpoint, SharedWeights
from vlmgauge_services.model.backends.vllm.engine import Engine
from vlmgauge_services.model.backends.vllm.lease import Lease, SharedEngine
from vlmgauge_services.model.backends.vllm.lora import adapts_only_language_layers, room_for_rank
from vlmgauge_services.model.checkpoints.sources import Fetched
from vlmgauge_services.model.threads import in_daemon_thread

_log = logging.getLogger(__name__)


class Engines:
    """LoRA is turned on when an engine starts or never, and takes memory and time.

    So a base makes room for adapters only once one of them has been resolved, as in a gate.
    """

    def __init__(self) -> None:
        # An engine measures the free memory as it starts, and another would disturb that.
        self._starting = asyncio.Lock()
        self._by_key: WeakValueDictionary[str, SharedEngine] = WeakValueDictionary()
        self._latest_rank: LRUCache[str, int] = LRUCache(1024)
        self._failed_to_start: set[str] = set()

    async def shared_weights(
        self, checkpoint: Checkpoint, fetched: Fetched, memory_share: float
    ) -> SharedWeights | None:
        """For the pool, which counts the memory of checkpoints with one key only once."""
        # Everything but the rank that an engine's files and arguments depend on.
        digests = fetched.base.digest, fetched.processor_source.digest
        base = repr((*digests, checkpoint.dtype, checkpoint.processor_options))
        if adapter := fetched.tuning:
            # One that vLLM refuses goes to transformers, where it takes memory of its own.
            if not await in_daemon_thread(lambda: adapts_only_language_layers(adapter)):
                return None
            self._latest_rank[base] = room_for_rank(adapter)
        if base not in self._latest_rank:
            return None
        key = f"vllm {base} {self._latest_rank[base]}"
        return None if key in self._failed_to_start else SharedWeights(key, memory_share)

    async def lease(
        self, checkpoint: Checkpoint, fetched: Fetched, start: Callable[[int], Awaitable[Engine]]
    ) -> Lease:
        """A connected one. `start` takes the LoRA rank to make room for, which is 0 for none."""
        if checkpoint.shared:
            key = checkpoint.shared.key
            shared = self._by_key.setdefault(key, SharedEngine())
            try:
                return await self._connect(shared, fetched, start, int(key.rpartition(" ")[2]), key)
            except ModelError as error:
                if fetched.tuning:
                    raise
                # vLLM runs some architectures only without LoRA.
                _log.warning("%s Trying %s with no room for adapters.", error, checkpoint.name)
        rank = room_for_rank(fetched.tuning) if fetched.tuning else 0
        return await self._connect(SharedEngine(), fetched, start, rank, None)

    async def _connect(
        self,
        shared: SharedEngine,
        fetched: Fetched,
        start: Callable[[int], Awaitable[Engine]],
        rank: int,
        key: str | None,
    ) -> Lease:
        async def start_in_turn() -> Engine:
            async with self._starting:
                try:
                    return await start(rank)
                except ModelError:
                    if key:
                        self._failed_to_start.add(key)
                    raise

        lease = Lease(shared, fetched, start_in_turn)
        try:
            await lease.connect()
        except BaseException:
            await lease.close()
            raise
        return lease
