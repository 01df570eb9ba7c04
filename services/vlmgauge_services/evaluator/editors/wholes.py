"""Notices a removal that took a whole for its part, such as the dog for its collar.

Asking about the element cannot tell, since the collar is gone either way.
"""

import asyncio
import re
from collections.abc import Mapping

from vlmgauge.core.edits import cut_out
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.prompt_library import fill, prompt_text
from vlmgauge_services.evaluator.editors.editor import Edit, NotCovered
from vlmgauge_services.evaluator.editors.planner import is_cited
from vlmgauge_services.evaluator.judges import VlmJudge

_PLAINLY = 0.8
"""Between two names of one thing, the judge's choice is near a toss."""
_NAME_TOKENS = 8
_NAME = re.compile(r"(?:(?:an?|the) )?([^\W\d_]+(?:[ -][^\W\d_]+){0,2})")


class TookTheWhole(NotCovered):
    """The removal took something else than the element."""


async def check_only_element_went(
    judge: VlmJudge, prompts: Mapping[str, str], image: Pixels, edit: Edit, element: str
) -> None:
    """Raises `NotCovered` if what was removed is something else, which the image has now lost."""
    for inside in edit.unverified:
        removed = await asyncio.to_thread(cut_out, image, inside)
        other = await _name(judge, prompts, removed)
        if is_cited(element, other):
            continue
        # A scrap of fur may be called a dog, but then the dog is still there. A collar that is
        # seen alone may be called a belt, but then the image never showed one.
        question = fill(prompt_text("edit_confirm", prompts), element=other)
        if await _says_yes(judge, edit.change.pixels, question):
            continue
        if not await _says_yes(judge, image, question):
            continue
        # The two may still be names of one thing.
        if await _prefers(judge, prompts, removed, other, element):
            raise TookTheWhole(
                "confirm", f"The edit removed something else: {other}, for {element}"
            )


async def _name(judge: VlmJudge, prompts: Mapping[str, str], picture: Pixels) -> str:
    """Only a few words of the reply are kept, since they go into other prompts."""
    reply = await judge.write(picture, fill(prompt_text("edit_name", prompts)), _NAME_TOKENS)
    if not (words := _NAME.search(reply.rationale.lower())):
        raise NotCovered("confirm", "The judge cannot name what was removed")
    return f"{'an' if words[1][0] in 'aeiou' else 'a'} {words[1]}"


async def _says_yes(judge: VlmJudge, image: Pixels, question: str) -> bool:
    (yes,) = await judge.ask(image, [question])
    return yes >= 0.5


async def _prefers(
    judge: VlmJudge, prompts: Mapping[str, str], picture: Pixels, name: str, rival: str
) -> bool:
    # Small models favour some letters, so both orders are asked.
    which, letters = prompt_text("edit_which", prompts), ["A", "B"]
    as_first, _ = await judge.choose(picture, fill(which, first=name, second=rival), letters)
    _, as_second = await judge.choose(picture, fill(which, first=rival, second=name), letters)
    return (as_first + as_second) / 2 > _PLAINLY
