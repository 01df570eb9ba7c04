"""The chosen cells, with what a reader needs beside each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from vlmgauge.core.cells import Cell
from vlmgauge.core.prompts import option_labels
from vlmgauge.core.verdicts import Rule
from vlmgauge.metrics import METRICS
from vlmgauge.metrics.scores import Slice
from vlmgauge.report.exhibits import Shot
from vlmgauge.report.selection import Choice, doubtful_rationales, worst_cases
from vlmgauge.report.subject import Side, Subject

_BEHAVIOURS = ("degraded_rate", "overconfident_rate", "hesitant_rate", "stable_rate")


class Response(NamedTuple):
    cell: Cell
    pick: int

    @property
    def right(self) -> bool:
        return self.pick == self.cell.answer


@dataclass(frozen=True)
class Outcome:
    """What one side made of a case."""

    side: Side
    answer: Response
    when_clean: Response | None
    """None if the case's own cell is clean, or its clean cell failed."""
    ras: float | None
    behaviour: str
    sensitivity: float | None

    @property
    def answers(self) -> tuple[Response, ...]:
        return (self.when_clean, self.answer) if self.when_clean else (self.answer,)

    @property
    def edits(self) -> dict[str, Shot]:
        cell = self.answer.cell
        kinds: tuple[Literal["edited", "control"], ...] = ("edited", "control")
        return {kind: Shot.of(cell, kind) for kind in kinds if getattr(cell.evidence, kind, None)}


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
    def labels(self) -> tuple[str, ...]:
        if self.cell.margin is not None:
            return ("Yes", "No")
        count = len(self.cell.probs)
        # A predictions file may hold more options than there are letters.
        return tuple(option_labels(count) if count <= 26 else map(str, range(1, count + 1)))


def find_cases(subject: Subject) -> list[Case]:
    return list(_cases(subject, worst_cases(subject)))


def find_rationales(subject: Subject) -> list[Case]:
    return list(_cases(subject, doubtful_rationales(subject)))


def _cases(subject: Subject, choices: list[Choice]) -> Iterator[Case]:
    for number, (row, rule) in enumerate(choices, 1):
        yield Case(number, row, rule, tuple(_outcome(side, row) for side in subject.sides))


def _outcome(side: Side, row: int) -> Outcome:
    scores = side.scores
    # As a slice by condition, in which a corrupted cell has its rationale's figures too.
    cell = Slice(scores, np.array([row]), "condition")

    def value(metric: str) -> float | None:
        (term,) = METRICS[metric].terms(cell)[0]
        return None if np.isnan(term) else float(term)

    def answer(number: int) -> Response:
        pick = Slice(scores, np.array([number])).column("pick")[0]
        return Response(side.cells[side.key(number)], int(pick))

    clean = np.flatnonzero(scores.clean & (scores.view == scores.view[row]))
    return Outcome(
        side,
        answer(row),
        next((answer(int(number)) for number in clean if number != row), None),
        value("ras"),
        next((METRICS[name].label for name in _BEHAVIOURS if value(name)), ""),
        value("sensitivity"),
    )
