"""Scorers say how right a written reply is, from 0 to 1.

- `exact`: 1 if the reply equals an answer, once both have lost case, punctuation and articles, and
  have digits for the words up to ten.
- `vqa`: after the same steps, the mean over each way to leave one answer out of min(matches / 3,
  1). Of ten answers, one to four matches give 0.3, 0.6, 0.9 and 1.
- `relaxed`: 1 for a number within 5% of the answer, or a text that differs only in case and a
  closing full stop. As in ChartQA's script, 40% is 0.4, and 1,000 is text.
- `anls`: the best, over the answers, of 1 − edit distance / longer length, in lower case. It is 0
  unless that is over 0.5. A closing full stop is an edit like any other, so "4." for 4 gives 0.

They differ from lmms-eval 0.7.3's on purpose. In `exact` and `vqa`, −5 is not 5, the answer "A" is
not an empty reply, and only the missing apostrophes of n't and o'clock are forgiven. In `relaxed`,
"41." is 41 and 0.0 is 0. In `anls`, exactly 0.5 gives 0, as DocVQA defines it.
"""

import math
import re
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TypeAlias, TypeVar

import numpy as np
from rapidfuzz.distance import Levenshtein

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.registry import Registry

Scorer: TypeAlias = Callable[[str, Sequence[str]], float]
SCORERS: Registry[Scorer] = Registry("scorer")
DEFAULT_SCORER = "exact"
VOTES_IGNORED = (
    "The items list several people's answers, and the exact scorer takes any one of them as right. "
    "--scorer vqa weighs them as VQA's published figures do."
)

_S = TypeVar("_S", bound=Scorer)


def scorer(name: str, *, version: int | str = 1) -> Callable[[_S], _S]:
    """Add a scorer: a function `(text, answers)` that says how right the text is, from 0 to 1.

    `--scorer NAME` chooses it for free text. A task can also name it in `Task.scorer`.

    Examples:
        >>> @vlmgauge.scorer("contains")
        ... def contains(text, answers):
        ...     return any(answer in text for answer in answers)
    """

    def register(function: _S) -> _S:
        SCORERS.register(name, function, version=version, code=function)
        return function

    return register


def grade(name: str, text: str, answers: Sequence[str]) -> float:
    with SCORERS.calling(name):
        score: object = SCORERS.require(name)(text, answers)
    if not isinstance(score, Real | np.bool_) or not 0 <= float(score) <= 1:
        raise SCORERS.fault(name, f"returned {score!r}, not a number from 0 to 1.")
    return float(score)


_AGREEING_PEOPLE = 3


def check_answers(name: str, item: str, answers: Sequence[str]) -> None:
    """Refuse answers by which the scorer could call no reply wholly right."""
    if name == "vqa" and len(answers) <= _AGREEING_PEOPLE:
        raise DatasetError(
            f"The vqa scorer needs the answers of {_AGREEING_PEOPLE + 1} people or more, and item "
            f"{item!r} has {len(answers)}. Use --scorer exact."
        )


_NUMBER_WORDS = "zero one two three four five six seven eight nine ten"
_DIGITS = {word: str(n) for n, word in enumerate(_NUMBER_WORDS.split())} | {"none": "0"}
_ARTICLES = ("a", "an", "the")
# Commas inside numbers, full stops that are no decimal points, and apostrophes that people omit.
_DROPPED = re.compile(r"(?<=\d),+(?=\d)|\.(?!\d)|(?<=n)'(?=t\b)|(?<=\bo)'(?=clock)")
# VQA's own script also drops a minus sign, and so takes -5 for 5.
_SEPARATORS = re.compile(r"""[;/\[\]"{}()=+\\_><@`,?!]|(?<=\w)-|-(?!\.?\d)""")


def normalise(text: str) -> str:
    """As VQA does: without case, punctuation or articles, and with number words as digits."""
    words = _SEPARATORS.sub(" ", _DROPPED.sub("", text.lower())).split()
    kept = [_DIGITS.get(word, word) for word in words if word not in _ARTICLES]
    # The answer "A" is an article too, and must not equal an empty reply.
    return " ".join(kept or words or text.split())


@scorer("exact")
def _exact(text: str, answers: Sequence[str]) -> float:
    return normalise(text) in map(normalise, answers)


@scorer("vqa")
def _vqa(text: str, answers: Sequence[str]) -> float:
    said = normalise(text)
    matches = [normalise(answer) == said for answer in answers]
    among_others = (min(sum(matches) - own, _AGREEING_PEOPLE) for own in matches)
    return sum(among_others) / (_AGREEING_PEOPLE * len(answers))


_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) ?(%?)")
_TOLERANCE = 0.05


@scorer("relaxed")
def _relaxed(text: str, answers: Sequence[str]) -> float:
    said, *right = (one.strip().lower().removesuffix(".") for one in (text, *answers))
    return any(said == answer or _is_near(said, answer) for answer in right)


def _is_near(said: str, answer: str) -> bool:
    # ChartQA's script reads 40% as 0.4, and its published figures rest on that.
    numbers = [
        float(found[1]) / (100 if found[2] else 1)
        for found in map(_NUMBER.fullmatch, (said, answer))
        if found
    ]
    # The last factor keeps 1.05 within 5% of 1, however the difference rounds.
    reach = _TOLERANCE * (1 + 1e-9)
    return len(numbers) == 2 and abs(numbers[0] - numbers[1]) <= reach * abs(numbers[1]) < math.inf


@scorer("anls")
def _anls(text: str, answers: Sequence[str]) -> float:
    said, *right = (" ".join(one.lower().split()) for one in (text, *answers))
    best = max(Levenshtein.normalized_similarity(said, answer) for answer in right)
    return best if best > 0.5 else 0.0
