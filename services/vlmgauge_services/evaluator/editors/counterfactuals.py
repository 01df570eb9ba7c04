"""From a rationale to a confirmed edit and its control.

1. Plan. The judge ranks the things and moods that the rationale cites. It must be 80% sure that the
   element is in the image, or is not if its absence was cited.
2. Edit. Every pixel outside the edit's `mask` stays exactly as it was.
3. Confirm. The judge's probability that the image shows the element must have crossed 0.5.
4. Control. The same editor changes an area of the same size, within 10%, that is clear of the edit
   and of the element. Where none fits, `no_control_reason` says so.

If an element fails a step, the next of the first four is tried, and `passed_over` says why. If none
succeeds, `failed_stage` is `plan`, `locate`, `edit` or `confirm`, and no random mask stands in. An
element that takes over 85% of the image is not edited. A timeout, which for one call of an editor
is 15 minutes, or a failing service gives an outcome that is `transient`, and not cached.
"""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vlmgauge.core.digests import digest_of
from vlmgauge.core.edits import EDITORS, EditorSpec, EditOutcome, EditPlan, Mask, region_mask
from vlmgauge.core.judges import Decision
from vlmgauge.core.pixels import Pixels, pixel_digest
from vlmgauge.core.prompt_library import check_prompts, default_prompts, prompt_text
from vlmgauge_services.evaluator.editors.editor import (
    Change,
    Edit,
    EditInput,
    Editor,
    NotCovered,
    SuppliedEdit,
    at_stage,
)
from vlmgauge_services.evaluator.editors.kinds import (
    UNNAMED,
    FunctionEditor,
    SuppliedEditor,
    supplied_elements,
)
from vlmgauge_services.evaluator.editors.planner import Element, Planner, cited_elements
from vlmgauge_services.evaluator.editors.regions import NoControl
from vlmgauge_services.evaluator.editors.wholes import TookTheWhole, check_only_element_went
from vlmgauge_services.evaluator.judges import VlmJudge
from vlmgauge_services.evaluator.peers.corruption import CorruptionPeer
from vlmgauge_services.evaluator.peers.loads import Loads
from vlmgauge_services.evaluator.peers.model import ModelPeer

_VERSION = "4"
"""Raise it when a change in this package, or in the claims that it reads, can change an edit.

A change to one kind of editor goes in that editor's identity, so that the others keep their cache.
"""


@dataclass(frozen=True)
class Counterfactual:
    outcome: EditOutcome
    edited: Pixels | None = None
    """Also given when the judge did not confirm it, to be looked at but not scored."""
    control: Pixels | None = None

    def noting(self, **facts: object) -> "Counterfactual":
        return replace(self, outcome=self.outcome.model_copy(update=facts))

    def failing(self, fault: NotCovered) -> "Counterfactual":
        return self.noting(failed_stage=fault.stage, reason=str(fault), transient=fault.transient)

    def with_edit(self, edit: Edit) -> "Counterfactual":
        change = edit.change
        return replace(self, edited=change.pixels).noting(
            method=edit.method, region=change.region, mask=_mask_of(change), seen_after=None
        )

    def with_control(self, control: Change) -> "Counterfactual":
        return replace(self, control=control.pixels).noting(
            control_region=control.region, control_mask=_mask_of(control)
        )


def _mask_of(change: Change) -> Mask | None:
    """None if the whole image may have changed."""
    inside = change.mask
    if inside is None:
        inside = region_mask(change.region, *change.pixels.shape[:2])
    return None if inside.all() else Mask.of(inside)


