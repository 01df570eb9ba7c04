"""Takes the options out of a question that lists them, as MMStar's do."""

import re
from string import ascii_uppercase
from typing import NamedTuple

from vlmgauge.errors import DatasetError

_HEADING = re.compile(
    r"(?<![A-Za-z])(?i:options|choices):\s*+(?=(?P<open>\(?)A(?P<close>[:.)]))",
)
_HINT = re.compile(r"Hint:(.*?)\nQuestion:(.*)", re.DOTALL)


class Inline(NamedTuple):
    question: str
    options: list[str]
    hint: str | None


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
    question = text[: heading.start()].strip()
    if hinted := _HINT.fullmatch(question):
        return Inline(hinted[2].strip(), options, hinted[1].strip() or None)
    return Inline(question, options, None)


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
