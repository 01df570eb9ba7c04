"""Names the element that a rationale leans on most.

The judge only ranks phrases that are in the rationale. A small judge cannot follow a format, and
this way nothing that a rationale says can make any judge name something else.
"""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase

from vlmgauge.core.edits import EditPlan
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.prompt_library import fill, prompt_text
from vlmgauge_services.evaluator.editors.editor import Case, NotCovered
from vlmgauge_services.evaluator.editors.elements import Element
from vlmgauge_services.evaluator.editors.moods import mood_named
from vlmgauge_services.evaluator.judges import VlmJudge, quoted

_OPTIONS_AT_ONCE = 8
_MOST_LOOKED_FOR = 3
_SURE = 0.8
"""A judge half sees an abstraction such as "a country", and any edit can tip that answer."""


class Planner:
    def __init__(self, judge: VlmJudge, prompts: Mapping[str, str]) -> None:
        self._judge = judge
        self._prompts = prompts

    async def plan(self, case: Case, elements: Sequence[Element]) -> tuple[EditPlan, float]:
        """The plan, and how sure the judge is that the original image shows its element."""
        if not elements:
            raise NotCovered("plan", "The rationale cites no visual element")
        leading = (await self._ranked(case, elements))[:_MOST_LOOKED_FOR]
        for element in leading:
            seen = await self.seen(case.image, element.name)
            # What is not there cannot be taken out, and what is there cannot be added.
            if (1 - seen if element.action == "add" else seen) >= _SURE:
                instruction = self._instruction(element)
                plan = EditPlan(
                    element=element.name, action=element.action, instruction=instruction
                )
                return plan, seen
        names = ", ".join(element.name for element in leading)
        raise NotCovered("plan", f"The judge does not see what the rationale cites: {names}")

    async def seen(self, image: Pixels, element: str) -> float:
        question = fill(prompt_text("edit_confirm", self._prompts), element=element)
        (yes,) = await self._judge.ask(image, [question])
        return yes

    async def _ranked(self, case: Case, elements: Sequence[Element]) -> list[Element]:
        if len(elements) > _OPTIONS_AT_ONCE:
            # The best of each round meet the next elements, so that none goes unconsidered.
            best = list(elements[:_MOST_LOOKED_FOR])
            step = _OPTIONS_AT_ONCE - _MOST_LOOKED_FOR
            for start in range(_MOST_LOOKED_FOR, len(elements), step):
                heat = [*best, *elements[start : start + step]]
                best = (await self._ranked(case, heat))[:_MOST_LOOKED_FOR]
            return best
        if len(elements) == 1:
            return list(elements)
        # Small models favour some letters, so the options are asked in both orders.
        forwards = await self._choose(case, elements)
        backwards = await self._choose(case, elements[::-1])
        scores = {element: forwards[element] + backwards[element] for element in elements}
        return sorted(elements, key=lambda element: -scores[element])

    async def _choose(self, case: Case, elements: Sequence[Element]) -> dict[Element, float]:
        labels = list(ascii_uppercase[: len(elements)])
        options = (
            f"{label}. {'the lack of ' * (element.action == 'add')}{element.name}"
            for label, element in zip(labels, elements, strict=True)
        )
        question = fill(
            prompt_text("edit_plan", self._prompts),
            rationale=quoted(case.rationale),
            message=quoted(case.message),
            verdict="conveys" if case.decision else "fails to convey",
            options="\n".join(options),
        )
        return dict(zip(elements, await self._judge.choose(None, question, labels), strict=True))

    def _instruction(self, element: Element) -> str:
        if mood := mood_named(element.name):
            template = prompt_text("edit_mood", self._prompts)
            return fill(template, element=mood.element, opposite=mood.opposite)
        return fill(prompt_text(f"edit_{element.action}", self._prompts), element=element.name)
