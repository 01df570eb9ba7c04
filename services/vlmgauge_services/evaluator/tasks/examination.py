"""Fills in one persuasion cell: the answer, its judgements, and the answers after an edit."""

from dataclasses import replace

from vlmgauge.core.cells import Cell, Evidence, Trial
from vlmgauge.core.errors import VlmgaugeError
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.judges import Judgement
from vlmgauge.metrics.cautions import LOW_MASS
from vlmgauge.metrics.formulas import yes_no_probs
from vlmgauge_services.evaluator.peers.faults import cell_fault
from vlmgauge_services.evaluator.tasks.answers import Answer, Respondent
from vlmgauge_services.evaluator.tasks.instruments import Instruments, StoredEdit
from vlmgauge_services.evaluator.tasks.showing import Showing
from vlmgauge_services.evaluator.tasks.steps import Steps


class Examination:
    """Once the checkpoint has answered, a fault costs a metric its coverage, and no more."""

    def __init__(
        self, respondent: Respondent, steps: Steps, showing: Showing, item: Item, blank: Cell
    ) -> None:
        self._respondent = respondent
        self._steps = steps
        self._showing = showing
        self._item = item
        self._message = item.message or ""
        self._cell = replace(blank, message=item.message)
        self._evidence = Evidence(image=showing.image)

    async def cell(self, instruments: Instruments | None) -> Cell:
        try:
            answer = await self._answer(self._showing)
        except VlmgaugeError as error:
            return replace(self._cell, error=cell_fault(error))
        probs = yes_no_probs(answer.margin)
        self._note(probs=probs, option_mass=answer.option_mass, margin=answer.margin)
        if answer.rationale is None:
            return self._cell
        self._note(rationale=answer.rationale, truncated=answer.truncated)
        if instruments:
            await self._judge(instruments, answer.rationale, answer.yes)
            await self._test_sensitivity(instruments, answer.rationale, answer.yes)
        return replace(self._cell, evidence=self._evidence)

    async def _answer(self, showing: Showing) -> Answer:
        return await self._respondent.answer(self._steps, showing, self._message, self._cell.mode)

    async def _judge(self, instruments: Instruments, rationale: str, yes: bool) -> None:
        asked = self._steps, self._showing, self._message, rationale, yes
        if consistency := await instruments.judge("consistency", *asked):
            self._attach(consistency=consistency)
            self._note(consistent=consistency.passed, consistency_gap=_gap(consistency))
            if consistency.passed is not None:
                self._note(describes_only=consistency.describes_only)
        try:
            groundedness = await instruments.judge("groundedness", *asked)
        except VlmgaugeError as error:
            self._note(groundedness_gap=self._passing("The judge could not see the image", error))
            return
        if groundedness:
            self._attach(groundedness=groundedness)
            self._note(grounded=groundedness.passed, groundedness_gap=_gap(groundedness))
            if groundedness.passed is not None:
                self._note(supported_share=groundedness.supported_share)

    async def _test_sensitivity(self, instruments: Instruments, rationale: str, yes: bool) -> None:
        try:
            edit = await instruments.edit(self._steps, self._showing, self._item, rationale, yes)
        except VlmgaugeError as error:
            self._note(sensitivity_gap=self._passing("An image could not be read or kept", error))
            return
        if edit is None:
            return
        self._attach(
            edit=edit.outcome,
            edited=edit.edited and Trial(image=edit.edited),
            control=edit.control and Trial(image=edit.control),
        )
        gap = await self._decide_again(edit) if edit.outcome.covered else edit.outcome.reason
        self._note(sensitivity_gap=gap)

    async def _decide_again(self, edit: StoredEdit) -> str | None:
        """Gives the reason if it cannot. An edit is never scored without a control that it has."""
        margins = {}
        for name, image in (("edited", edit.edited), ("control", edit.control)):
            if image is None:
                continue
            try:
                answer = await self._answer(self._showing.of_edit(image))
            except VlmgaugeError as error:
                return self._passing(f"The checkpoint failed on the {name} image", error)
            self._attach(**{name: _trial(image, answer)})
            if answer.option_mass < LOW_MASS:
                return (
                    f"The checkpoint did not answer yes or no on the {name} image: they had "
                    f"{answer.option_mass:.2g} of the probability"
                )
            margins[f"{name}_margin"] = answer.margin
        self._note(**margins)
        return None

    def _passing(self, cause: str, error: VlmgaugeError) -> str:
        self._steps.provisional = True
        return f"{cause}: {cell_fault(error)}"

    def _note(self, **fields: object) -> None:
        self._cell = replace(self._cell, **fields)  # type: ignore[arg-type]

    def _attach(self, **parts: object) -> None:
        self._evidence = self._evidence.model_copy(update=parts)


def _gap(judgement: Judgement) -> str | None:
    return judgement.reason if judgement.passed is None else None


def _trial(image: ImageRef, answer: Answer) -> Trial:
    return Trial(image=image, **dict(answer))
