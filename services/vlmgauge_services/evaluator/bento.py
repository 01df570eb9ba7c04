"""The evaluator, as BentoML hosts it."""

import asyncio

from prometheus_client import CollectorRegistry

from vlmgauge.core.settings import Settings
from vlmgauge.v1 import evaluator_pb2
from vlmgauge_services.evaluator.api.servicer import EvaluatorServicer
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.pages import PAGES
from vlmgauge_services.evaluator.peers.corruption import CorruptionPeer
from vlmgauge_services.evaluator.peers.model import ModelPeer
from vlmgauge_services.evaluator.store import Store
from vlmgauge_services.hosting.bento import HostedService


async def _open(settings: Settings, registry: CollectorRegistry) -> EvaluatorServicer:
    store = await asyncio.to_thread(Store, settings)
    servicer = EvaluatorServicer(
        Context(settings, store, ModelPeer(settings), CorruptionPeer(settings))
    )
    servicer.export_gauges(registry)
    return servicer


hosted = HostedService(
    "evaluator",
    evaluator_pb2.DESCRIPTOR.services_by_name["EvaluatorService"],
    _open,
    # The largest request is one image, or the SDK's batch of a few megabytes.
    max_request_bytes=lambda settings: settings.max_image_bytes + 4 * 2**20,
    pages=PAGES,
)
service = hosted.service
