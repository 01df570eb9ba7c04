"""Makes the index of a report's cells, the failed and the blank ones included."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vlmgauge.core.cells import Asked, Cell, CellKey
from vlmgauge.core.conditions import BLANK, CLEAN, Condition, in_grid_order
from vlmgauge.core.items import Item
from vlmgauge.core.prompts import answer_names
from vlmgauge.metrics.formulas import Ints
from vlmgauge.metrics.scores import Scores, Slice
from vlmgauge.report.cases import BEHAVIOURS, Response, behaviours
from vlmgauge.report.explorer.index import NONE, CellIndex, Facet, Legend
from vlmgauge.report.explorer.references import Answers, Rows, judge
from vlmgauge.report.phrasing import capital, percent, spelt
from vlmgauge.report.subject import Side, Subject


class _Grid:
    """Numbers the cells in the order of the rows: by item, mode, rotation and condition."""

    def __init__(self, cells: Sequence[Iterable[Cell]]) -> None:
        keys = [[cell.key for cell in side] for side in cells]
        self.views = sorted({(key.item, key.mode, key.rotation) for side in keys for key in side})
        conditions = {Condition(*key[3:]) for side in keys for key in side}
        self.corruptions = in_grid_order(c.corruption for c in conditions if c.corruption)
        ranks = {name: rank for rank, name in enumerate([None, *self.corruptions])}
        self.conditions = sorted(conditions, key=lambda c: (ranks[c.corruption], c.severity))
        self._views = {view: number for number, view in enumerate(self.views)}
        self._conditions = {one: number for number, one in enumerate(self.conditions)}
        codes = [self._code(key) for side in keys for key in side]
        self._codes = np.unique(np.array(codes, np.int64))
        self.view, self.condition = np.divmod(self._codes, max(len(self.conditions), 1))

    def _code(self, key: CellKey) -> int:
        view = self._views[key.item, key.mode, key.rotation]
        return view * len(self.conditions) + self._conditions[Condition(*key[3:])]

    def rows_of(self, keys: Iterable[CellKey]) -> Ints:
        return np.searchsorted(self._codes, [self._code(key) for key in keys])

    def rows_of_scores(self, scores: Scores) -> Ints:
        views = np.array([self._views.get(view, NONE) for view in scores.table.views], np.int64)
        conditions = np.array([self._conditions.get(c, NONE) for c in scores.table.conditions], int)
        codes = views[scores.view] * len(self.conditions) + conditions[scores.condition]
        rows: Ints = np.searchsorted(self._codes, codes)
        return rows

    def by_view(self, values: Sequence[int]) -> Ints:
        return np.array(values, np.int32)[self.view]

    def by_condition(self, values: Sequence[int]) -> Ints:
        return np.array(values, np.int32)[self.condition]

    def clean_rows(self) -> Ints:
        is_clean = self.by_condition([one == CLEAN for one in self.conditions]) > 0
        by_view = np.full(len(self.views), NONE, np.int32)
        by_view[self.view[is_clean]] = np.flatnonzero(is_clean)
        return np.where(is_clean, NONE, by_view[self.view])


class _Words(NamedTuple):
    said: Ints
    confidence: Ints
    rationale: Ints


def listed_cells(subject: Subject) -> list[Sequence[Cell]]:
    """Each side's. Where a gate stopped early, the baseline's other cells have no counterpart."""
    sides = [side.result.predictions.cells for side in subject.sides]
    if subject.paired and subject.estimated:
        sides[0] = [cell for cell in sides[0] if cell.key in subject.main.cells]
    return sides


def build_index(subject: Subject, items: Mapping[str, Item]) -> CellIndex:
    """`items` are those of the dataset, if it is at hand."""
    cells = listed_cells(subject)
    grid, asked = _Grid(cells), _questions(cells, items)
    ids = sorted({item for item, _, _ in grid.views})
    numbers = {item: number for number, item in enumerate(ids)}
    texts: dict[str, int] = {}
    answers, words = zip(*(_read(grid, side, asked, texts) for side in cells), strict=True)
    scored, clean = grid.rows_of_scores(subject.main.scores), grid.clean_rows()
    is_blank = grid.by_condition([one == BLANK for one in grid.conditions]) > 0
    references, outcome, harm = judge(subject, Rows(answers, scored, clean, is_blank))
    facets, columns = _facets(grid, cells)
    kinds = BEHAVIOURS if subject.has("ras") else ()
    facets["behaviour"] = Facet(values=kinds, labels=tuple(map(capital, kinds)))
    first = [asked.get((item, 0), Asked()) for item in ids]
    known = next(filter(None, (s.result.predictions.provenance for s in subject.sides[::-1])), None)
    return CellIndex(
        legend=Legend(
            roles=tuple(side.role for side in subject.sides),
            facets=facets,
            references=references,
            dataset_name=known.dataset_name if known else "",
            dataset=subject.spec.dataset if subject.spec else "",
        ),
        ids=ids,
        questions=[one.question for one in first],
        keywords=[
            "\n".join([(items[item].hint if item in items else "") or "", *one.options])
            for item, one in zip(ids, first, strict=True)
        ],
        texts=list(texts),
        item=grid.by_view([numbers[item] for item, _, _ in grid.views]),
        rotation=grid.by_view([rotation for _, _, rotation in grid.views]),
        clean=clean,
        **columns,
        right=np.nan_to_num([side.right for side in answers], nan=NONE).astype(np.int8),
        behaviour=np.array([_behaviour(side, scored, len(clean)) for side in subject.sides]),
        said=np.array([side.said for side in words]),
        confidence=np.array([side.confidence for side in words]),
        rationale=np.array([side.rationale for side in words]),
        outcome=outcome,
        harm=harm,
    )


def _questions(
    cells: Sequence[Sequence[Cell]], items: Mapping[str, Item]
) -> dict[tuple[str, int], Asked]:
    """By item and rotation. The cells of a predictions file may hold them, or may not."""
    asked = {}
    for cell in (cell for side in cells for cell in side):
        if cell.asked:
            asked[cell.item, cell.rotation] = cell.asked
        elif cell.message and (cell.item, cell.rotation) not in asked:
            asked[cell.item, cell.rotation] = Asked(question=cell.message)
    return asked | {
        (item.id, rotation): Asked(question=item.question or item.message or "", options=options)
        for item in items.values()
        for rotation, (options, _) in enumerate(item.orders)
    }


def _read(
    grid: _Grid,
    cells: Sequence[Cell],
    asked: Mapping[tuple[str, int], Asked],
    texts: dict[str, int],
) -> tuple[Answers, _Words]:
    def place(text: str | None) -> int:
        return NONE if text is None else texts.setdefault(text, len(texts))

    numbers = np.full((len(grid.view), 2), np.nan)
    words = np.full((len(grid.view), 3), NONE, np.int32)
    by_row = dict(zip(grid.rows_of(cell.key for cell in cells).tolist(), cells, strict=True))
    # In one order, so that the same cells give the same file however they were read.
    for row, cell in sorted(by_row.items()):
        if cell.error is not None:
            words[row, 0] = place(cell.error)
            continue
        response = Response.of(cell)
        sure = response.confidence
        numbers[row] = response.pick, np.nan if response.right is None else response.right
        words[row] = (
            place(_said(response, asked.get((cell.item, cell.rotation)))),
            place(None if sure is None else percent(sure)),
            place(cell.rationale),
        )
    return Answers(*numbers.T), _Words(*words.T)


def _said(response: Response, asked: Asked | None) -> str:
    cell = response.cell
    if not cell.probs or cell.unanswered:
        return response.words(())
    name = answer_names(len(cell.probs), yes_no=cell.margin is not None)[response.pick]
    if asked is None or len(asked.options) != len(cell.probs) or cell.margin is not None:
        return name
    return f"{name}. {asked.options[response.pick]}"


def _behaviour(side: Side, scored: Ints, rows: int) -> Ints:
    column = np.full(rows, NONE, np.int8)
    column[scored] = behaviours(Slice(side.scores, slice(None), "condition"))
    return column


def _facets(
    grid: _Grid, cells: Sequence[Sequence[Cell]]
) -> tuple[dict[str, Facet], dict[str, Ints]]:
    facets: dict[str, Facet] = {}

    def places(
        name: str, values: Sequence[str | None], label: Callable[[str], str], *, sort: bool = True
    ) -> list[int]:
        distinct = [value for value in dict.fromkeys(values) if value is not None]
        distinct = sorted(distinct) if sort else distinct
        facets[name] = Facet(values=tuple(distinct), labels=tuple(map(label, distinct)))
        numbers = {value: number for number, value in enumerate(distinct)}
        return [NONE if value is None else numbers[value] for value in values]

    def in_words(name: str) -> str:
        return capital(spelt(name))

    category = {cell.item: cell.category for side in cells for cell in side if cell.category}
    corruptions = [one.corruption or str(CLEAN) for one in grid.conditions]
    severities = [one.corruption and str(one.severity) for one in grid.conditions]
    categories = [category.get(item) for item, _, _ in grid.views]
    columns = {
        "corruption": grid.by_condition(places("corruption", corruptions, in_words, sort=False)),
        "severity": grid.by_condition(places("severity", severities, str)),
        "category": grid.by_view(places("category", categories, str)),
        "mode": grid.by_view(places("mode", [mode for _, mode, _ in grid.views], in_words)),
    }
    return facets, columns
