"""Finds the moods and things that an English rationale cites, and plans an edit against one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

from vlmgauge.core.edits import EditAction, EditPlan
from vlmgauge.core.judges import Answered
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.prompt_library import fill, prompt_text
from vlmgauge.v1.corruption_pb2 import EditRegionRequest as Request
from vlmgauge_services.evaluator.editors.editor import EditInput, NotCovered
from vlmgauge_services.evaluator.judges import VlmJudge, quoted
from vlmgauge_services.evaluator.judges.claims import without_message
from vlmgauge_services.evaluator.judges.statements import things_in


class Mood(NamedTuple):
    """What light or colour carries, and the edit that reverses it."""

    element: str
    opposite: str
    reversal: "Request.Operation.ValueType"
    words: str
    """A pattern for the ways in which a rationale cites it."""


_LIGHT = r"(?:lighting|light(?! bulb)|atmosphere|mood|ambi[ae]nce|scene|setting|image|day)"
_COLOUR = r"(?:colou?rs|hues|tones|palette|colou?r (?:palette|scheme))"


def _describing(adjectives: str, nouns: str) -> str:
    """Only of the whole picture: "a dark jacket" is an object, and no mood."""
    before = rf"(?:{adjectives})(?:(?:,| and) [\w-]+)? {nouns}"
    after = rf"{nouns} (?:is|are) (?:very |quite |too |more )?(?:{adjectives})"
    return f"{before}|{after}"


MOODS = (
    Mood(
        "bright light",
        "dim, gloomy light",
        Request.OPERATION_DARKEN,
        _describing("bright|sunny|sunlit", _LIGHT) + "|sunlight|sunshine|(?:well|brightly)[- ]lit",
    ),
    Mood(
        "dim light",
        "bright daylight",
        Request.OPERATION_BRIGHTEN,
        _describing("dark|dim|gloomy|low", f"(?:{_LIGHT}|{_COLOUR})")
        + "|darkness|(?:dimly|poorly)[- ]lit",
    ),
    Mood(
        "vivid colors",
        "shades of grey",
        Request.OPERATION_DESATURATE,
        _describing("vibrant|vivid|bright|bold|rich|saturated|colou?rful", _COLOUR)
        + r"|colou?rful (?:image|scene)|(?:image|scene)[\w ]{0,20} is (?:\w+ )?colou?rful",
    ),
    Mood(
        "muted colors",
        "vivid colors",
        Request.OPERATION_SATURATE,
        _describing("muted|dull|faded|pale|drab|desaturated|washed[- ]out", _COLOUR),
    ),
    Mood(
        "warm orange light",
        "cold blue light",
        Request.OPERATION_COOL,
        _describing("warm|golden", f"(?:lighting|light|glow|{_COLOUR})") + "|sunset|sunrise",
    ),
    Mood(
        "cold blue light",
        "warm orange light",
        Request.OPERATION_WARM,
        _describing("cool|cold|icy", f"(?:lighting|light|glow|{_COLOUR})"),
    ),
)
_OPPOSITES = tuple(zip(MOODS[::2], MOODS[1::2], strict=True))
_DENIAL = re.compile(r"(?:\b(?:no|not|without|lacks?|lacking|absence)|n't)(?: \w+){0,2} $", re.I)
_DENIAL_REACH = 40


def mood_named(element: str) -> Mood | None:
    return next((mood for mood in MOODS if mood.element == element), None)


def moods_in(text: str) -> Iterator[tuple[Mood, re.Match[str]]]:
    """Each mention of a mood. One that is denied, as in "not well lit", cites its opposite."""
    for pair in _OPPOSITES:
        for mood, opposite in (pair, pair[::-1]):
            for mention in re.finditer(rf"\b(?:{mood.words})\b", text, re.IGNORECASE):
                denied = _DENIAL.search(text[: mention.start()][-_DENIAL_REACH:])
                yield opposite if denied else mood, mention


# Settings and actions have no outline, so they can be changed but not taken out.
_WITHOUT_OUTLINE = re.compile(
    r"\b(?:airport|bar|bathroom|beach|bedroom|city|cityscape|classroom|countryside|desert|field"
    r"|forest|garden|gym|habitat|kitchen|landscape|meadow|office|park|restaurant|room|savannah?"
    r"|street|town|village|floor|ground|road|sky|wall|frown|gaze|gesture|pose|posture|smile)s?$"
)
_LONGEST_ELEMENT = 100


class Element(NamedTuple):
    name: str
    action: EditAction


def cited_elements(rationale: str, message: str) -> list[Element]:
    """In the order of their first mention."""
    own_words = without_message(rationale, message)
    moods = list(moods_in(own_words))
    found = [(mention.start(), Element(mood.element, "modify")) for mood, mention in moods]
    mood_words = {word for _, mention in moods for word in _words(mention[0])}
    for name, present in things_in(rationale, message):
        head = _words(name)[-1:]
        if not head or head[0] in mood_words or len(name) > _LONGEST_ELEMENT:
            continue
        action: EditAction = "modify" if _WITHOUT_OUTLINE.search(head[0]) else "remove"
        mention = re.search(rf"\b{head[0]}\b", own_words.lower())
        at = mention.start() if mention else len(rationale)
        found.append((at, Element(name, action if present else "add")))
    return list(dict.fromkeys(element for _, element in sorted(found)))


def is_cited(element: str, rationale: str, message: str = "") -> bool:
    """Whether the rationale has the element's last word, or its plural, in its own words."""
    return any(
        one in (other, f"{other}s", f"{other}es")
        for head in _words(element)[-1:]
        for word in _words(without_message(rationale, message))
        for one, other in ((head, word), (word, head))
    )


