"""A model service with the fake model, and real batches for any other checkpoint."""

from pathlib import Path

from tests.stack.fake_model import FakeBackend
from vlmgauge.v1 import model_pb2
from vlmgauge_services.hosting.bento import HostedService
from vlmgauge_services.model.backends.transformers import TransformersBackend
from vlmgauge_services.model.gauges import export_gauges
from vlmgauge_services.model.servicer import ModelServicer


class _Mixed:
    def __init__(self, settings):
        self._fake, self._real = FakeBackend(), TransformersBackend(settings)

    def _for(self, checkpoint):
        return self._fake if Path(checkpoint.name, "weights.json").exists() else self._real

    async def resolve(self, checkpoint):
        return await self._for(checkpoint).resolve(checkpoint)

    async def load(self, checkpoint):
        return await self._for(checkpoint).load(checkpoint)

    async def close(self):
        await self._real.close()


async def _open(settings, registry):
    export_gauges(registry)
    return ModelServicer(settings, _Mixed(settings))


hosted = HostedService("model", model_pb2.DESCRIPTOR.services_by_name["ModelService"], _open)
