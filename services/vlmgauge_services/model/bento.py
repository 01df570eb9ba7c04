"""The model service, as BentoML hosts it."""

from prometheus_client import CollectorRegistry

from vlmgauge.core.settings import Settings
from vlmgauge.v1 import model_pb2
from vlmgauge_services.hosting.bento import HostedService
from vlmgauge_services.model.gauges import export_gauges
from vlmgauge_services.model.servicer import ModelServicer


async def _open(settings: Settings, registry: CollectorRegistry) -> ModelServicer:
    export_gauges(registry)
    return ModelServicer(settings)


hosted = HostedService("model", model_pb2.DESCRIPTOR.services_by_name["ModelService"], _open)
service = hosted.service
