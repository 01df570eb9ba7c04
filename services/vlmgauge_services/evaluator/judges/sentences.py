"""A rationale as plain sentences, without the lists and emphasis that models write."""

import re

from vlmgauge_services.evaluator.judges.faults import JudgeFault

_MARKUP = re.compile(r"\*+|`+|(?<!\w)_+|_+(?!\w)|</?[a-z_]+>", re.IGNORECASE)
_BULLET = re.compile(r"^\s*(?:#+|[-•>]|\d+[.)])\s+")
_END = re.compile(r"(?:(?<=[.!?])|(?<=[.!?][\"'”)]))(?<!e\.g\.)(?<!i\.e\.)\s+")


def check_has_words(rationale: str) -> None:
    if not any(character.isalpha() for character in rationale):
        raise JudgeFault("The rationale is empty")


def sentences_of(rationale: str) -> list[str]:
    lines = (_BULLET.sub("", _MARKUP.sub("", line)) for line in rationale.splitlines())
    pieces = (piece for line in lines for piece in _END.split(" ".join(line.split())))
    return [piece for piece in pieces if any(character.isalpha() for character in piece)]
