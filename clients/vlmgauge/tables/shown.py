"""Reads a spreadsheet's cell as the spreadsheet shows it.

The sheet is the one with a dataset's header, or `--sheet`. A number is read as its format shows it
(`50%`, with halves rounded away from zero), a time likewise (`3:00 PM`), a date as `2024-01-31`,
and a formula by its saved result. A cell merged downwards holds for each of its rows.

An error cell, a formula with no saved result, a format such as a fraction or `000-0000`, or a date
with no year (what Excel makes of `1/2`) makes its row a bad one.
"""

import datetime
import re
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

# One piece of a number format: text to show as it is, something that shows nothing, or a code.
_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<currency>[^]-]*)[^]]*\]'
    r"|(?P<blank>\[(?![<>=])[^]]*\]|[_*].)|(?P<code>(?i:general)|.)",
    re.DOTALL,
)
# Stands for a piece of literal text, so that its digits and signs are not taken for codes.
_LITERAL = "\0"
_SECTION = re.compile(
    r"(?P<before>[^0#?@.]*?)"
    r"(?:(?P<general>(?i:general)|@)"
    r"|(?P<whole>[0#?](?:[0#?,]*[0#?])?|(?=\.))(?P<early>,*)(?P<point>\.(?P<decimals>[0#?]*))?"
    r"(?P<late>,*)(?:(?P<e>[Ee][-+])(?P<exponent>0+))?)?"
    r"(?P<after>[^0#?@]*)"
)


@dataclass(frozen=True, slots=True)
class Unreadable:
    """A spreadsheet cell with no usable value. It is a fault only if its column is read."""

    cause: str


@dataclass(frozen=True, slots=True)
class ShownNumber:
    """A spreadsheet's number, with the text that its format shows: 0.5 and `50%`."""

    value: float
    text: str | Unreadable


def shown(cell: Any) -> object:
    value = cell.value
    if cell.data_type == "e":
        return Unreadable(f"is the spreadsheet error {value}.")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        return re.sub(r"_x(00[01][0-9A-F]|005F)_", lambda code: chr(int(code[1], 16)), value)
    if isinstance(value, int | float):
        return ShownNumber(value, _number_text(value, cell.number_format))
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _shown_time(value, cell.number_format.lower())
    return value


def _number_text(value: float, number_format: str) -> str | Unreadable:
    # A spreadsheet shows 15 digits, which hides the noise in 0.1 + 0.2.
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    sections = _sections(number_format)
    # The second section is for negative numbers, whose sign it supplies, and the third for zero.
    wanted = 1 if value < 0 else 2 if value == 0 else 0
    codes, literals = sections[wanted if wanted < len(sections) else 0]
    parts = _SECTION.fullmatch(codes)
    has_condition = any("[" in each for each, _ in sections)
    if not parts or has_condition or (parts["e"] and len(parts["whole"]) != 1):
        return Unreadable(
            f"is {plain} in the format {number_format[:40]!r}, which cannot be shown here. "
            "Store the cell as text."
        )
    if parts["general"]:
        digits = plain.removeprefix("-")
    elif parts["whole"] is None:
        digits = ""
    else:
        digits = _digits(abs(Decimal(plain)) * 100 ** codes.count("%"), parts)
    sign = "-" if value < 0 and len(sections) == 1 and digits.strip("0.,") else ""
    pieces = iter(literals)
    text = f"{sign}{parts['before']}{digits}{parts['after']}"
    return re.sub(_LITERAL, lambda _: next(pieces), text).strip()


def _sections(number_format: str) -> list[tuple[str, list[str]]]:
    """For each part between semicolons: its codes, and the literal texts among them."""
    sections: list[tuple[list[str], list[str]]] = [([], [])]
    for token in _TOKEN.finditer(number_format[:255] or "General"):
        codes, literals = sections[-1]
        if token["code"] == ";":
            sections.append(([], []))
        elif token["code"]:
            codes.append(token["code"])
        elif not token["blank"]:
            codes.append(_LITERAL)
            literals.append(token["quoted"] or token["escaped"] or token["currency"] or "")
    return [("".join(codes), literals) for codes, literals in sections]


def _digits(number: Decimal, parts: re.Match[str]) -> str:
    # Each comma after the last digit divides by a thousand.
    number = number.scaleb(-3 * len(parts["early"] + parts["late"]))
    places = parts["decimals"] or ""
    kind = "e" if parts["e"] else "f"
    with localcontext(rounding=ROUND_HALF_UP):
        rounded, _, power = f"{number:.{len(places)}{kind}}".partition("e")
    whole, _, decimals = rounded.partition(".")
    # 0 always shows a digit, where # and ? show only one that matters.
    whole = whole.lstrip("0").zfill(parts["whole"].count("0"))
    if "," in parts["whole"]:
        whole = re.sub(r"(?<=[0-9])(?=(?:[0-9]{3})+$)", ",", whole)
    decimals = decimals.rstrip("0").ljust(places.count("0"), "0")
    digits = f"{whole}.{decimals}" if parts["point"] else whole
    if not parts["e"]:
        return digits
    exponent = int(power) if number else 0
    sign = "-" if exponent < 0 else parts["e"][1].strip("-")
    return f"{digits}{parts['e'][0]}{sign}{abs(exponent):0{len(parts['exponent'])}d}"


def _shown_time(value: object, number_format: str) -> object:
    pattern = re.sub(r'"[^"]*"|\[[^]]*\]|\\.', "", number_format.split(";")[0])
    if isinstance(value, datetime.time):
        return _clock(value, pattern)
    if isinstance(value, datetime.date) and "y" in pattern and "d" in pattern:
        day = value.isoformat()[:10]
        if (
            isinstance(value, datetime.datetime)
            and "h" in pattern
            and value.time() != datetime.time()
        ):
            return f"{day} {_clock(value.time(), pattern)}"
        return day
    return Unreadable(
        f"is the date or duration {value}, which is what a spreadsheet makes of text such as "
        "1/2 or 3-4. Store the cell as text."
    )


def _clock(time: datetime.time, pattern: str) -> str:
    fields, twelve_hours = re.subn("am/pm|a/p", "", pattern)
    parts = []
    if "h" in fields or "s" not in fields:
        hour = (time.hour % 12 or 12) if twelve_hours else time.hour
        parts.append(str(hour).zfill(fields.count("h")))
    if "m" in fields:
        parts.append(str(time.minute).zfill(2 if parts else fields.count("m")))
    if seconds := re.search(r"s+(\.0+)?", fields):
        parts.append(f"{time:%S.%f}"[: 2 + len(seconds[1] or "")])
    half = (" AM" if time.hour < 12 else " PM") if twelve_hours else ""
    return ":".join(parts) + half
