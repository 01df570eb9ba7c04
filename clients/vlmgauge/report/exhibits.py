"""The items and images behind some cells. proto/vlmgauge/v1/report.proto describes each field."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, Self, TypeAlias

from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import Condition
from vlmgauge.core.items import Item
from vlmgauge.core.records import Record

MOST_SHOTS = 128
IMAGES_SHOWN = 4
"""Of an item that has more."""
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


def edits_of(cell: Cell) -> list[Shot]:
    kinds: tuple[Literal["edited", "control"], ...] = ("edited", "control")
    return [Shot.of(cell, kind) for kind in kinds if getattr(cell.evidence, kind, None)]


class Preview(Record):
    webp: bytes
    width: int
    height: int


class Exhibit(Record):
    item: Item | None = None
    previews: tuple[Preview, ...] = ()
    note: str = ""


Fetch: TypeAlias = Callable[[str, Sequence[Shot], int], Sequence[Exhibit]]
"""From a run's id, some shots and the most bytes for each, to their exhibits."""


class Source(NamedTuple):
    """Where a report gets what cells do not hold: a client, or the evaluator's own store."""

    items: Callable[[str, str], Iterable[Item]]
    """From the ids of a dataset and of a run, to the items as that run asked them."""
    exhibits: Fetch
