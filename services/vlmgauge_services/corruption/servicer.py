"""The gRPC face of the corruption service."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from vlmgauge.core.settings import load_settings
from vlmgauge.v1 import corruption_pb2 as pb
from vlmgauge.v1.corruption_pb2_grpc import CorruptionServiceServicer
from vlmgauge_services.corruption._service import CorruptionService


class CorruptionServicer(CorruptionServiceServicer):
    """Raises `vlmgauge.core.errors` exceptions, for whatever hosts it to turn into statuses."""

    def __init__(self) -> None:
        self._service = CorruptionService(load_settings())

    async def Corrupt(
        self, request: pb.CorruptRequest, context: object
    ) -> AsyncIterator[pb.CorruptResponse]:
        async with aclosing(self._service.corrupt(request)) as responses:
            async for response in responses:
                yield response

    async def GetEngine(self, request: pb.GetEngineRequest, context: object) -> pb.Engine:
        return await self._service.describe(request.name)

    async def EditRegion(
        self, request: pb.EditRegionRequest, context: object
    ) -> pb.EditRegionResponse:
        return await self._service.edit_region(request)

    async def close(self) -> None:
        await self._service.close()
