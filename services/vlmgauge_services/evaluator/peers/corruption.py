"""The evaluator's calls to the corruption service."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vlmgauge.core.conditions import Condition
from vlmgauge.core.errors import ServiceError
from vlmgauge.core.settings import Settings
from vlmgauge.v1 import corruption_pb2
from vlmgauge.v1.corruption_pb2_grpc import CorruptionServiceStub
from vlmgauge.v1.image_pb2 import RawImage
from vlmgauge_services.evaluator.peers.channel import Peer
from vlmgauge_services.hosting.rpcs import Rpcs

if TYPE_CHECKING:
    from vlmgauge.v1.corruption_pb2_grpc import CorruptionServiceAsyncStub


class CorruptionPeer(Peer):
    _stub: "CorruptionServiceAsyncStub"

    def __init__(self, settings: Settings, direct: Rpcs | None = None) -> None:
        contract = corruption_pb2.DESCRIPTOR.services_by_name["CorruptionService"]
        may_crash = ("Corrupt", "EditRegion")
        super().__init__(
            "corruption", contract, CorruptionServiceStub, settings, direct, may_crash=may_crash
        )

    async def _ping(self) -> object:
        return await self._stub.GetEngine(corruption_pb2.GetEngineRequest(), timeout=self._deadline)

    async def engine(self, name: str) -> corruption_pb2.Engine:
        request = corruption_pb2.GetEngineRequest(name=name)
        engine: corruption_pb2.Engine = await self.call("GetEngine", request)
        return engine

    async def corrupt(
        self,
        image: RawImage,
        conditions: Sequence[Condition],
        seed: int,
        engine: corruption_pb2.Engine,
        seed_digest: str = "",
    ) -> dict[Condition, RawImage]:
        request = corruption_pb2.CorruptRequest(
            image=image,
            conditions=[corruption_pb2.Condition(**one._asdict()) for one in conditions],
            seed=seed,
            engine=engine.name,
            engine_version=engine.version,
            seed_digest=seed_digest,
            plugins=engine.plugins,
        )

        async def call() -> dict[Condition, RawImage]:
            return {
                Condition(variant.condition.corruption, variant.condition.severity): variant.image
                async for variant in self._stub.Corrupt(request, timeout=self._deadline)
            }

        variants = await self._guarded(call)
        if variants.keys() != set(conditions):
            raise ServiceError("The corruption service did not send the variants that were asked.")
        return variants
