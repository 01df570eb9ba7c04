"""`--image-pattern`: makes an image's file name from a row's cells.

The pattern may come from a server's client, so it never reaches `str.format`, which follows
attributes and pads to any width.
"""

import re
from collections.abc import Mapping

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import quote
from vlmgauge.datasets.cells import optional_text, whole_number

_FIELD = re.compile(r"\{(?P<name>\w[\w -]*)(?P<number>:(?:0(?P<width>[1-9][0-9]?))?d)?\}")
_MAX_CHARS = 500


def pattern_fields(pattern: str) -> list[str]:
    return [field["name"] for field in _FIELD.finditer(pattern)]


def check_pattern(pattern: str) -> None:
    if len(pattern) > _MAX_CHARS:
        raise DatasetError(f"--image-pattern may have at most {_MAX_CHARS} characters.")
    literal, fields = _FIELD.subn("", pattern)
    if pattern and (not fields or "{" in literal or "}" in literal):
        raise DatasetError(
            f"--image-pattern is {quote(pattern)}. It needs at least one column's name in braces, "
            "as {name}, or as {name:012d} for a whole number padded to at most 99 digits. Nothing "
            "else may stand in braces."
        )


def fill_pattern(pattern: str, cells: Mapping[str, object]) -> str | None:
    """None if one of the cells is empty, as in a row that has no image."""
    texts = {name: optional_text(cell, name) or "" for name, cell in cells.items()}
    if not all(texts.values()):
        return None

    def fill(field: re.Match[str]) -> str:
        text = texts[field["name"]]
        if not field["number"]:
            return text
        if (number := whole_number(text)) is None:
            raise DatasetError(
                f"The {field['name']} is {quote(text)}, and --image-pattern needs a whole number."
            )
        return str(number).zfill(int(field["width"] or 0))

    return _FIELD.sub(fill, pattern)
