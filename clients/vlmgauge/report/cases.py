"""The cells that a report shows: those that did most to the figures that went wrong.

In a run those have the lowest RAS or, with none, the largest loss of accuracy. With no corruption
they are the wrong answers that the model was surest of, and with no labels the changed answers. In
a comparison, the broken rules take turns, and then come the answers that turned wrong.

Twelve items are shown, one cell of each. The worst cell under each other corruption follows, up to
24 cases.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import zip_longest
from typing import NamedTuple, Self

import numpy as np

from vlmgauge.core.cells import Asked, Cell, CellKey
from vlmgauge.core.conditions import BLANK, CLEAN
from vlmgauge.core.items import Item
from vlmgauge.core.prompts import answer_names
from vlmgauge.core.verdicts import Rule
from vlmgauge.metrics import METRICS
from vlmgauge.metrics.formulas import NO_PICK, ROUNDING, Floats, Ints, read
from vlmgauge.metrics.registry import metric_named
from vlmgauge.metrics.scores import Scores, Slice
from vlmgauge.report.edits import Effect, effect_of, mask_overlay
from vlmgauge.report.exhibits import Shot, edits_of
from vlmgauge.report.harm import blame, failed_checks, general_harm
from vlmgauge.report.subject import Subject, clearest_first

WORST_ITEMS = 12
_MOST_CASES = 24
_TURNS: dict[object, str] = {(True, False): "Broke", (False, True): "Mended"}


class Choice(NamedTuple):
    row: int
    rule: Rule | None = None
    """The broken rule that the cell counts against."""


def worst_cases(subject: Subject) -> list[Choice]:
    """One cell for each of the worst items, and then the worst under each corruption not yet met.

    Where several rules are broken, they take turns.
    """
    scores = subject.main.scores
    if subject.is_about_rationales and not subject.corrupted:
        return []
    general = _ranked(general_harm(subject), scores)
    rankings = [*_by_rule(subject), (None, general)]
    if subject.is_about_rationales:
        # Its clean cells are shown with their rationales.
        rankings = [(rule, rows[~scores.clean[rows]]) for rule, rows in rankings]
    chosen = _one_per_item(subject, rankings[:-1], []) if len(rankings) > 1 else []
    chosen = _one_per_item(subject, rankings[-1:], chosen)
    corruptions = np.array([c.corruption or "" for c in scores.table.conditions], object)
    rows = rankings[-1][1]
    under = corruptions[scores.condition[rows]]
    met = {"", *(corruptions[scores.condition[choice.row]] for choice in chosen)}
    for corruption in dict.fromkeys(under):
        if corruption not in met:
            chosen.append(Choice(int(rows[under == corruption][0])))
    return _with_unfinished(subject, chosen[:_MOST_CASES])


def _with_unfinished(subject: Subject, chosen: list[Choice]) -> list[Choice]:
    """Adds a reply that was cut short, and thinking that was, if no case shows one yet."""
    for column in ("reply_truncated", "unanswered"):
        is_cut = subject.main.scores.table.column(column) == 1
        if is_cut.any() and not any(is_cut[choice.row] for choice in chosen):
            chosen = [*chosen, Choice(int(is_cut.argmax()))]
    return chosen


def doubtful_rationales(subject: Subject) -> list[Choice]:
    """Those that break a rule come first, and then those that fail the most checks."""
    if not subject.has_faithfulness:
        return []
    faults = [failed_checks(side.scores) for side in subject.sides]
    harm = faults[-1] + 2 * (faults[-1] - faults[0])
    scores = subject.main.scores
    # Among equals, a cell with an edit has the most to show, and a clean one is easiest to read.
    edited = ~np.isnan(scores.table.column("edited_margin"))
    everything = np.lexsort((~scores.clean, ~edited, -harm))
    if not subject.is_about_rationales:
        # An answer that was given directly has no rationale, and is among the worst cases.
        is_checked = ~np.isnan(np.fmax.reduce(list(scores.covered.values())))
        everything = everything[is_checked[everything]]
    chosen = _one_per_item(subject, list(_by_rule(subject, of_decisions=True)), [])
    return _one_per_item(subject, [(None, everything)], chosen)


def _by_rule(subject: Subject, *, of_decisions: bool = False) -> Iterator[tuple[Rule, Ints]]:
    """For each broken rule, the cells that count against it by its own measure."""
    for outcome in clearest_first(subject.comparison.rules if subject.comparison else ()):
        metric = metric_named(outcome.rule.metric)
        is_own = subject.is_about_rationales and metric.only_with == subject.task.name
        wanted = (bool(metric.rests_on) or is_own) == of_decisions
        if outcome.verdict == "fail" and wanted and (found := blame(subject, outcome)):
            yield outcome.rule, _ranked(found.harm, subject.main.scores, general_harm(subject))


def _ranked(harm: Floats, scores: Scores, among_equals: Floats | None = None) -> Ints:
    """The rows that were harmed and count in the figures, worst first."""
    rows = np.flatnonzero((harm > ROUNDING) & (scores.weight > 0))
    second = harm if among_equals is None else among_equals
    return rows[np.lexsort((-second[rows], -harm[rows]))]


def _one_per_item(
    subject: Subject, rankings: Sequence[tuple[Rule | None, Ints]], earlier: Sequence[Choice]
) -> list[Choice]:
    chosen = {subject.main.key(choice.row).item: choice for choice in earlier}

    def unseen(rule: Rule | None, rows: Ints) -> Iterator[None]:
        for row in rows:
            if len(chosen) >= WORST_ITEMS:
                return
            if (item := subject.main.key(row).item) not in chosen:
                chosen[item] = Choice(int(row), rule)
                yield

    for _ in zip_longest(*(unseen(*ranking) for ranking in rankings)):
        pass
    return list(chosen.values())


BEHAVIOURS = ("degraded", "overconfident", "hesitant", "stable")


def behaviours(cells: Slice) -> Ints:
    """Each cell's place in `BEHAVIOURS`, or -1 if it has no RAS."""
    kinds = [METRICS[f"{name}_rate"].terms(cells)[0] == 1 for name in BEHAVIOURS]
    return np.select(kinds, range(len(kinds)), -1)


