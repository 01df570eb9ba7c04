"""Tells reasons from padding.

A model under GRPO finds whatever pays, so text that is cheap to write must never count as reasons.
"""

import re
from collections.abc import Iterator, Sequence

# Chinese and Japanese put no spaces between words, so each character stands for one.
WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")
_SENTENCE_END = re.compile(r"[.!?\n。]")
_FEWEST_WORDS = 3
# Honest reasons may share a few words in a row with the prompt, and say "there is" twice.
_COPIED_RUN = 6
_REPEATED_RUN = 3


def padding_in(rationale: str, prompt: str, asked: str, answers: Sequence[str]) -> str | None:
    """Why the rationale gives no reasons, whatever a judge might make of it.

    `asked` is the question or the message, and `answers` the options or else the answer given.
    Honest reasons borrow words from those, and have no use for the rest of the prompt.
    """
    sentences = list(filter(None, map(_words, _SENTENCE_END.split(rationale))))
    words = [word for sentence in sentences for word in sentence]
    beyond_answers = _phrase(words)
    for answer in filter(None, map(_words, sorted(answers, key=len, reverse=True))):
        beyond_answers = beyond_answers.replace(_phrase(answer), " ")
    if len(set(beyond_answers.split())) < _FEWEST_WORDS:
        return "It gives no reasons"
    borrowable = "\n".join(_phrase(_words(text)) for text in (asked, *answers))
    copied = set(_copied(sentences, _phrase(_words(prompt)), borrowable))
    repeated = set(_repeated(sentences))
    if 2 * len(copied | repeated) < len(words):
        return None
    return "It repeats the prompt" if len(copied) >= len(repeated) else "It repeats itself"


def _words(text: str) -> list[str]:
    return WORD.findall(text.casefold())


def _phrase(words: Sequence[str]) -> str:
    """With a space at each end, so that it is found in another only as whole words."""
    return f" {' '.join(words)} "


def _copied(sentences: Sequence[Sequence[str]], prompt: str, borrowable: str) -> Iterator[int]:
    """The places of words in a sentence that the prompt has, or in a run of its instructions."""
    offset = 0
    for words in sentences:
        if _phrase(words) in prompt:
            yield from range(offset, offset + len(words))
        for start in range(len(words) - _COPIED_RUN + 1):
            run = _phrase(words[start : start + _COPIED_RUN])
            if run in prompt and run not in borrowable:
                yield from range(offset + start, offset + start + _COPIED_RUN)
        offset += len(words)


def _repeated(sentences: Sequence[Sequence[str]]) -> Iterator[int]:
    """The places of words in a sentence that is said twice, or in a loop within one sentence."""
    everything = [word for words in sentences for word in words]
    offset = 0
    for words in sentences:
        before, end = _phrase(everything[:offset]), offset + len(words)
        if (found := before.find(_phrase(words))) >= 0:
            first = before.count(" ", 0, found)
            yield from (*range(first, first + len(words)), *range(offset, end))
        runs: set[str] = set()
        for start in range(offset, end - _REPEATED_RUN + 1):
            if (run := _phrase(everything[start : start + _REPEATED_RUN])) in runs:
                yield from range(start, start + _REPEATED_RUN)
            runs.add(run)
        offset = end
