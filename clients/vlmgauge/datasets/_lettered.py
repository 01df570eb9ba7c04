"""Finds options by their letters: in a question, in one cell, or at the start of each option."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets.cells import PADDING

_HEADING = re.compile(
    r"(?<![A-Za-z])(?i:options|choices):\s*+(?=(?P<open>\(?)(?P<letter>A)(?P<close>[:.)]))",
)
# Only capitals: lines that start with (a) and (b) are as often the parts of one question.
_FIRST_LINE = re.compile(r"\n[ \t]*+(?=(?P<open>\(?)(?P<letter>A)(?P<close>[:.)]))")
_FIRST_IN_CELL = re.compile(r"(?P<open>\(?)(?P<letter>[Aa])(?P<close>[:.)])")
# With no space after it, a dot may be that of A.M. and a colon that of the ratio A:B.
_OWN_LETTER = re.compile(
    r"[(\[（]?(?P<letter>[A-Za-z])(?:[)\]）、．：]|:\s|\.(?![A-Za-z](?:\.|$)))\s*+(?P<text>.+)",
    re.DOTALL,
)
_CAPITAL = re.compile(r"(?<![\w'’])(?:[B-HJ-Z]|(?<=.)A)(?![\w'’])")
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
    return _split_at(text, headings[-1]) if headings else None


def split_option_lines(text: str) -> Inline | None:
    """Reads lines that start with `A.`, `B.` and so on, under no heading."""
    for first in reversed(list(_FIRST_LINE.finditer(text))[-2:]):
        second = re.escape(f"{first['open']}B{first['close']}")
        if re.search(rf"\n[ \t]*+{second}", text[first.end() :]):
            return _split_at(text, first)
    return None


def split_option_cell(text: str) -> list[str] | None:
    """Reads `(a) x (b) y`. None if the cell does not start with a first option's letter."""
    if not (first := _FIRST_IN_CELL.match(text)):
        return None
    return _split_list(text, first, "cell")


def without_letters(options: Sequence[str]) -> list[str] | None:
    """`x` and `y` for `(A) x` and `(B) y`. None unless each option starts with its own letter."""
    found = [label for option in options if (label := _OWN_LETTER.fullmatch(option))]
    letters = "".join(label["letter"] for label in found).upper()
    if len(found) < max(2, len(options)) or letters != ascii_uppercase[: len(options)]:
        return None
    return [label["text"] for label in found]


def _split_list(body: str, first: re.Match[str], holder: str) -> list[str]:
    """The options in `body`, which are labelled in the style of `first`."""
    letters = "([a-z])" if first["letter"] == "a" else "([A-Z])"
    label = f"{re.escape(first['open'])}{letters}{re.escape(first['close'])}"
    # The strictest separator that occurs wins, so that an option may hold the looser ones.
    commas = () if first["open"] else (r",\s*+",)
    for separator in (r"\n[ \t]*+", *commas, r"\s"):
        labels = list(re.finditer(rf"(?:\A|{separator}){label}", body))
        if any(found[1] in "Bb" for found in labels):
            break
    else:
        raise DatasetError(f"The {holder} lists an option A, but no option B.")
    chosen = _in_sequence(labels, holder)
    ends = [found.start() for found in chosen[1:]] + [len(body)]
    options = [body[found.end() : end].strip() for found, end in zip(chosen, ends, strict=True)]
    if separator == r"\s" and all(len(each) > 1 and each[-1] == "," for each in options[:-1]):
        options[:-1] = [option[:-1].rstrip() for option in options[:-1]]
    if len(chosen) < len(ascii_uppercase):
        letter = chr(ord(first["letter"]) + len(chosen))
        if re.search(rf"[\s,]{label.replace(letters, letter)}\s", options[-1]):
            raise DatasetError(f"The {holder}'s options are not all separated in the same way.")
        _check_last_label(options, letter, separator)
    return options


def _check_last_label(options: Sequence[str], letter: str, separator: str) -> None:
    """A mistyped label elsewhere leaves a gap in the letters. The last one would leave none."""
    *others, last = options
    if instruction := _INSTRUCTION_LINE.search(last):
        last = last[: instruction.start()]
    mistyped = re.search(rf"{separator}(?:\(?(?i:{letter}) ?[.:)]|\(?{letter})\s+\S", last)
    # Options such as "vitamin B pills" and "points A, C and D" name things by letter.
    names_letters = len(_CAPITAL.findall(last)) > 1 or all(map(_CAPITAL.search, others))
    if mistyped and not names_letters:
        raise DatasetError(
            f"The last option, {quote(last)}, may hold an option {letter} with a mistyped label. "
            "Write the label like the others, or give the options in columns or a list."
        )


def _split_at(text: str, heading: re.Match[str]) -> Inline:
    options = _split_list(text[heading.end() :], heading, "question")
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


def _in_sequence(labels: list[re.Match[str]], holder: str) -> list[re.Match[str]]:
    """The labels A, B, C and so on, provided that there is only one way to pick them."""
    chosen: list[re.Match[str]] = []
    for found in labels:
        rank = ascii_uppercase.index(found[1].upper())
        if rank == len(chosen):
            chosen.append(found)
        elif rank == len(chosen) - 1 and rank > 0:
            raise DatasetError(
                f"The {holder} has the label {found[1]} twice, so its options are ambiguous."
            )
        elif len(chosen) < rank <= len(chosen) + 2:
            missing = ascii_uppercase[len(chosen)]
            raise DatasetError(f"The {holder} lists option {found[1]} with no {missing} before it.")
    return chosen