class Response(NamedTuple):
    cell: Cell
    pick: int
    right: bool | None
    """None if the item has no label, or the cell failed."""

    @classmethod
    def of(cls, cell: Cell) -> Self:
        if cell.error is not None:
            return cls(cell, NO_PICK, None)
        pick, right, *_ = read(cell)
        return cls(cell, pick, None if math.isnan(right) else bool(right))

    @property
    def mark(self) -> str:
        """The classes that show it as right or wrong."""
        return {True: "mark yes", False: "mark no", None: "picked"}[self.right]

    @property
    def confidence(self) -> float | None:
        return self.cell.probs[self.pick] if self.cell.probs else self.cell.confidence

    def words(self, options: Sequence[str]) -> str:
        if self.cell.error is not None:
            return "No result"
        if self.cell.unanswered:
            return "No answer"
        return options[self.pick] if self.cell.reply is None else self.cell.reply


@dataclass(frozen=True)
class Outcome:
    """What one side made of a case."""

    role: str
    answer: Response
    when_clean: Response | None
    """None if the case's own cell is clean, or its clean cell failed."""
    ras: float | None = None
    behaviour: str = ""
    sensitivity: float | None = None

    @property
    def answers(self) -> tuple[Response, ...]:
        return (self.when_clean, self.answer) if self.when_clean else (self.answer,)

    @property
    def effect(self) -> Effect | None:
        return None if self.sensitivity is None else effect_of(self.answer.cell, self.sensitivity)

    @cached_property
    def overlay(self) -> str:
        """The masks of its edit. Empty if it has none, as for a change of the whole image."""
        edit = self.answer.cell.evidence and self.answer.cell.evidence.edit
        return mask_overlay(edit) if edit and edit.mask else ""

    @property
    def edits(self) -> dict[str, Shot]:
        return {shot.edit: shot for shot in edits_of(self.answer.cell)}


