"""Lists the items or cells that a view asks for. `listing` in explorer.js gives the same answers.

A view is the query of the page's address, such as `corruption=fog&outcome=broke&page=2`.

An item is listed if any of its cells fits the filters, and is shown with the worst of those. Its
harm is the sum over its harmed cells. Against a rule, harm is in the rule's own metric and slice:
each cell's change from the baseline, or how far it lies beyond a floor or a ceiling. A figure such
as ECE or F1 has no value in one cell, so its rule lists the wrong answers that it covers.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from vlmgauge.core.errors import InputError
from vlmgauge.metrics.formulas import Ints, Mask
from vlmgauge.report.explorer.index import NONE, OUTCOMES, CellIndex

PAGE_SIZE = 100
SORTS = ("harm", "gain", "id")
_PAGE_DIGITS = 9

View = Mapping[str, str]
Turns = Mapping[tuple[str, str | None], Mapping[str, int]]
"""How many items broke and were mended, by corruption and severity, or None for all severities."""


class Count(NamedTuple):
    items: int
    cells: int


def link(**view: object) -> str:
    """Where the explorer shows that view."""
    given = {name: value for name, value in view.items() if value is not None}
    return f"#cells?{urlencode(given, errors='replace')}"


def turns_by_condition(index: CellIndex) -> Turns:
    """For the heat maps, against the default reference."""
    facets, found = index.legend.facets, {}
    for number, corruption in enumerate(facets["corruption"].values):
        rows = np.flatnonzero((index.corruption == number) & (index.severity != NONE))
        severities = index.severity[rows]
        parts = {facets["severity"].values[n]: rows[severities == n] for n in np.unique(severities)}
        for severity, part in (*parts.items(), (None, rows)):
            counts = _counted(index, part, 0)
            found[corruption, severity] = {name: counts[name].items for name in ("broke", "mended")}
    return found


def listing(index: CellIndex, view: View) -> dict[str, Any]:
    reference, page = _reference(index, view), view.get("page") or "1"
    if not (page.isdecimal() and len(page) <= _PAGE_DIGITS and int(page) > 0):
        raise InputError(f"The page is a number from 1, not {page!r}.")
    matching = np.flatnonzero(_matching(index, view, reference))
    rows, harm = _chosen(index, view, reference, matching)
    by_cell = _choice(view, "list", ("items", "cells")) == 1
    starts, order = _groups(np.arange(len(rows)) if by_cell else index.item[rows], harm)
    ends, first = np.append(starts[1:], len(rows)), (int(page) - 1) * PAGE_SIZE
    return {
        "counts": _counted(index, matching, reference),
        "total": len(order),
        "entries": [
            _entry(index, reference, rows[starts[n] : ends[n]], harm[starts[n] : ends[n]])
            for n in order[first : first + PAGE_SIZE]
        ],
    }


def listed_ids(index: CellIndex, view: View) -> list[str]:
    """Of the items on every page."""
    reference = _reference(index, view)
    rows, _ = _chosen(index, view, reference, np.flatnonzero(_matching(index, view, reference)))
    return [index.ids[item] for item in np.unique(index.item[rows])]


def _choice(view: View, name: str, values: Sequence[str]) -> int | None:
    if not (value := view.get(name)):
        return None
    if value not in values:
        raise InputError(f"This report has no {name} {value!r}.")
    return values.index(value)


def _reference(index: CellIndex, view: View) -> int:
    return _choice(view, "against", [one.name for one in index.legend.references]) or 0


def _matching(index: CellIndex, view: View, reference: int) -> Mask:
    """Whatever their outcome."""
    chosen: Mask = index.outcome[reference] != NONE
    for name, facet in index.legend.facets.items():
        if (place := _choice(view, name, facet.values)) is not None:
            column = getattr(index, name)
            side = index.legend.references[reference].side
            chosen &= (column[side] if column.ndim > 1 else column) == place
    if needle := view.get("search", "").strip().lower():

        def holding(texts: Iterable[str]) -> Mask:
            # The last entry is for the place `NONE`.
            return np.array([*(needle in text.lower() for text in texts), False])

        by_item = holding(index.ids) | holding(index.questions) | holding(index.keywords)
        by_text = holding(index.texts)
        chosen &= by_item[index.item] | (by_text[index.said] | by_text[index.rationale]).any(axis=0)
    return chosen


def _chosen(index: CellIndex, view: View, reference: int, rows: Ints) -> tuple[Ints, Ints]:
    """The rows with the view's outcome, and what they are sorted by."""
    if (outcome := _choice(view, "outcome", OUTCOMES)) is not None:
        rows = rows[index.outcome[reference][rows] == outcome]
    sign = (1, -1, 0)[_choice(view, "sort", SORTS) or 0]
    return rows, sign * index.harm[reference][rows].astype(np.int64)


def _groups(owner: Ints, harm: Ints) -> tuple[Ints, Ints]:
    """Where each run of one owner starts, and their order. A gain never offsets a harm."""
    starts = np.flatnonzero(np.diff(owner, prepend=NONE))
    if not len(starts):
        return starts, starts
    total, worst = np.add.reduceat(np.maximum(harm, 0), starts), np.maximum.reduceat(harm, starts)
    return starts, np.argsort(-np.where(total > 0, total, worst), kind="stable")


def _counted(index: CellIndex, rows: Ints, reference: int) -> dict[str, Count]:
    kinds = len(OUTCOMES)
    places = index.item[rows].astype(np.int64) * kinds + index.outcome[reference][rows]
    cells = np.bincount(places, minlength=len(index.ids) * kinds).reshape(-1, kinds)
    return {
        name: Count(int(np.count_nonzero(column)), int(column.sum()))
        for name, column in zip(OUTCOMES, cells.T, strict=True)
    }


def _entry(index: CellIndex, reference: int, rows: Ints, harm: Ints) -> dict[str, Any]:
    """An item, with the first of its cells in the view's order."""

    def answers(row: int) -> list[list[object]]:
        return [
            [_text(index, said[row]), _text(index, sure[row]), int(right[row])]
            for said, sure, right in zip(index.said, index.confidence, index.right, strict=True)
        ]

    row = rows[harm.argmax()]
    item, clean = index.item[row], index.clean[row]
    places = ("corruption", "severity", "category", "mode", "rotation")
    return {
        "id": index.ids[item],
        "question": index.questions[item],
        "cells": np.bincount(index.outcome[reference][rows], minlength=len(OUTCOMES)).tolist(),
        **{name: int(getattr(index, name)[row]) for name in places},
        "answers": answers(row),
        "clean": None if clean == NONE else answers(clean),
    }


def _text(index: CellIndex, place: int) -> str | None:
    return None if place == NONE else index.texts[place]
