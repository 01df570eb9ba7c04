"""Gives each cell an outcome and a harm against each thing that it can be set against."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vlmgauge.core.verdicts import Rule
from vlmgauge.metrics.formulas import ROUNDING, Floats, Ints, Mask, same_answer
from vlmgauge.report.explorer.index import NONE, OUTCOMES, Reference
from vlmgauge.report.harm import Blame, blame, failed_checks, general_harm
from vlmgauge.report.phrasing import rule_demand, rule_name
from vlmgauge.report.subject import Subject

RULE_PREFIX = "rule-"
# More than any other part of a harm, so that an answer that turned wrong comes first.
_OF_A_TURN = 8
_MOST_HARM = 30_000
_WORDS = {
    "broke": "Broke",
    "changed": "Changed",
    "wrong": "Wrong",
    "failed": "No result",
    "mended": "Mended",
    "right": "Right",
    "same": "Unchanged",
    "uncompared": "Not compared",
}
_AT_A_LIMIT = {
    "broke": "Newly beyond the limit",
    "wrong": "Beyond the limit",
    "mended": "Newly within it",
    "right": "Within it",
}
_TURNS = "broken if the answer went from right to wrong, and mended if it went the other way"
_BY_ANSWERS = " That figure has no value in a single cell, so these are the answers behind it."


class Answers(NamedTuple):
    """One side's, by row of the index. NaN where a cell failed or is missing."""

    pick: Floats
    right: Floats


class Rows(NamedTuple):
    answers: Sequence[Answers]
    scored: Ints
    """The index's row for each row of the subject's scores."""
    clean: Ints
    is_blank: Mask

    def spread(self, values: Floats) -> Floats:
        """From the rows of the scores to those of the index."""
        column = np.full(len(self.clean), np.nan)
        column[self.scored] = values
        return column


class _Judged(NamedTuple):
    reference: Reference
    outcome: Ints
    harm: Floats


def rule_reference(number: int) -> str:
    """The name for the rule at that place in the comparison, counted from 1."""
    return f"{RULE_PREFIX}{number}"


def clean_reference(role: str) -> str:
    return "baseline-clean" if role == "baseline" else "clean"


def judge(subject: Subject, rows: Rows) -> tuple[tuple[Reference, ...], Ints, Ints]:
    """The references, of which the first is the default, and their outcomes and harms."""
    references, outcomes, harms = zip(
        *_of_answers(subject, rows), *_of_rules(subject, rows), strict=True
    )
    return references, np.array(outcomes, np.int8), np.array(list(map(_whole, harms)), np.int16)


def _of_answers(subject: Subject, rows: Rows) -> Iterator[_Judged]:
    last = len(subject.sides) - 1
    turns = "changed if the answer is another" if subject.is_unlabelled else _TURNS
    if subject.paired:
        about = f"Against the baseline’s same cell, a cell has {turns}."
        reference = _reference("baseline", "Candidate against baseline", about, last)
        yield _of_turns(subject, rows, reference, rows.answers[0])
    if subject.paired and not subject.corrupted:
        return
    for number, side in reversed(list(enumerate(subject.sides))):
        label = f"{side.role.capitalize()} against clean" if subject.paired else "Against clean"
        about = f"Against the same item on its clean image, a cell has {turns}." * subject.corrupted
        reference = _reference(clean_reference(side.role), label, about, number, against_clean=True)
        own = rows.answers[number]
        when_clean = Answers(*(np.where(rows.clean == NONE, np.nan, it[rows.clean]) for it in own))
        yield _of_turns(replace(subject, sides=(side,)), rows, reference, when_clean)


def _of_turns(subject: Subject, rows: Rows, reference: Reference, before: Answers) -> _Judged:
    after = rows.answers[reference.side]
    # A blank image is in no figure on corruption, and must not be in these counts either.
    turn = np.where(rows.is_blank, 0, np.nan_to_num(before.right - after.right))
    same = np.where(rows.is_blank, np.nan, same_answer(before.pick, after.pick))
    outcome = _first_of(
        {
            "failed": np.isnan(after.pick) | (np.isnan(before.pick) & subject.paired),
            "broke": turn > 0,
            "mended": turn < 0,
            "wrong": after.right == 0,
            "right": after.right == 1,
            "changed": same == 0,
            "same": same == 1,
            "uncompared": np.ones(len(turn), bool),
        }
    )
    harm = np.nan_to_num(general_harm(subject))
    if subject.has_faithfulness:
        checks = [failed_checks(side.scores) for side in subject.sides]
        harm += checks[-1] - subject.paired * checks[0]
    return _Judged(reference, outcome, np.nan_to_num(rows.spread(harm)) + _OF_A_TURN * turn)


def _of_rules(subject: Subject, rows: Rows) -> Iterator[_Judged]:
    for number, outcome in enumerate(subject.comparison.rules if subject.comparison else (), 1):
        if outcome.verdict != "pass" and (found := blame(subject, outcome)):
            harm = rows.spread(found.harm)
            if not np.isnan(harm).all():
                yield _of_rule(subject, rows, number, outcome.rule, found, harm)


def _of_rule(
    subject: Subject, rows: Rows, number: int, rule: Rule, found: Blame, harm: Floats
) -> _Judged:
    against, words = harm > ROUNDING, {}
    if found.earlier is None:
        about = "Each cell that the rule covers, against the baseline’s, by the rule’s own figure."
        kinds = {"broke": against, "mended": harm < -ROUNDING, "same": ~np.isnan(harm)}
        if not (found.by_answers or np.isin(np.nan_to_num(harm), (-1, 0, 1)).all()):
            words = {"broke": "Worse", "mended": "Better"}
    else:
        about = f"Each cell that the rule covers, against its limit: {rule_demand(rule)}."
        earlier = rows.spread(found.earlier)
        kinds = {
            "broke": against & (earlier <= ROUNDING),
            "wrong": against,
            "mended": (harm <= ROUNDING) & (earlier > ROUNDING),
            "right": ~np.isnan(harm),
        }
        words = {} if found.by_answers else _AT_A_LIMIT
    about += _BY_ANSWERS * found.by_answers
    last = len(subject.sides) - 1
    reference = _reference(rule_reference(number), f"Rule: {rule_name(rule)}", about, last, words)
    return _Judged(reference, _first_of(kinds), np.nan_to_num(harm))


def _reference(
    name: str,
    label: str,
    about: str,
    side: int,
    words: Mapping[str, str] | None = None,
    *,
    against_clean: bool = False,
) -> Reference:
    outcomes = _WORDS | dict(words or {})
    return Reference(
        name=name,
        label=label,
        about=about,
        side=side,
        against_clean=against_clean,
        outcomes=outcomes,
    )


def _first_of(kinds: Mapping[str, Mask]) -> Ints:
    return np.select(list(kinds.values()), [OUTCOMES.index(name) for name in kinds], NONE)


def _whole(harm: Floats) -> Floats:
    """Rounded away from 0, so that the least harm still counts as some."""
    size = np.where(np.abs(harm) > ROUNDING, np.abs(harm), 0)
    whole: Floats = np.sign(harm) * np.ceil(size / size.max(initial=ROUNDING) * _MOST_HARM)
    return whole
