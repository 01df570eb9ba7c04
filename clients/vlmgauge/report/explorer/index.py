"""Every cell as a row of small numbers: enough to filter, sort and list a million of them.

A report file holds the index, and explorer.js lists from it. The evaluator keeps it, and lists
from it in listing.py.
"""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from vlmgauge.core.cells import CellKey
from vlmgauge.core.conditions import CLEAN
from vlmgauge.core.digests import digest_of
from vlmgauge.core.records import Record
from vlmgauge.metrics.formulas import Ints

OUTCOMES = ("broke", "changed", "wrong", "failed", "mended", "right", "same", "uncompared")
NONE = -1
"""In any column: the cell has no such value."""


class Facet(Record):
    """Something to filter by. Its column holds places in `values`."""

    values: tuple[str, ...]
    labels: tuple[str, ...]


class Reference(Record):
    """What the cells are set against: the baseline, their own clean cells, or a rule."""

    name: str
    label: str
    about: str
    side: int
    """The side whose cells are judged."""
    against_clean: bool
    outcomes: dict[str, str]
    """The words for each of `OUTCOMES` that it can give."""


class Legend(Record):
    """What the index's numbers mean. It is small, so every page holds it."""

    roles: tuple[str, ...]
    facets: dict[str, Facet]
    references: tuple[Reference, ...]
    dataset_name: str
    dataset: str

    @property
    def digest(self) -> str:
        return digest_of(self.model_dump())[:16]


@dataclass(frozen=True)
class CellIndex:
    """The rows are sorted by item. A column with two axes has the side or the reference first."""

    legend: Legend
    ids: list[str]
    questions: list[str]
    keywords: list[str]
    """For each item, what else a search finds it by: its hint and its options."""
    texts: list[str]

    item: Ints
    rotation: Ints
    corruption: Ints
    severity: Ints
    category: Ints
    mode: Ints
    clean: Ints
    """The row of a corrupted cell's clean one."""

    right: Ints
    behaviour: Ints
    said: Ints
    """The answer in words. This and the next two hold places in `texts`."""
    confidence: Ints
    rationale: Ints

    outcome: Ints
    """A place in `OUTCOMES`, or `NONE` for a cell that the reference does not cover."""
    harm: Ints
    """Below 0 for a gain. Whole numbers add up alike here and in a browser."""

    def key(self, row: int) -> CellKey:
        def value(name: str) -> str:
            return self.legend.facets[name].values[int(getattr(self, name)[row])]

        is_clean = self.severity[row] == NONE
        condition = CLEAN if is_clean else (value("corruption"), int(value("severity")))
        return CellKey(self.ids[self.item[row]], int(self.rotation[row]), value("mode"), *condition)

    def rows_of(self, item: int) -> range:
        return range(*np.searchsorted(self.item, [item, item + 1]).tolist())

    def as_json(self) -> dict[str, Any]:
        """Without the legend."""
        return self._lists() | {name: it.tolist() for name, it in self._columns().items()}

    def to_bytes(self) -> bytes:
        words = json.dumps(self._lists() | {"legend": self.legend.model_dump()}).encode()
        arrays: dict[str, Any] = {"words": np.frombuffer(words, np.uint8), **self._columns()}
        np.savez_compressed(file := io.BytesIO(), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        with np.load(io.BytesIO(data)) as stored:
            columns = dict(stored)
        words = json.loads(columns.pop("words").tobytes())
        return cls(legend=Legend(**words.pop("legend")), **words, **columns)

    def _lists(self) -> dict[str, Any]:
        return {name: it for name, it in self._fields().items() if isinstance(it, list)}

    def _columns(self) -> dict[str, Ints]:
        return {name: it for name, it in self._fields().items() if isinstance(it, np.ndarray)}

    def _fields(self) -> Mapping[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
