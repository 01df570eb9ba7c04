"""Removes a rationale's explicit verdicts, which would give the decision away to a judge."""

import re

from vlmgauge_services.evaluator.judges.sentences import sentences_of

_OPENER = (
    r"(?:(?:overall|therefore|thus|so|hence|and|in (?:conclusion|summary|short)|all in all|"
    r"as a result|for th(?:is|ese) reasons?|I (?:think|believe|would say)(?: that)?),? )*"
)
_HEADING = r"(?:(?:my|the) )?(?:final )?(?:answer|verdict|decision|conclusion|label|judge?ment)"
_YES_NO = r"[\"'“]?(?:yes|no)[\"'”]?"
_DEGREE = r"(?:(?:not|very|quite|highly|indeed|really|particularly|\w+ly) ){0,3}"
_SUBJECT = r"(?:it|this|(?:the|this) (?:image|picture|photo(?:graph)?|poster|ad(?:vert)?|message))"
_QUOTATION = r"(?:[\"“][^\"”]*[\"”]|['‘](?:[^'’]|['’]\w)*['’])"
_MESSAGE = rf"(?:the|its|this|a)(?: intended)? message(?:,? (?:of |that )?{_QUOTATION})?"
_CONVEYS = r"(?:(?:does|do) not |doesn't |does |fails to )?"
_STATEMENT = (
    rf"{_SUBJECT}(?:(?: is|'s| isn't| seems| would be) {_DEGREE}(?:an? {_DEGREE})?"
    rf"(?:un)?(?:persuasive|convincing)(?: image| picture| photo| one| enough)?"
    rf"(?: (?:for|in conveying|at conveying|to convey) {_MESSAGE})?"
    rf"| {_CONVEYS}{_DEGREE}conveys? {_MESSAGE}(?: (?:un)?\w+ly)?"
    rf"| {_CONVEYS}persuades?)"
)
_VERDICT = rf"(?:{_HEADING}(?: is|:) ?)?(?:{_YES_NO}|{_STATEMENT}|(?:not |un)?persuasive)"
# A verdict is a clause of its own: "No people are shown" is a reason.
_LEADING = re.compile(
    rf"^{_OPENER}{_VERDICT}(?:[.!,;:]+[\"”]?\s*| [-–—] |$| (?=because|since|as |by |through ))"
    r"(?:(?:because|since|as) (?!of ))?",
    re.IGNORECASE,
)
_TRAILING = re.compile(
    rf"(?:[,;:] | [-–—] | (?=so |and )){_OPENER}(?:{_VERDICT}|"
    rf"(?:making|which makes) (?:it|the image) {_DEGREE}(?:un)?persuasive)[.!]*$",
    re.IGNORECASE,
)


def without_verdicts(rationale: str) -> str:
    return " ".join(filter(None, map(_strip, sentences_of(rationale))))


def _strip(sentence: str) -> str:
    while match := _LEADING.match(sentence):
        sentence = sentence[match.end() :]
    sentence = _TRAILING.sub("", sentence)
    if not any(character.isalpha() for character in sentence):
        return ""
    stop = "" if sentence.rstrip("\"'”)").endswith((".", "!", "?", ":")) else "."
    return sentence[0].upper() + sentence[1:] + stop
