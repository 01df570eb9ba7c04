"""Works out which option an answer means, and finds the options that a question lists.

An answer is a letter, an option's text, or a number. One cell can allow several readings: `2` may
be a position or an option's text. A file follows one convention, so its other rows often settle
that. Where they do not, the row is an error.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from string import ascii_uppercase
from typing import NamedTuple

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._cells import PADDING, whole_number
from vlmgauge.datasets._checks import quote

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
        plain = unicodedata.normalize("NFKC", self.written)
        return self.readings.keys() == {Style.TEXT} and bool(_LETTER.fullmatch(plain))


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
        raise DatasetError("There is no answer.")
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


_HEADING = re.compile(
    r"(?<![A-Za-z])(?i:options|choices):\s*+(?=(?P<open>\(?)A(?P<close>[:.)]))",
)
_HINT = re.compile(r"Hint:(.*?)\nQuestion:(.*)", re.DOTALL)
_ASKS = (
    r"(?:Please|Answer|Select|Choose|Pick|Respond|Reply|Output|Give|Provide|Return|Only|Just)\b"
    r"[^\n]{0,80}?\b(?:options?|letters?|choices?|answer|directly)\b"
)
_INSTRUCTION_LINE = re.compile(
    rf"\n[ \t]*+(?:{_ASKS}|(?:Answer|Hint|Note):|The (?:\w+ )?answer is|请)", re.IGNORECASE
)
_INSTRUCTION_IN_LINE = re.compile(rf"[ \t]{_ASKS}")


class Inline(NamedTuple):
    question: str
    options: list[str]
    hint: str | None
    note: str | None = None


def split_inline_options(text: str) -> Inline | None:
    """Reads `Options: A: x, B: y` and `Choices: (A) x (B) y`. None if there is no such list."""
    headings = list(_HEADING.finditer(text))
    if not headings:
        return None
    heading = headings[-1]
    body = text[heading.end() :]
    label = f"{re.escape(heading['open'])}([A-Z]){re.escape(heading['close'])}"
    # The strictest separator that occurs wins, so that an option may hold the looser ones.
    commas = () if heading["open"] else (r",\s*+",)
    for separator in (r"\n[ \t]*+", *commas, r"\s"):
        labels = list(re.finditer(rf"(?:\A|{separator}){label}", body))
        if any(found[1] == "B" for found in labels):
            break
    else:
        raise DatasetError("The question lists an option A, but no option B.")
    chosen = _in_sequence(labels)
    ends = [found.start() for found in chosen[1:]] + [len(body)]
    options = [body[found.end() : end].strip() for found, end in zip(chosen, ends, strict=True)]
    if separator == r"\s" and all(len(each) > 1 and each[-1] == "," for each in options[:-1]):
        options[:-1] = [option[:-1].rstrip() for option in options[:-1]]
    if len(chosen) < len(ascii_uppercase):
        following = label.replace("([A-Z])", ascii_uppercase[len(chosen)])
        if re.search(rf"[\s,]{following}\s", options[-1]):
            raise DatasetError("The question's options are not all separated in the same way.")
    options[-1], tail = _split_tail(options)
    note = None
    if tail:
        note = "Lines that follow the options in a question were kept as part of the question."
    elif "\n" in options[-1]:
        note = (
            "Where a question's options span lines, all that follows the last label is its option."
        )
    question, hint = text[: heading.start()].strip(), None
    if hinted := _HINT.fullmatch(question):
        question, hint = hinted[2].strip(), hinted[1].strip() or None
    return Inline(f"{question}\n{tail}".strip(), options, hint, note)


def _split_tail(options: list[str]) -> tuple[str, str]:
    """The last option, which no label ends, and the lines after it that are the question's."""
    *others, last = options
    first_line, _, rest = last.partition("\n")
    if first_line.strip() == PADDING:
        return PADDING, rest.strip()
    end = found.start() if (found := _INSTRUCTION_LINE.search(last)) else len(last)
    option = last[:end].strip()
    stands_out = ("\n" in option and not any("\n" in other for other in others)) or (
        _INSTRUCTION_IN_LINE.search(option) and not any(map(_INSTRUCTION_IN_LINE.search, others))
    )
    if stands_out:
        raise DatasetError(
            "It is unclear where the question's last option ends. Put other text before the "
            "options, or give the options in columns or a list."
        )
    return option, last[end:].strip()


def _in_sequence(labels: list[re.Match[str]]) -> list[re.Match[str]]:
    """The labels A, B, C and so on, provided that there is only one way to pick them."""
    chosen: list[re.Match[str]] = []
    for found in labels:
        rank = ascii_uppercase.index(found[1])
        if rank == len(chosen):
            chosen.append(found)
        elif rank == len(chosen) - 1 and rank > 0:
            raise DatasetError(
                f"The question has the label {found[1]} twice, so its options are ambiguous."
            )
        elif len(chosen) < rank <= len(chosen) + 2:
            missing = ascii_uppercase[len(chosen)]
            raise DatasetError(f"The question lists option {found[1]} with no {missing} before it.")
    return chosen