class Counterfactuals:
    """Opened once for a run. It stays on the same weights, and stores nothing."""

    def __init__(
        self, editor: Editor, identity: str, judge: VlmJudge, prompts: Mapping[str, str]
    ) -> None:
        self._editor = editor
        self._judge = judge
        self._prompts = prompts
        self._planner = Planner(judge, prompts)
        names = [name for name in default_prompts() if name.startswith("edit_")]
        wording = digest_of({name: prompt_text(name, prompts) for name in names})
        self.identity = {
            "planner": f"ranking {_VERSION}, {judge.identity}, prompts {wording[:8]}",
            "editor": identity,
        }
        self.cacheable = editor.cacheable and not judge.info.unpinned

    @classmethod
    async def open(
        cls,
        spec: EditorSpec,
        judge: VlmJudge,
        model: ModelPeer,
        corruption: CorruptionPeer,
        prompts: Mapping[str, str] | None = None,
        loads: Loads | None = None,
    ) -> "Counterfactuals":
        """Loads the editor's models, and raises if one cannot be used."""
        prompts = prompts or {}
        check_prompts(prompts)
        code = EDITORS.require(spec.kind)
        kind = code if isinstance(code, type) and issubclass(code, Editor) else FunctionEditor
        editor = kind(spec, model, corruption, prompts)
        editor.loads = loads or Loads(model)
        source = EDITORS.identity(spec.kind)
        loaded = await editor.load()
        return cls(editor, f"{spec.kind} {source}, {loaded}" if source else loaded, judge, prompts)

    async def make(
        self,
        image: Pixels,
        message: str,
        rationale: str,
        decision: Decision,
        seed: int,
        supplied: Sequence[SuppliedEdit] = (),
    ) -> Counterfactual:
        """A fault gives an outcome that says why. Changed weights and broken plug-ins raise."""
        # Or the controls of all images would fall in the same part of the picture.
        own_seed = int(digest_of([seed, await asyncio.to_thread(pixel_digest, image)])[:8], 16)
        case = EditInput(image, message, rationale, decision, own_seed, supplied)
        try:
            with at_stage("plan"):
                leading = await self._leading(case)
        except NotCovered as fault:
            return Counterfactual(EditOutcome()).failing(fault)
        failed: list[Counterfactual] = []
        for element in leading:
            made, is_final = await self._attempt(case, element)
            if is_final:
                return made.noting(passed_over=tuple(one.outcome.reason for one in failed))
            failed.append(made)
        # An edit that was tried says more than an element that the judge did not see.
        return next((one for one in failed if one.outcome.plan), failed[0])

    async def _attempt(
        self, case: EditInput, element: Element | None
    ) -> tuple[Counterfactual, bool]:
        """What came of it, and whether that settles the item or the next element may be tried."""
        made = Counterfactual(EditOutcome())
        try:
            with at_stage("plan"):
                plan, seen = await self._planner.plan(case, element) if element else (UNNAMED, None)
            made = made.noting(plan=plan, seen_before=seen)

            with at_stage("edit"):
                edit = await self._editor.edit(case, plan)
            made = made.with_edit(edit)

            if plan != UNNAMED:
                made = made.noting(seen_after=await self._look(plan, edit))
                if not _took_effect(made.outcome):
                    with at_stage("edit"):
                        retouched = await self._editor.retouch(case, plan, edit)
                    if retouched is not None:
                        edit, made = retouched, made.with_edit(retouched)
                        made = made.noting(seen_after=await self._look(plan, edit))
                if not _took_effect(made.outcome):
                    raise NotCovered("confirm", f"The edit did not take effect: {plan.element}")
                with at_stage("confirm"):
                    await check_only_element_went(
                        self._judge, self._prompts, case.image, edit, plan.element
                    )

            with at_stage("edit"):
                return made.with_control(await self._editor.control(case, plan, edit)), True
        except NoControl as lack:
            return made.noting(no_control_reason=str(lack)), True
        except NotCovered as fault:
            # A figure must not depend on a timeout. Nor may a whole be edited next, for its part.
            return made.failing(fault), fault.transient or isinstance(fault, TookTheWhole)

    async def _look(self, plan: EditPlan, edit: Edit) -> float:
        with at_stage("confirm"):
            return await self._planner.seen(edit.change.pixels, plan.element)

    async def _leading(self, case: EditInput) -> Sequence[Element | None]:
        """None stands for a supplied edit that names no element."""
        elements = await asyncio.to_thread(cited_elements, case.rationale, case.message)
        if isinstance(self._editor, SuppliedEditor):
            elements = supplied_elements(case, elements)
            if not elements:
                return [None]
        return await self._planner.leading(case, elements)


def _took_effect(outcome: EditOutcome) -> bool:
    assert outcome.plan is not None
    assert outcome.seen_after is not None
    return (outcome.seen_after >= 0.5) == (outcome.plan.action == "add")
