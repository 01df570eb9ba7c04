"""Takes the options out of a question that lists them, as MMStar's do."""

import re
from string import ascii_uppercase
from typing import NamedTuple

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._cells import PADDING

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