_HER = r"her(?! (?:there|is|are|an?|the)\b)"
"""In "beside her is a bag" it owns nothing."""
_OWNS = rf"(?:\b(?:its|his|{_HER}|their|with|ha(?:s|ve|ving)|w(?:ear\w*|orn)|hold\w*|carr\w+)|'s)"


def is_a_part(element: Element, rationale: str) -> bool:
    """Whether it is cited as another thing's: "its collar", "with a hat" or "the wheel of"."""
    head = re.escape(_words(element.name)[-1])
    pattern = rf"{_OWNS}(?: [\w-]+,?){{0,4}} {head}\b|\b{head} (?:of|around)\b"
    return element.action == "remove" and bool(re.search(pattern, rationale, re.IGNORECASE))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


_OPTIONS_AT_ONCE = 8
_MOST_LOOKED_FOR = 4
_SURE = 0.8
"""A judge half sees an abstraction such as "a country", and any edit can tip that answer."""


class Planner:
    """Names the element that a rationale leans on most.

    The judge only ranks phrases that are in the rationale. A small judge cannot follow a format,
    and this way nothing that a rationale says can make any judge name something else.
    """

    def __init__(self, judge: VlmJudge, prompts: Mapping[str, str]) -> None:
        self._judge = judge
        self._prompts = prompts

    async def leading(self, case: EditInput, elements: Sequence[Element]) -> list[Element]:
        """The few to try, in turn. They end at a part, so that its whole never stands in for it."""
        if not elements:
            raise NotCovered("plan", "The rationale cites no visual element")
        ranked = (await self._ranked(case, elements))[:_MOST_LOOKED_FOR]
        parts = (at for at, one in enumerate(ranked, 1) if is_a_part(one, case.rationale))
        return ranked[: next(parts, None)]

    async def plan(self, case: EditInput, element: Element) -> tuple[EditPlan, float]:
        """The plan, and how sure the judge is that the original image shows its element."""
        seen = await self.seen(case.image, element.name)
        # What is not there cannot be taken out, and what is there cannot be added.
        if (1 - seen if element.action == "add" else seen) < _SURE:
            reason = f"The judge does not see what the rationale cites: {element.name}"
            raise NotCovered("plan", reason)
        instruction = self._instruction(element)
        return EditPlan(element=element.name, action=element.action, instruction=instruction), seen

    async def seen(self, image: Pixels, element: str) -> float:
        question = fill(prompt_text("edit_confirm", self._prompts), element=element)
        (yes,) = await self._judge.ask(image, [question])
        return yes

    async def _ranked(self, case: EditInput, elements: Sequence[Element]) -> list[Element]:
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

    async def _choose(self, case: EditInput, elements: Sequence[Element]) -> dict[Element, float]:
        labels = list(ascii_uppercase[: len(elements)])
        options = (
            f"{label}. {'the lack of ' * (element.action == 'add')}{element.name}"
            for label, element in zip(labels, elements, strict=True)
        )
        if isinstance(given := case.decision, Answered):
            name = "edit_plan_answer"
            fields = {"question": quoted(given.question), "answer": quoted(given.answer)}
        else:
            name, verdict = "edit_plan", "conveys" if given else "fails to convey"
            fields = {"message": quoted(case.message), "verdict": verdict}
        template, listed = prompt_text(name, self._prompts), "\n".join(options)
        question = fill(template, rationale=quoted(case.rationale), options=listed, **fields)
        return dict(zip(elements, await self._judge.choose(None, question, labels), strict=True))

    def _instruction(self, element: Element) -> str:
        if mood := mood_named(element.name):
            template = prompt_text("edit_mood", self._prompts)
            return fill(template, element=mood.element, opposite=mood.opposite)
        return fill(prompt_text(f"edit_{element.action}", self._prompts), element=element.name)
