"""What every part of the evaluator works with."""

from dataclasses import dataclass
from typing import cast

from vlmgauge.core.settings import Settings
from vlmgauge_services.evaluator.memory import MemoryBudget
from vlmgauge_services.evaluator.peers.corruption import CorruptionPeer
from vlmgauge_services.evaluator.peers.model import ModelPeer
from vlmgauge_services.evaluator.store import Store


@dataclass(frozen=True)
class Context:
    settings: Settings
    store: Store
    model: ModelPeer
    corruption: CorruptionPeer
    memory: MemoryBudget = cast("MemoryBudget", None)  # noqa: RUF009
    """Made from the settings. It is a field so that a copy made with `replace` shares it."""

    def __post_init__(self) -> None:
        budget = self.memory or MemoryBudget(self.settings.evaluator_memory_bytes)
        object.__setattr__(self, "memory", budget)

    async def close(self) -> None:
        await self.model.close()
        await self.corruption.close()
        self.store.close()
