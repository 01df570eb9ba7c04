"""Reads what a model wrote in training: its answer, its reasons, and whether those are padding.

A model under GRPO finds whatever pays, so text that is cheap to write must never count as reasons.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from string import ascii_uppercase
from typing import NamedTuple

from vlmgauge.core.scorers import normalise

_TAG = re.compile(r"</?(?:think|answer)>", re.IGNORECASE)
_LEAD = r"\b(?:(?:so|therefore|thus),? )?(?:(?:my|the) )?(?:(?:final|correct|right|best) )?answer"
# The plainest form first. Each one's group is the rest of its line, which starts with the answer.
_STATEMENTS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"<answer>\s*([^<]*)",
        rf"\**{_LEAD}\**:\**\s*(?=(.*))",
        rf"{_LEAD} is:?\s*(?=(.*))",
    )
)
_CLAUSE_END = re.compile(r"[.!,;:](?=\s)| because |$")
_LETTER = re.compile(r"\(?([A-Z])[.)]\s+(.+)")
_MOST_WORDS_OF_A_BARE_ANSWER = 5
_ROOM_AROUND_AN_OPTION = 32

# Chinese and Japanese put no spaces between words, so each character stands for one.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")
_SENTENCE_END = re.compile(r"[.!?\n。]")
_FEWEST_WORDS = 3
# Honest reasons may share a few words in a row with the question, and say "there is" twice.
_COPIED_RUN = 6
_REPEATED_RUN = 3


class Completion(NamedTuple):
    rationale: str
    """All that it wrote, other than its statements of the answer."""
    answer: str | None
    """One of the options, if there are any. None if it gave no answer, or two different ones."""
    ends_with_answer: bool


class _Statement(NamedTuple):
    start: int
    end: int
    answer: str | None


def read_completion(text: str, options: Sequence[str]) -> Completion:
    """The answer opens it, or comes as `Answer: X`, `<answer>X</answer>` or `The answer is X`."""
    by_form = [list(_statements(form, text, options)) for form in _STATEMENTS]
    deciding = next(filter(None, by_form), None) or list(_opening(text, options))
    answers = {_same(one.answer, options): one.answer for one in deciding}
    rationale, position = "", 0
    for start, end, _ in sorted({*deciding, *(one for form in by_form for one in form)}, key=_span):
        rationale += text[position:start] + "\n"
        position = max(position, end)
    rest = _TAG.sub("", text[position:])
    lines = _TAG.sub("\n", rationale + text[position:]).splitlines()
    return Completion(
        "\n".join(line.strip().lstrip(".,;:! ") for line in lines if _WORD.search(line)),
        answers.popitem()[1] if len(answers) == 1 else None,
        bool(deciding) and not _WORD.search(rest),
    )


def _span(statement: _Statement) -> tuple[int, int]:
    return statement.start, statement.end


def _same(answer: str | None, options: Sequence[str]) -> str | None:
    return answer if options or answer is None else normalise(answer)


def _statements(form: re.Pattern[str], text: str, options: Sequence[str]) -> Iterator[_Statement]:
    for match in form.finditer(text):
        if found := _answer_in(match[1], options):
            yield _Statement(match.start(), match.start(1) + found[0], found[1])


def _opening(text: str, options: Sequence[str]) -> Iterator[_Statement]:
    """As in "Yes, a dog is there", or in an answer with nothing else."""
    said = text.lstrip()
    is_bare = len(said.split()) <= _MOST_WORDS_OF_A_BARE_ANSWER
    if (options or is_bare) and (found := _answer_in(said.partition("\n")[0], options)):
        yield _Statement(0, len(text) - len(said) + found[0], found[1])


def _answer_in(line: str, options: Sequence[str]) -> tuple[int, str | None] | None:
    """The length of the answer that starts the line, and the answer."""
    if not options:
        said = line.partition(" because ")[0]
        return (len(said), said.strip("* \n").removesuffix(".")) if _WORD.search(said) else None
    # A model that loops can state its answer hundreds of times on one line.
    reach = max(map(len, options)) + _ROOM_AROUND_AN_OPTION
    ends = takewhile(lambda end: end <= reach, (it.start() for it in _CLAUSE_END.finditer(line)))
    # The longest first, since an option may hold a comma or a full stop.
    for end in reversed(list(ends)):
        if named := _options_named(line[:end].strip("*\"' "), options):
            return end, named.pop() if len(named) == 1 else None
    return None


def _options_named(said: str, options: Sequence[str]) -> set[str]:
    """By its text, its letter or both. Two come back if the letter and the text disagree."""
    if exact := {one for one in options if one.casefold() == said.casefold().removesuffix(".")}:
        return exact
    by_letter = dict(zip(ascii_uppercase, options, strict=False))
    if (both := _LETTER.fullmatch(said)) and both[1] in by_letter:
        by_text = _options_named(both[2], options)
        return by_text and by_text | {by_letter[both[1]]}
    if alike := {one for one in options if normalise(one) == normalise(said)}:
        return alike
    return {by_letter[letter]} if (letter := said.strip("().")) in by_letter else set()


def padding_in(rationale: str, prompt: str) -> str | None:
    """Why the rationale gives no reasons, whatever a judge might make of it."""
    sentences = list(filter(None, map(_words, _SENTENCE_END.split(rationale))))
    words = [word for sentence in sentences for word in sentence]
    if len(set(words)) < _FEWEST_WORDS:
        return "It gives no reasons"
    copied, repeated = _copied(sentences, _words(prompt)), _repeated(words)
    if 2 * len(copied | repeated) < len(words):
        return None
    return "It repeats the prompt" if len(copied) >= len(repeated) else "It repeats itself"


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _copied(sentences: Sequence[Sequence[str]], prompt: Sequence[str]) -> set[int]:
    """The places of the words that lie in a long run, or a whole sentence, of the prompt's."""
    asked, places, offset = f" {' '.join(prompt)} ", set[int](), 0
    for words in sentences:
        length = min(_COPIED_RUN, len(words))
        for start in range(len(words) - length + 1):
            if f" {' '.join(words[start : start + length])} " in asked:
                places.update(range(offset + start, offset + start + length))
        offset += len(words)
    return places


def _repeated(words: Sequence[str]) -> set[int]:
    """The places of the words that lie in a run which has come before."""
    seen, places = set[tuple[str, ...]](), set[int]()
    for start in range(len(words) - _REPEATED_RUN + 1):
        if (run := tuple(words[start : start + _REPEATED_RUN])) in seen:
            places.update(range(start, start + _REPEATED_RUN))
        seen.add(run)
    return places
