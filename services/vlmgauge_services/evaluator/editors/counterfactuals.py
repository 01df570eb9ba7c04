"""From a rationale to a confirmed edit and its control."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vlmgauge.core.digests import digest_of
from vlmgauge.core.edits import EDITORS, EditorSpec, EditOutcome, EditPlan
from vlmgauge.core.pixels import Pixels, pixel_digest
from vlmgauge.core.prompt_library import check_prompts, default_prompts, prompt_text
from vlmgauge_services.evaluator.editors.editor import (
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
from vlmgauge_services.evaluator.editors.planner import Planner, cited_elements
from vlmgauge_services.evaluator.editors.regions import NoControl
from vlmgauge_services.evaluator.judges import VlmJudge
from vlmgauge_services.evaluator.peers.corruption import CorruptionPeer
from vlmgauge_services.evaluator.peers.model import ModelPeer

_VERSION = "3"
"""Raise it when a change in this package, or in the claims that it reads, can change an edit."""


@dataclass(frozen=True)
class Counterfactual:
    outcome: EditOutcome
    edited: Pixels | None = None
    """Also given when the judge did not confirm it, to be looked at but not scored."""
    control: Pixels | None = None

    def noting(self, **facts: object) -> "Counterfactual":
        return replace(self, outcome=self.outcome.model_copy(update=facts))


class Counterfactuals:
    """Opened once for a run. It stays on the same weights, and stores nothing."""

    def __init__(
        self, editor: Editor, identity: str, judge: VlmJudge, prompts: Mapping[str, str]
    ) -> None:
        self._editor = editor
        self._planner = Planner(judge, prompts)
        names = (name for name in default_prompts() if name.startswith("edit_"))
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
    ) -> "Counterfactuals":
        """Loads the editor's models, and raises if one cannot be used."""
        prompts = prompts or {}
        check_prompts(prompts)
        code = EDITORS.require(spec.kind)
        kind = code if isinstance(code, type) and issubclass(code, Editor) else FunctionEditor
        editor = kind(spec, model, corruption, prompts)
        source = EDITORS.identity(spec.kind)
        loaded = await editor.load()
        return cls(editor, f"{spec.kind} {source}, {loaded}" if source else loaded, judge, prompts)

    async def make(
        self,
        image: Pixels,
        message: str,
        rationale: str,
        decision: bool,
        seed: int,
        supplied: Sequence[SuppliedEdit] = (),
    ) -> Counterfactual:
        """A fault gives an outcome that says why. Changed weights and broken plug-ins raise."""
        # Or the controls of all images would fall in the same part of the picture.
        own_seed = int(digest_of([seed, await asyncio.to_thread(pixel_digest, image)])[:8], 16)
        case = EditInput(image, message, rationale, decision, own_seed, supplied)
        made = Counterfactual(EditOutcome())
        try:
            with at_stage("plan"):
                plan, seen = await self._plan(case)
            made = made.noting(plan=plan, seen_before=seen)

            with at_stage("edit"):
                edit = await self._editor.edit(case, plan)
            made = replace(made, edited=edit.change.pixels)
            made = made.noting(method=edit.method, region=edit.change.region)

            if plan != UNNAMED:
                with at_stage("confirm"):
                    seen = await self._planner.seen(edit.change.pixels, plan.element)
                made = made.noting(seen_after=seen)
                if (seen >= 0.5) != (plan.action == "add"):
                    raise NotCovered("confirm", f"The edit did not take effect: {plan.element}")

            with at_stage("edit"):
                control = await self._editor.control(case, plan, edit)
            return replace(made, control=control.pixels).noting(control_region=control.region)
        except NoControl as lack:
            return made.noting(no_control_reason=str(lack))
        except NotCovered as fault:
            return made.noting(
                failed_stage=fault.stage, reason=str(fault), transient=fault.transient
            )

    async def _plan(self, case: EditInput) -> tuple[EditPlan, float | None]:
        elements = await asyncio.to_thread(cited_elements, case.rationale, case.message)
        if isinstance(self._editor, SuppliedEditor):
            elements = supplied_elements(case, elements)
            if not elements:
                return UNNAMED, None
        return await self._planner.plan(case, elements)
