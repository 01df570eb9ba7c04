"""What every part of the evaluator works with."""

from dataclasses import dataclass

from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.peers.corruption import CorruptionPeer
from vlmgauge_services.evaluator.peers.model import ModelPeer
from vlmgauge_services.evaluator.store import Store


@dataclass(frozen=True)
class Context:
    settings: Settings
    store: Store
    model: ModelPeer
    corruption: CorruptionPeer

    async def close(self) -> None:
        await self.model.close()
        await self.corruption.close()
        self.store.close()
