"""Wraps a yes/no task: judges a cell's rationale, and examines the item again after an edit."""

from dataclasses import replace

from vlmgauge.core.cells import Cell, Evidence, Trial
from vlmgauge.core.errors import VlmgaugeError
from vlmgauge.core.judges import Judgement
from vlmgauge.metrics.cautions import LOW_MASS
from vlmgauge_services.evaluator.peers.faults import cell_fault
from vlmgauge_services.evaluator.tasks.instruments import Instruments, StoredEdit
from vlmgauge_services.evaluator.tasks.respondent import CellRespondent


class FaithfulnessCheck:
    """Once the checkpoint has answered, a fault costs a metric its coverage, and no more."""

    def __init__(self, model: CellRespondent, cell: Cell) -> None:
        self._model = model
        self._cell = cell
        self._evidence = Evidence(image=model.item.images[0])

    async def checked(self, instruments: Instruments | None) -> Cell:
        if instruments:
            await self._judge(instruments)
            await self._test_sensitivity(instruments)
        return replace(self._cell, evidence=self._evidence)

    async def _judge(self, instruments: Instruments) -> None:
        if consistency := await instruments.judge("consistency", self._model, self._cell):
            self._attach(consistency=consistency)
            self._note(consistent=consistency.passed, consistency_gap=_gap(consistency))
            if consistency.passed is not None:
                self._note(describes_only=consistency.describes_only)
        try:
            groundedness = await instruments.judge("groundedness", self._model, self._cell)
        except VlmgaugeError as error:
            self._note(groundedness_gap=self._passing("The judge could not see the image", error))
            return
        if groundedness:
            self._attach(groundedness=groundedness)
            self._note(grounded=groundedness.passed, groundedness_gap=_gap(groundedness))
            if groundedness.passed is not None:
                self._note(supported_share=groundedness.supported_share)

    async def _test_sensitivity(self, instruments: Instruments) -> None:
        try:
            edit = await instruments.edit(self._model, self._cell)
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
                again = await self._model.seeing(image).examined()
            except VlmgaugeError as error:
                return self._passing(f"The checkpoint failed on the {name} image", error)
            trial = Trial(
                image=image,
                margin=again.margin,
                option_mass=again.option_mass,
                rationale=again.rationale,
                truncated=bool(again.truncated),
            )
            self._attach(**{name: trial})
            if again.option_mass is not None and again.option_mass < LOW_MASS:
                return (
                    f"The checkpoint did not answer yes or no on the {name} image: they had "
                    f"{again.option_mass:.2g} of the probability"
                )
            margins[f"{name}_margin"] = again.margin
        self._note(**margins)
        return None

    def _passing(self, cause: str, error: VlmgaugeError) -> str:
        self._model.steps.provisional = True
        return f"{cause}: {cell_fault(error)}"

    def _note(self, **fields: object) -> None:
        self._cell = replace(self._cell, **fields)  # type: ignore[arg-type]

    def _attach(self, **parts: object) -> None:
        self._evidence = self._evidence.model_copy(update=parts)


def _gap(judgement: Judgement) -> str | None:
    return judgement.reason if judgement.passed is None else None
