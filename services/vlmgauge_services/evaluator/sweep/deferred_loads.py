"""Puts off loading a run's models until one of its steps misses the cache.

A step's key holds what the model's load reported. So that report is cached too, under the model
service's fingerprint of all that decides it, and a later run starts from the cached one.

A run loads at its start if there is no such report: the first time, after the files, options, code,
libraries, settings or hardware have changed, and always with `--no-cache` or for a checkpoint that
falls back to another back end. One that loads otherwise than was remembered fails the run before it
computes a cell, and repeating the command then works.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import StateError
from vlmgauge.v1.instruments_pb2 import Instrument
from vlmgauge.v1.model_pb2 import Checkpoint, FingerprintModelRequest, ModelInfo
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.peers.loads import Json, Loads
from vlmgauge_services.evaluator.peers.model import CONTRACT, model_identity, reporting
from vlmgauge_services.evaluator.sweep.steps import first_cause

T = TypeVar("T")
Showing = Callable[[], AbstractContextManager[Callable[[str], None]]]
"""Gives a way to tell a run's watchers what is being done, for the length of a block."""


class DeferredLoads(Loads):
    """The models of one run, or of one side of a gate."""

    def __init__(self, context: Context, showing: Showing, *, no_cache: bool) -> None:
        super().__init__(context.model)
        self._cache = context.store.cache
        self._showing = showing
        self._no_cache = no_cache
        self._pending: list[Callable[[], Awaitable[object]]] = []
        """The loads that have been put off."""
        self._wanted = asyncio.Event()
        self._loaded = asyncio.Event()

    async def check(self, wanted: Checkpoint) -> None:
        """Fetch its files, and refuse what they show cannot be loaded. No weights are loaded."""
        async with self._reporting("Fetching and checking", wanted):
            key, _ = await self._key(wanted)
            known = key and await self._recall(key)
            # One that has been loaded here before needs no second look, which would import torch.
            # But vLLM must hear of an adapter before its base loads, to make room for it.
            if not known or known["backend"] == "vllm":
                await self._peer.resolve(wanted)

    async def checkpoint(self, wanted: Checkpoint) -> ModelInfo:
        async with self._reporting("Loading", wanted):
            key, pinned = await self._key(wanted)
        if not (key and (known := await self._recall(key))):
            model = await self._load(wanted)
            # The files may have changed since their fingerprint was taken.
            if key and model.checkpoint.digest == pinned.digest:
                await self._remember(key, model)
            return model
        model = ParseDict(known, ModelInfo(), ignore_unknown_fields=True)
        # The same files may have had other names when they were loaded.
        for naming in ("name", "revision", "adapter", "processor"):
            setattr(model.checkpoint, naming, getattr(pinned, naming))
        self._pending.append(partial(self._confirm, key, model))
        return model

    async def helpers(self, rpc: str, request: Message) -> Any:
        request = deepcopy(request)
        helpers = [value for _, value in request.ListFields() if isinstance(value, Instrument)]
        found = await self._peer.fingerprint(FingerprintModelRequest(helpers=helpers))
        if not found.fingerprint:
            return await self._peer.call(rpc, request)
        for helper, pinned in zip(helpers, found.helpers, strict=True):
            helper.CopyFrom(pinned)
        key = digest_of(["load", found.fingerprint, rpc, MessageToDict(request)])

        # Nothing need be compared: each later call names the digests, and checks any version.
        async def load() -> Any:
            with self._showing() as show:
                show(f"Loading {', '.join(helper.name for helper in helpers)}")
                response = await self._peer.call(rpc, request)
            await asyncio.to_thread(self._cache.add, {key: MessageToDict(response)})
            return response

        if (known := await self._recall(key)) is None:
            return await load()
        self._pending.append(load)
        response_type = GetMessageClass(CONTRACT.methods_by_name[rpc].output_type)
        return ParseDict(known, response_type(), ignore_unknown_fields=True)

    async def probe(
        self, model: ModelInfo, kind: str, asked: object, call: Callable[[], Awaitable[Json]]
    ) -> Json:
        if model.unpinned:
            return await call()
        key = digest_of([kind, model_identity(model), asked])
        result: Json | None = await self._recall(key)
        if result is None:
            await self.wait()
            result = await call()
            await asyncio.to_thread(self._cache.add, {key: result})
        return result

    async def during(self, work: Awaitable[T]) -> T:
        """Await work that may call `wait`.

        The loads run beside the work. A failed one therefore ends it all, where from inside it
        could be caught and taken for the fault of one cell or probe.
        """
        try:
            async with asyncio.TaskGroup() as tasks:
                loading = tasks.create_task(self._load_when_wanted())
                result = await work
                loading.cancel()
        except ExceptionGroup as errors:
            raise first_cause(errors) from errors
        return result

    async def wait(self) -> None:
        """Return once every model has been loaded, and has proved to be as it was remembered."""
        if self._pending:
            self._wanted.set()
            await self._loaded.wait()

    def drop(self) -> None:
        """The run will use none of the models that it has asked about so far."""
        self._pending.clear()

    async def _load_when_wanted(self) -> None:
        while True:
            await self._wanted.wait()
            for load in self._pending:
                await load()
            self._pending.clear()
            self._wanted.clear()
            # This wakes those who wait now, and leaves the event ready for later ones.
            self._loaded.set()
            self._loaded.clear()

    async def _key(self, wanted: Checkpoint) -> tuple[str | None, Checkpoint]:
        """Where its report is cached, if it can be, and the checkpoint with its files pinned."""
        found = await self._peer.fingerprint(FingerprintModelRequest(checkpoint=wanted))
        key = digest_of(["load", found.fingerprint]) if found.fingerprint else None
        return key, found.checkpoint

    async def _load(self, checkpoint: Checkpoint) -> ModelInfo:
        async with self._reporting("Loading", checkpoint):
            return await self._peer.load(checkpoint)

    @asynccontextmanager
    async def _reporting(self, doing: str, checkpoint: Checkpoint) -> AsyncIterator[None]:
        with self._showing() as show:
            async with reporting(self._peer, f"{doing} {checkpoint.name}", checkpoint, show):
                yield

    async def _confirm(self, key: str, recalled: ModelInfo) -> None:
        model = await self._load(recalled.checkpoint)
        await self._remember(key, model)
        if model.fell_back or model_identity(model) != model_identity(recalled):
            told = (
                f"{model.checkpoint.name} loaded otherwise than it did last time, so its results "
                "would not match the cached ones that this run began with.",
                *model.notices,
                "Repeat the run, and it will use the checkpoint as it loads now.",
            )
            raise StateError(" ".join(told))

    async def _remember(self, key: str, model: ModelInfo) -> None:
        # The cause of a fallback may be gone by the next load.
        if model.unpinned or model.fell_back:
            await asyncio.to_thread(self._cache.forget, key)
        else:
            await asyncio.to_thread(self._cache.add, {key: MessageToDict(model)})

    async def _recall(self, key: str) -> Any:
        found = {} if self._no_cache else await asyncio.to_thread(self._cache.find, [key])
        if found:
            # Marks it as used, so that pruning keeps it.
            await asyncio.to_thread(self._cache.add, found)
        return found.get(key)
