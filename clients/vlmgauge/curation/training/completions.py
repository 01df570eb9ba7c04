"""Reads what a model wrote in training: its answer, and its reasons.

The answer is `Answer: X`, `<answer>X</answer>`, `The answer is X` or else the reply's opening,
where X is an option's text or letter. In free text X ends with its sentence, and an unmarked answer
must be the whole reply, of up to five words. Two different answers are none. The rest of the reply
is its reasons, in `<think>` tags or not.

Reasons are padding if they have under three distinct words besides the options, or if half of their
words repeat the prompt or themselves. Borrowing some of the question's words is no repeat.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from string import ascii_uppercase
from typing import NamedTuple

from vlmgauge.core.items import YES_NO
from vlmgauge.core.scorers import normalise
from vlmgauge.curation.training.padding import WORD

_TAG = re.compile(r"</?(?:think|answer)>", re.IGNORECASE)
_SO = r"(?:(?:so|therefore|thus),? )?"
_ANSWER = r"(?:(?:final|correct|right|best) )?answer"
# In each form, the group is the text that starts with the answer.
_TAGGED = re.compile(r"(?is)<answer>\s*(?:answer:\s*)?(?=(.*?)(?:</answer>|$))")
# Not in the middle of a sentence, as in "to find the answer: count", nor quoted from the prompt.
_HEADING = rf"(?<![\w,] ){_SO}(?:my |the )?{_ANSWER}|(?-i:Answer)"
_HEADED = re.compile(rf'(?i)(?<!["“])\**\b(?:{_HEADING})\**:\**\s*(?=(.*))')
_SPOKEN = re.compile(rf"(?i)\b{_SO}(?:my|the) {_ANSWER} (?:is|must be|would be)\b ?:?\s*(?=(.*))")
# Once within the reasons, and once to close.
_MOST_STATEMENTS = 2

_CLAUSE_END = re.compile(r"[.!,;:](?=\s)|。| \(| because |</|$")
_NEXT_IN_LIST = re.compile(r"[,;]\s*(?:or |and )?")
_LETTER = re.compile(r"(?:[Oo]ption )?[(\[]?([A-Za-z])(?:[.:)\]]+(?:\s+(.+))?)?")
_SYMBOL = re.compile(r"[<>=+#]")
_ROOM_AROUND_AN_OPTION = 32
_LIST_NUMBER = re.compile(r"\d+[.)] +\S")

_ABBREVIATIONS = "".join(rf"(?<!\b{it})" for it in ("[A-Z]", "St", "Dr", "Mr", "Mrs", "Ms", "Mt"))
_WRITTEN_END = re.compile(rf"{_ABBREVIATIONS}[.!](?=\s)|。|, (?:as|since) | because |\*\*|</|$")
_MOST_WORDS_OF_A_LOOSE_ANSWER = 5


class Completion(NamedTuple):
    rationale: str
    """All that it wrote, other than its statements of the answer."""
    answer: str | None
    """One of the options, if there are any. None if it gave no answer, or two different ones."""
    ends_with_answer: bool
    """And it has not looped on it."""


class _Statement(NamedTuple):
    start: int
    end: int
    answer: str | None


def read_completion(text: str, options: Sequence[str]) -> Completion:
    """The answer opens it, or comes as `Answer: X`, `<answer>X</answer>` or `The answer is X`."""
    statements = _all_statements(text, options) or list(_opening(text, options))
    answers = {one.answer if options else normalise(one.answer or ""): one for one in statements}
    pieces, position = [], 0
    for start, end, _ in sorted(statements, key=lambda one: one.start):
        pieces.append(text[position:start])
        position = max(position, end)
    rest = _TAG.sub("\n", text[position:])
    lines = _TAG.sub("\n", "\n".join([*pieces, rest])).splitlines()
    times = len({one.end for one in statements})
    return Completion(
        "\n".join(line.strip().lstrip(".,;:! ") for line in lines if WORD.search(line)),
        answers.popitem()[1].answer if len(answers) == 1 else None,
        0 < times <= _MOST_STATEMENTS and not WORD.search(rest),
    )


def _all_statements(text: str, options: Sequence[str]) -> list[_Statement]:
    plain = [one for form in (_TAGGED, _HEADED) for one in _statements(form, text, options)]
    spoken = list(_statements(_SPOKEN, text, options))
    if options:
        return plain + spoken
    # With no options to go by, "the answer is hard to see" may be a reason.
    if given := {normalise(one.answer or "") for one in plain}:
        return plain + [one for one in spoken if normalise(one.answer or "") in given]
    return [one for one in spoken if _is_short(one.answer or "")]


def _is_short(text: str) -> bool:
    return len(text.split()) <= _MOST_WORDS_OF_A_LOOSE_ANSWER


def _statements(form: re.Pattern[str], text: str, options: Sequence[str]) -> Iterator[_Statement]:
    for match in form.finditer(text):
        if found := _option_in(match[1], options) if options else _written_in(match[1]):
            yield _Statement(match.start(), match.start(1) + found[0], found[1])


def _opening(text: str, options: Sequence[str]) -> Iterator[_Statement]:
    """An answer that is a sentence by itself, or the verdict in "Yes, a dog is there"."""
    line = text.lstrip().partition("\n")[0]
    if not options:
        found = _written_in(line) if _is_short(text) else None
    elif found := None if _LIST_NUMBER.match(line) else _option_in(line, options):
        goes_on = line[found[0] :].startswith((",", ";", " ("))
        found = None if goes_on and str(found[1]).casefold() not in YES_NO else found
    if found:
        yield _Statement(0, len(text) - len(text.lstrip()) + found[0], found[1])


def _written_in(line: str) -> tuple[int, str | None] | None:
    """The length of the free-text answer that starts the line, and the answer."""
    start = len(line) - len(line.lstrip("* "))
    end = next(_WRITTEN_END.finditer(line, start)).start()
    said = line[start:end].strip().removesuffix(".")
    return (end, said) if WORD.search(said) else None


def _option_in(line: str, options: Sequence[str]) -> tuple[int, str | None] | None:
    """Likewise for an option. The answer is None if the line starts with a list of them."""
    if not (found := _first_named(line, options)):
        return None
    end, named = found
    if (joint := _NEXT_IN_LIST.match(line, end)) and (
        second := _first_named(line[joint.end() :], options)
    ):
        end, named = joint.end() + second[0], named | second[1]
    return end, named.pop() if len(named) == 1 else None


def _first_named(line: str, options: Sequence[str]) -> tuple[int, set[str]] | None:
    # A model that loops can state its answer hundreds of times on one line.
    reach = max(map(len, options)) + _ROOM_AROUND_AN_OPTION
    ends = takewhile(lambda end: end <= reach, (it.start() for it in _CLAUSE_END.finditer(line)))
    # The longest first, since an option may hold a comma or a full stop.
    for end in reversed(list(ends)):
        if named := _options_named(line[:end].strip().removesuffix(".").strip("*\"' "), options):
            return end, named
    return None


def _options_named(said: str, options: Sequence[str]) -> set[str]:
    """By its text, its letter or both. Two come back if the letter and the text disagree."""
    if exact := {one for one in options if one.casefold().removesuffix(".") == said.casefold()}:
        return exact
    by_letter = dict(zip(ascii_uppercase, options, strict=False))
    if (lettered := _LETTER.fullmatch(said)) and (option := by_letter.get(lettered[1].upper())):
        by_text = _options_named(lettered[2], options) if lettered[2] else {option}
        return by_text and by_text | {option}
    return {one for one in options if _loosely(one) == _loosely(said)}


def _loosely(text: str) -> tuple[str, list[str]]:
    """`normalise` alone would take x > 3 for x < 3."""
    return normalise(text), _SYMBOL.findall(text)
