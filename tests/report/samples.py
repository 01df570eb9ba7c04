"""Runs that no fake model would give, put straight into a store."""

import dataclasses
from datetime import UTC, datetime

from tests.metrics.synthetic import persuasion_cell
from vlmgauge import CellCounts, Summary
from vlmgauge.core.cells import Evidence, Trial
from vlmgauge.core.edits import Box, EditOutcome, EditPlan
from vlmgauge.core.judges import Claim, Judgement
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
