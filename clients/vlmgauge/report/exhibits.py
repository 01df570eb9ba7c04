"""The items and images behind some cells. proto/vlmgauge/v1/report.proto describes each field."""

from typing import Literal, Self

from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import Condition
from vlmgauge.core.items import Item
from vlmgauge.core.records import Record

MOST_SHOTS = 128
FEWEST_SHOT_BYTES, MOST_SHOT_BYTES = 8_000, 100_000


class Shot(Record):
    item: str
    corruption: str | None = None
    severity: int = 0
    edit: Literal["", "edited", "control"] = ""
    mode: str = ""
    rotation: int = 0

    @classmethod
    def of(cls, cell: Cell, edit: Literal["", "edited", "control"] = "") -> Self:
        # The item's own images are the same in every mode and rotation.
        view = {"mode": cell.mode, "rotation": cell.rotation} if edit else {}
        return cls.model_validate(
            {"item": cell.item, "edit": edit, **cell.condition._asdict(), **view}
        )

    @property
    def condition(self) -> Condition:
        return Condition(self.corruption, self.severity)


class Preview(Record):
    webp: bytes
    width: int
    height: int


class Exhibit(Record):
    item: Item | None = None
    previews: tuple[Preview, ...] = ()
    note: str = ""
