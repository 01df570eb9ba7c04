"""Works out which option an answer means.

An answer is a letter, an option's text, or a number. One cell can allow several readings: `2` may
be a position or an option's text. A file follows one convention, so its other rows often settle
that. Where they do not, the row is an error.

Positions count from 0 in `correct_choice_idx`, for typed integers beside `choices`, and in an
`Example`. Elsewhere `--answer-base` decides, or the file does if only one base fits every row.
Where they count from 0 by default, but no answer is 0 and one equals its number of options, the
whole file is refused until `--answer-base` is given, even with `--skip-bad-rows`.

In a file that answers by letter, a letter past the last option is an error, even if it is an
option's text.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from string import ascii_uppercase

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets.cells import whole_number

NO_ANSWER = "There is no answer. If no item has one, give --unlabelled."
_LETTER = re.compile(r"(?:option\s+)?[(\[]?([a-z])[)\].:]{0,2}", re.ASCII | re.IGNORECASE)
_LETTER_AND_TEXT = re.compile(r"\(?([A-Za-z])[).:]\s*(.+)", re.DOTALL)


class Style(Enum):
    LETTER = "letters"
    TEXT = "the options' text"
    FROM_0 = "positions counted from 0"
    FROM_1 = "positions counted from 1"


@dataclass(frozen=True, slots=True)
class WrittenAnswer:
    """An answer cell, before the rest of the file has settled which option it means."""

    written: str
    readings: dict[Style, int]
    """The option that it means under each convention in which it is valid."""
    is_number: bool = False
    usual: Style | None = None
    """The convention of the row's format, for when the file gives no evidence."""

    @property
    def is_stray_letter(self) -> bool:
        """Whether it is a letter past the last option's, which happens to be an option's text."""
        return self.readings.keys() == {Style.TEXT} and is_letter(self.written)


@dataclass(frozen=True, slots=True)
class Position:
    """An integer answer, with what its row shows of how it counts."""

    number: int
    options: int
    is_an_option: bool


def parse_answer(
    written: str,
    options: Sequence[str],
    *,
    base: int | None = None,
    lettered: bool = False,
    quoted: bool = False,
) -> WrittenAnswer:
    """`lettered` says that the file labels its options, `quoted` that the cell is typed as text."""
    if not written:
        raise DatasetError(NO_ANSWER)
    plain = unicodedata.normalize("NFKC", written)
    number = whole_number(plain)
    if number is not None and base is not None:
        if not 0 <= number - base < len(options):
            raise DatasetError(
                f"The answer is {number}, but the options are {base} to {len(options) - 1 + base}."
            )
        return WrittenAnswer(written, {Style.FROM_1 if base else Style.FROM_0: number - base})

    readings = {}
    same_text = _with_text(written, options)
    if len(same_text) == 1:
        readings[Style.TEXT] = same_text[0]
    if number is not None:
        for style, index in ((Style.FROM_0, number), (Style.FROM_1, number - 1)):
            if 0 <= index < len(options):
                readings[style] = index
    elif (letter := _letter(plain, written, options)) is not None:
        readings[Style.LETTER] = letter
    if len(same_text) > 1 and Style.LETTER not in readings:
        letters = " and ".join(ascii_uppercase[index] for index in same_text)
        raise DatasetError(f"The answer {quote(written)} is the text of options {letters}.")
    if not readings:
        raise DatasetError(
            f"The answer {quote(written)} is none of the options A to "
            f"{ascii_uppercase[len(options) - 1]}, by letter or by text."
        )
    if number is not None:
        return WrittenAnswer(written, readings, True, Style.TEXT if quoted else None)
    return WrittenAnswer(written, readings, False, Style.LETTER if lettered else None)


def is_letter(written: str) -> bool:
    """Whether the answer is written as an option's letter would be: `B`, `(b)` or `B.`."""
    return bool(_LETTER.fullmatch(unicodedata.normalize("NFKC", written)))


class Convention:
    """What a whole file's answers show about how they are written."""

    def __init__(self, answers: Sequence[WrittenAnswer]) -> None:
        numbers = [answer for answer in answers if answer.is_number]
        if any(answer.readings.keys() == {Style.LETTER} for answer in answers):
            answers = [answer for answer in answers if not answer.is_stray_letter]
        words = [answer.readings for answer in answers if not answer.is_number]
        self._for_words = {style for readings in words if len(readings) == 1 for style in readings}
        self._for_words &= {Style.LETTER, Style.TEXT}
        self._for_numbers = {
            style
            for style in (Style.TEXT, Style.FROM_0, Style.FROM_1)
            if all(style in answer.readings for answer in numbers)
        }
        # One mistyped answer must not turn a file of counting questions into one of positions.
        mostly_text = 2 * sum(Style.TEXT in answer.readings for answer in numbers) > len(numbers)
        if mostly_text and Style.TEXT not in self._for_numbers:
            self._for_numbers = set()
        self._text_is_likely = mostly_text
        self.inferred: set[Style] = set()
        """The conventions that settled an answer which, alone, was ambiguous."""

    def settle(self, answer: WrittenAnswer) -> int:
        if answer.is_stray_letter and Style.LETTER in self._for_words:
            letter = ascii_uppercase[answer.readings[Style.TEXT]]
            raise DatasetError(
                f"The answer {quote(answer.written)} is the letter of no option, and other rows "
                f"answer by letter. If it means the text of option {letter}, write ({letter})."
            )
        if not answer.is_number:
            if len(set(answer.readings.values())) == 1:
                return next(iter(answer.readings.values()))
            styles = self._for_words or ({answer.usual} if answer.usual else set())
        elif Style.TEXT in answer.readings and (
            len(answer.readings) == 1
            or (self._text_is_likely and (self._for_words or answer.usual is Style.TEXT))
        ):
            return answer.readings[Style.TEXT]
        else:
            # Among letters and words, nothing says that a number is a position at all.
            styles = set() if self._for_words else self._for_numbers
        if len(meant := {answer.readings[style] for style in styles}) == 1:
            if len(styles) == 1:
                self.inferred |= styles
            return meant.pop()
        raise DatasetError(_ambiguity(answer))


def _with_text(written: str, options: Sequence[str]) -> list[int]:
    exact = [index for index, option in enumerate(options) if option == written]
    loose = _loosely(written)
    return exact or [index for index, option in enumerate(options) if _loosely(option) == loose]


def _loosely(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".")


def _letter(plain: str, written: str, options: Sequence[str]) -> int | None:
    found = _LETTER.fullmatch(plain) or _LETTER_AND_TEXT.fullmatch(written)
    if not found or (index := ascii_uppercase.index(found[1].upper())) >= len(options):
        return None
    if found.re is _LETTER_AND_TEXT and _loosely(found[2]) != _loosely(options[index]):
        return None
    return index


def _ambiguity(answer: WrittenAnswer) -> str:
    readings = ", or ".join(
        f"{ascii_uppercase[index]} if answers are {style.value}"
        for style, index in answer.readings.items()
    )
    if not answer.is_number:
        return (
            f"The answer {quote(answer.written)} is ambiguous: it means {readings}. "
            "Write the letter in brackets."
        )
    return (
        f"The answer {quote(answer.written)} is ambiguous: it means {readings}, and the other rows "
        "do not settle it. Give --answer-base 0 or 1, or write the letter."
    )
