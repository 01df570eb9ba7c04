"""The visual elements that a rationale cites, each with the kind of edit that works against it."""

import re
from typing import NamedTuple

from vlmgauge.core.edits import EditAction
from vlmgauge_services.evaluator.editors.moods import moods_in
from vlmgauge_services.evaluator.judges.claims import visual_claims, without_message

# Settings and actions have no outline, so they can be changed but not taken out.
_WITHOUT_OUTLINE = re.compile(
    r"\b(?:airport|bar|bathroom|beach|bedroom|city|cityscape|classroom|countryside|desert|field"
    r"|forest|garden|gym|habitat|kitchen|landscape|meadow|office|park|restaurant|room|savannah?"
    r"|street|town|village|frown|gaze|gesture|pose|posture|smile)s?$"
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
    for name, present in visual_claims(rationale, message):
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


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
