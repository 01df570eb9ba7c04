"""Loads a checkpoint, and tells a run's watchers how far that has come."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from vlmgauge.core.errors import VlmgaugeError
from vlmgauge.v1.model_pb2 import Checkpoint, ListModelsRequest, ModelInfo
from vlmgauge_services.evaluator.peers import ModelPeer

_POLL_SECONDS = 0.5


async def load_reporting(
    peer: ModelPeer, checkpoint: Checkpoint, show: Callable[[str], None]
) -> ModelInfo:
    async def poll() -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            # The load itself reports a service that is down.
            with suppress(VlmgaugeError):
                models = await peer.call("ListModels", ListModelsRequest())
                if step := models.loading.get(checkpoint.name):
                    show(f"Loading {checkpoint.name}: {step}")

    show(f"Loading {checkpoint.name}")
    polling = asyncio.create_task(poll())
    try:
        return await peer.load(checkpoint)
    finally:
        polling.cancel()
