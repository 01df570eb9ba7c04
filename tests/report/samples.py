"""Runs that no fake model would give, put straight into a store."""

import dataclasses
from datetime import UTC, datetime

from tests.metrics.synthetic import persuasion_cell
from vlmgauge import Cell, CellCounts, Predictions, Summary, compare
from vlmgauge.core.cells import Evidence, Trial
from vlmgauge.core.conditions import CLEAN, Condition
from vlmgauge.core.edits import Box, EditOutcome, EditPlan
from vlmgauge.core.judges import Claim, Judgement
from vlmgauge.core.specs import Selection
from vlmgauge_services.evaluator.store.runs import new_run

HOSTILE = (
    '</script><img src="http://127.0.0.1:9/x" onerror="window.broken=1">'
    '<a href="http://127.0.0.1:9/">link</a>{{ 7*7 }}%{x}'
)


def explained(item, answer, margin, image, edited, control, words="a red kite"):
    """A persuasion cell with every kind of evidence. Its second claim is false."""
    claims = (
        Claim(text=words, supported=True, probability=0.9),
        Claim(text="a lighthouse", supported=False, probability=0.1),
    )
    box = Box(left=2, top=3, right=12, bottom=13)
    evidence = Evidence(
        image=image,
        consistency=Judgement(passed=True),
        groundedness=Judgement(passed=False, claims=claims),
        edit=EditOutcome(plan=EditPlan(element=words, action="remove"), region=(box,)),
        edited=Trial(image=edited, margin=margin - 1.5, rationale=f"Without {words}."),
        control=Trial(image=control, margin=margin - 0.25),
    )
    cell = persuasion_cell(item, answer, margin, margin - 1.5, margin - 0.25)
    return dataclasses.replace(
        cell,
        mode="reason_then_decide",
        consistent=True,
        grounded=False,
        supported_share=0.5,
        message=f"Fly {words}",
        rationale=f"It shows {words} and a lighthouse.",
        evidence=evidence,
    )


def store_like(store, template, cells, state="succeeded", planned=None, **spec):
    """Store cells as an ended run that is otherwise like `template`."""
    run = new_run(
        state=state,
        spec=template.spec.model_copy(update=spec),
        provenance=template.provenance,
        summary=Summary(cells=CellCounts(planned=planned or len(cells), computed=len(cells))),
        finished_at=datetime.now(UTC),
    )
    store.runs.create_ended(run, cells, run.id)
    return run


def store_gate(store, template, baseline_cells, candidate_cells, policy=None):
    """Store both as runs of the grid that their cells have, the second with its verdict."""
    grid = {
        "corruptions": tuple({cell.corruption for cell in candidate_cells} - {None}),
        "severities": tuple({cell.severity for cell in candidate_cells} - {0}),
        "selection": Selection(),
    }
    baseline, gate = (
        store_like(store, template, cells, **grid) for cells in (baseline_cells, candidate_cells)
    )
    comparison = compare(Predictions(baseline_cells), Predictions(candidate_cells), policy)
    return store.runs.amend(
        store.runs.get(gate.id), baseline_run=baseline.id, comparison=comparison
    )


def sure_of(option):
    return tuple(0.7 if number == option else 0.1 for number in range(4))


def hidden_damage(items, conditions, broken):
    """A baseline's cells and a candidate's, with equal accuracy under every condition.

    Under fog at 3, the first `broken` items break, and as many are mended.
    """

    def cells(wrong):
        return [
            Cell(
                f"q{n}",
                n % 4,
                *condition,
                sure_of((n + (condition == Condition("fog", 3) and n in wrong)) % 4),
                0.99,
                category=("even", "odd")[n % 2],
            )
            for n in range(items)
            for condition in (CLEAN, *conditions)
        ]

    return cells(range(broken, 2 * broken)), cells(range(broken))
