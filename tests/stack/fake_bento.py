"""The fake model as a hosted service, for the supervisor to start."""

from tests.stack.fake_model import FakeBackend
from vlmgauge.v1 import model_pb2
from vlmgauge_services.hosting.bento import HostedService
from vlmgauge_services.model.servicer import ModelServicer


async def _open(settings, registry):
    return ModelServicer(settings, FakeBackend())


hosted = HostedService("model", model_pb2.DESCRIPTOR.services_by_name["ModelService"], _open)
