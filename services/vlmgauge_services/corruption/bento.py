"""The corruption service, as BentoML hosts it."""

from prometheus_client import CollectorRegistry

from vlmgauge.core.settings import Settings
from vlmgauge.v1 import corruption_pb2
from vlmgauge_services.corruption.servicer import CorruptionServicer
from vlmgauge_services.hosting.bento import HostedService


async def _open(settings: Settings, registry: CollectorRegistry) -> CorruptionServicer:
    return CorruptionServicer()


hosted = HostedService(
    "corruption",
    corruption_pb2.DESCRIPTOR.services_by_name["CorruptionService"],
    _open,
    max_request_bytes=lambda settings: settings.max_image_pixels * 3 + 2**20,
)
service = hosted.service
