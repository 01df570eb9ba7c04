"""An item as the explorer opens it: every cell of it, with both sides' results."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from vlmgauge.core.cells import Cell, CellKey
from vlmgauge.core.conditions import in_grid_order
from vlmgauge.core.items import Item
from vlmgauge.metrics.scores import Scores
from vlmgauge.metrics.table import tabulate
from vlmgauge.report.cases import Case, outcomes_of

_MISSING = "This side has no such cell."


def item_context(
    roles: Sequence[str], cells: Sequence[Sequence[Cell]], item: Item | None
) -> dict[str, Any]:
    """For item.html. `cells` are each side's, and the figures of one need no other item's."""
    every = {cell.key: cell for side in cells for cell in side}
    corruptions = in_grid_order(key.corruption for key in every if key.corruption)
    ranks = {name: rank for rank, name in enumerate([None, *corruptions])}
    keys = sorted(every, key=lambda k: (k.mode, k.rotation, ranks[k.corruption], k.severity))
    sides = []
    for role, own in zip(roles, cells, strict=True):
        scores, by_key = Scores(tabulate(own)), {cell.key: cell for cell in own}
        by_key |= {key: _missing(every[key]) for key in every.keys() - by_key.keys()}
        sides.append(outcomes_of(role, by_key, keys, scores, np.arange(len(scores.table))))
    cases = [Case(0, 0, None, outcomes) for outcomes in zip(*sides, strict=True)]
    broke = Counter(case.cell.corruption for case in cases if case.turn == "Broke")
    return {
        "item": item,
        "paired": len(roles) > 1,
        "corruptions": {name: broke[name] for name in corruptions},
        "views": [list(view) for _, view in groupby(cases, lambda case: _view(case.cell.key))],
    }


def _view(key: CellKey) -> tuple[str, int]:
    return key.mode, key.rotation


def _missing(other: Cell) -> Cell:
    empty = Cell(other.item, other.answer, *other.condition, error=_MISSING)
    shared = ("rotation", "mode", "category", "message", "asked", "answers")
    return replace(empty, **{name: getattr(other, name) for name in shared})
