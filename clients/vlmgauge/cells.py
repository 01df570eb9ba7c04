"""The cell: one item, in one option rotation and prompting mode, under one condition."""

from dataclasses import dataclass
from typing import NamedTuple

from vlmgauge.conditions import Condition


class CellKey(NamedTuple):
    item: str
    rotation: int
    mode: str
    corruption: str | None
    severity: int


@dataclass(frozen=True, slots=True)
class Cell:
    """A stored result. It carries all that the metrics need, so they need no dataset."""

    item: str
    answer: int
    """Index of the gold option, in the order in which this rotation showed the options."""
    corruption: str | None = None
    severity: int = 0
    probs: tuple[float, ...] = ()
    """One probability per option as shown, summing to 1. Empty if the cell failed."""
    option_mass: float | None = None
    weight: float = 1.0
    rotation: int = 0
    mode: str = "direct"
    category: str | None = None
    cluster: str | None = None
    """Shared by items that share an image. Without it the item is its own cluster."""
    error: str | None = None
    """Why the cell failed."""
    margin: float | None = None
    """logit(yes) − logit(no). Set on persuasion cells only, whose options are yes and no."""
    edited_margin: float | None = None
    """The margin once the cited evidence is edited. None if no edit was made."""
    control_margin: float | None = None
    """The margin after an edit of like size elsewhere."""
    consistent: bool | None = None
    """Whether the decision follows from the rationale. None if it was not judged."""
    grounded: bool | None = None
    """Whether the rationale's visual claims are all true. None if it was not judged."""

    @property
    def key(self) -> CellKey:
        return CellKey(self.item, self.rotation, self.mode, self.corruption, self.severity)

    @property
    def condition(self) -> Condition:
        return Condition(self.corruption, self.severity)
