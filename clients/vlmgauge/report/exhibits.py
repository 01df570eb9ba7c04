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

    @classmethod
    def of(cls, cell: Cell, edit: Literal["", "edited", "control"] = "") -> Self:
        condition = cell.condition._asdict()
        return cls(item=cell.item, **condition, edit=edit, mode=cell.mode if edit else "")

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
