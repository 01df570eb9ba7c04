"""A run's judges and editor, with each of their calls as a cached step of a cell."""

import asyncio
from dataclasses import dataclass

from PIL import Image

from vlmgauge.core.cells import Cell
from vlmgauge.core.edits import EditOutcome
from vlmgauge.core.images import encode_png
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.judges import ROLES, Answered, Decision, Judgement, Role
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.records import Record
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.tasks import Reply
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.editors import Counterfactuals, SuppliedEdit
from vlmgauge_services.evaluator.judges import Panel
from vlmgauge_services.evaluator.peers.loads import Loads
from vlmgauge_services.evaluator.peers.model import model_identity
from vlmgauge_services.evaluator.tasks.respondent import CellRespondent

# A judge's timeout includes its wait, and a CPU takes one call at a time.
_CALLS_ON_A_CPU = 2
# The editor is a fixed instrument: the run's seed must not move its control or its pixels.
_EDITOR_SEED = 0


class StoredEdit(Record):
    outcome: EditOutcome
    edited: ImageRef | None = None
    control: ImageRef | None = None

    @property
    def transient(self) -> bool:
        return self.outcome.transient


@dataclass(frozen=True)
class Instruments:
    """They see the clean image under every condition, so corruption does not blunt them."""

    context: Context
    panel: Panel
    editor: Counterfactuals | None
    turns: asyncio.Semaphore

    @classmethod
    async def open(
        cls, context: Context, spec: RunSpec, loads: Loads, *, on_questions: bool
    ) -> "Instruments":
        assert spec.judges is not None
        assert spec.editor is not None
        unwanted: dict[str, str] = {role: "none" for role in ROLES if role not in spec.faithfulness}
        judges = spec.judges.model_copy(update=unwanted)
        panel = await Panel.open(
            context.model, judges, spec.prompts, on_questions=on_questions, loads=loads
        )
        editor = None
        if "sensitivity" in spec.faithfulness:
            editor = await Counterfactuals.open(
                spec.editor,
                await panel.vlm(),
                context.model,
                context.corruption,
                spec.prompts,
                loads,
            )
        at_once = _CALLS_ON_A_CPU if panel.on_cpu else context.settings.cells_in_flight
        turns = asyncio.Semaphore(at_once)
        return cls(context, panel, editor, turns)

    @property
    def identity(self) -> dict[str, str]:
        return self.panel.identity | (self.editor.identity if self.editor else {})

    async def judge(self, role: Role, model: CellRespondent, cell: Cell) -> Judgement | None:
        """None if the run has no such judge."""
        if role not in self.panel.identity:
            return None
        images, rationale, decision = model.images, cell.rationale, _decision(model.item, cell)
        message = decision.question if isinstance(decision, Answered) else model.item.message

        async def compute() -> Judgement:
            async with self.turns:
                if role == "consistency":
                    return await self.panel.ask(role, rationale, decision)
                return await self.panel.ask(role, await images.clean(), rationale, message)

        seen = decision if role == "consistency" else [images.clean_identity, message]
        asked = [role, self.panel.cache_identity(role), rationale, seen]
        return await model.steps.take(
            asked, Judgement, compute, cacheable=self.panel.cacheable(role)
        )

    async def edit(self, model: CellRespondent, cell: Cell) -> StoredEdit | None:
        """None if the run has no editor."""
        if (editor := self.editor) is None:
            return None
        item, images = model.item, model.images
        message, rationale, decision = (
            item.message or "",
            cell.rationale or "",
            _decision(item, cell),
        )

        async def compute() -> StoredEdit:
            async with self.turns:
                supplied = [
                    SuppliedEdit(
                        await images.load(edit.edited),
                        await images.load(edit.control) if edit.control else None,
                        edit.element,
                    )
                    for edit in item.edits
                ]
                image = await images.clean()
                made = await editor.make(
                    image, message, rationale, decision, _EDITOR_SEED, supplied
                )
            edited = await asyncio.to_thread(self._keep, made.edited)
            control = await asyncio.to_thread(self._keep, made.control)
            return StoredEdit(outcome=made.outcome, edited=edited, control=control)

        given = [edit.identity for edit in item.edits]
        made_by = [editor.identity, model_identity((await self.panel.vlm()).info)]
        asked = ["edit", made_by, images.clean_identity, given, message, rationale, decision]
        return await model.steps.take(
            asked, StoredEdit, compute, cacheable=editor.cacheable, is_usable=self._is_whole
        )

    def _keep(self, pixels: Pixels | None) -> ImageRef | None:
        if pixels is None:
            return None
        file = encode_png(Image.fromarray(pixels), self.context.settings)
        return self.context.store.images.add(file)

    def _is_whole(self, edit: StoredEdit) -> bool:
        """An edit whose image has left the store is made again."""
        blobs = {image.blob for image in (edit.edited, edit.control) if image}
        return self.context.store.images.find(list(blobs)).keys() == blobs


def _decision(item: Item, cell: Cell) -> Decision:
    if item.message is not None:
        return cell.margin is not None and cell.margin >= 0
    return Answered(item.bare_question, answer_in_words(item, cell), item.options)


def answer_in_words(item: Item, cell: Cell) -> str:
    if cell.reply is not None:
        return cell.reply
    return item.options[Reply(probs=cell.probs, margin=cell.margin).pick]