@dataclass(frozen=True)
class Case:
    number: int
    row: int
    rule: Rule | None
    outcomes: tuple[Outcome, ...]

    @property
    def cell(self) -> Cell:
        return self.outcomes[-1].answer.cell

    @property
    def shots(self) -> tuple[Shot, ...]:
        """Clean, and then corrupted."""
        return tuple(dict.fromkeys((Shot(item=self.cell.item), Shot.of(self.cell))))

    @property
    def turn(self) -> str:
        """`Broke` or `Mended`: against the baseline if there is one, and else against clean."""
        first, last = self.outcomes[0], self.outcomes[-1]
        before = last.when_clean if first is last else first.answer
        if before is None or self.cell.condition == BLANK:
            return ""
        return _TURNS.get((before.right, last.answer.right), "")

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """None at all where no option was read, as in free text."""
        read = next((answer.cell for answer in self.responses if answer.cell.probs), None)
        return answer_names(len(read.probs), yes_no=read.margin is not None) if read else ()

    def options(self, item: Item | None) -> tuple[str, ...]:
        """The words beside the labels. None for yes and no, or where they are not known."""
        options = item.orders[self.cell.rotation].options if item else self.asked.options
        is_lettered = len(options) == len(self.labels) and self.labels[:1] != ("Yes",)
        return options if is_lettered else ()

    def question(self, item: Item | None) -> str:
        """Or the message that the image is meant to convey."""
        asked = item and (item.question or item.message)
        return asked or self.cell.message or self.asked.question

    @property
    def value_names(self) -> list[str]:
        """Of the numbers that its task gave."""
        return sorted({name for one in self.outcomes for name in one.answer.cell.task_values or ()})

    @property
    def gold(self) -> list[tuple[str, int]]:
        """The right answers in words, each with how many people gave it."""
        return Counter(self.cell.answers).most_common()

    @property
    def label(self) -> str:
        """The right answer, to stand in a sentence. Empty if the item has none."""
        if self.cell.answer is None:
            return f"“{self.gold[0][0]}”" if self.gold else ""
        if not self.labels:
            return "another"  # No side answered, so nothing shows what the options were.
        label = self.labels[self.cell.answer]
        return label.lower() if self.labels[0] == "Yes" else label

    @property
    def answers(self) -> list[Response]:
        """Each side's, in the case's own cell."""
        return [outcome.answer for outcome in self.outcomes]

    @property
    def has_reasons(self) -> bool:
        return any(one.cell.rationale is not None or one.cell.is_checked for one in self.answers)

    @property
    def responses(self) -> list[Response]:
        return [answer for outcome in self.outcomes for answer in outcome.answers]

    @property
    def asked(self) -> Asked:
        """The question as either side's clean cell holds it, for a page with no dataset."""
        return next(filter(None, (answer.cell.asked for answer in self.responses)), Asked())


def find_cases(subject: Subject) -> list[Case]:
    return list(_cases(subject, worst_cases(subject)))


def find_rationales(subject: Subject) -> list[Case]:
    return list(_cases(subject, doubtful_rationales(subject)))


def _cases(subject: Subject, choices: list[Choice]) -> Iterator[Case]:
    rows = np.array([choice.row for choice in choices], np.int64)
    keys = [subject.main.key(choice.row) for choice in choices]
    sides = [outcomes_of(side.role, side.cells, keys, side.scores, rows) for side in subject.sides]
    for number, ((row, rule), *outcomes) in enumerate(zip(choices, *sides, strict=True), 1):
        yield Case(number, row, rule, tuple(outcomes))


def outcomes_of(
    role: str, cells: Mapping[CellKey, Cell], keys: Sequence[CellKey], scores: Scores, rows: Ints
) -> list[Outcome]:
    """`rows` are those of the keys in `scores`, where a failed or a blank cell has none."""
    # As a slice by condition, in which a corrupted cell has its rationale's figures too.
    part = Slice(scores, rows, "condition")

    def values(metric: str) -> list[float | None]:
        return [None if math.isnan(it) else it for it in METRICS[metric].terms(part)[0].tolist()]

    kinds = [BEHAVIOURS[place] if place >= 0 else "" for place in behaviours(part).tolist()]
    scored = zip(values("ras"), kinds, values("sensitivity"), strict=True)
    figures = dict(zip(map(scores.key, rows.tolist()), scored, strict=True))

    @cache
    def when_clean(item: str, rotation: int, mode: str) -> Response | None:
        cell = cells.get(CellKey(item, rotation, mode, *CLEAN))
        return Response.of(cell) if cell and cell.error is None else None

    return [
        Outcome(
            role,
            Response.of(cells[key]),
            when_clean(*key[:3]) if key.corruption else None,
            *figures.get(key, ()),
        )
        for key in keys
    ]
