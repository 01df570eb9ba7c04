"""Resolves and connects to models at endpoints."""

from dataclasses import replace

from vlmgauge.core.errors import ModelError, StateError
from vlmgauge.core.settings import Settings
from vlmgauge_services.model.backend import Checkpoint, LoadedModel
from vlmgauge_services.model.endpoint_backend.probe import connect
from vlmgauge_services.model.endpoints import Endpoints


class EndpointBackend:
    def __init__(self, settings: Settings) -> None:
        self._endpoints = Endpoints(settings)

    async def resolve(self, checkpoint: Checkpoint) -> Checkpoint:
        remote = self._endpoints.find(checkpoint.name, checkpoint.revision)
        choices = {
            "dtype": checkpoint.dtype,
            "processor options": checkpoint.processor_options,
            "adapter": checkpoint.adapter,
            "back end": checkpoint.backend not in ("", "auto"),
        }
        if chosen := [name for name, value in choices.items() if value]:
            raise ModelError(
                f"{checkpoint.name} runs as it was deployed, so its {' and '.join(chosen)} cannot "
                "be chosen."
            )
        if checkpoint.digest not in ("", remote.digest):
            raise StateError(f"The digest {checkpoint.digest[:12]} is not {checkpoint.name}'s.")
        return replace(checkpoint, revision=remote.revision, digest=remote.digest)

    async def load(self, checkpoint: Checkpoint) -> LoadedModel:
        return await connect(checkpoint, self._endpoints.find(checkpoint.name, checkpoint.revision))

    async def close(self) -> None:
        await self._endpoints.close()
