"""Reads one cell as text, a number or a list. Nothing in a cell is ever evaluated.

Cells are trimmed, and normalised to NFC with plain line feeds. A list that is written in a cell may
have Python's or JSON's escapes, or LaTeX with single backslashes. Where both are plausible, the row
is a bad one. A JSON file's own strings follow JSON, and a lost backslash draws a note.
"""

import ast
import datetime
import json
import math
import numbers
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from vlmgauge.core.errors import DatasetError
from vlmgauge.datasets._checks import quote
from vlmgauge.tables.shown import ShownNumber, Unreadable
from vlmgauge.tables.source import MAX_LIST_ENTRIES

PADDING = "nan"
"""What pandas leaves of an empty cell. `NaN`, `None`, `NA` and `null` are people's own text."""

_NUMBER = r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?"
_MAX_LITERAL_CHARS = 50_000
_WHOLE = re.compile(r"(-?[0-9]{1,18})(?:\.0+)?")
# NumPy prints its arrays with spaces where Python has commas.
_ENTRY = re.compile(
    rf"""\s*+(?:'(?P<single>(?:[^'\\]++|\\.)*+)'|"(?P<double>(?:[^"\\]++|\\.)*+)"|"""
    rf"(?P<bare>{_NUMBER}|nan|NaN|None|null|[Tt]rue|[Ff]alse))(?:\s*+,|\s++|(?=\]))",
    re.DOTALL,
)


class JsonNumber(Decimal):
    """Keeps an option such as 1.50, and an answer such as 1e-7, as it was written."""

    def __init__(self, written: str) -> None:
        self.written = written


class RepeatedKeys(dict[str, object]):
    repeated: str


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    record = dict(pairs)
    if len(record) == len(pairs):
        return record
    marked, seen = RepeatedKeys(record), set()
    for key, _ in pairs:
        if key in seen:
            marked.repeated = key
        seen.add(key)
    return marked


JSON_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=JsonNumber)


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float | np.floating) and math.isnan(value))


def cell_text(value: object, name: str) -> str:
    """The cell as text that is the same whichever system saved it. Empty if it is missing."""
    if is_blank(value):
        return ""
    if isinstance(value, str):
        text = value.strip().replace("\r\n", "\n").replace("\r", "\n")
        return unicodedata.normalize("NFC", text)
    if isinstance(value, ShownNumber):
        return cell_text(value.text, name) if isinstance(value.text, Unreadable) else value.text
    if isinstance(value, Unreadable):
        raise DatasetError(f"The {name} {value.cause}")
    if isinstance(value, bool | np.bool_):
        return str(bool(value))
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    if isinstance(value, numbers.Integral | Decimal | datetime.date | datetime.time):
        return str(value)
    raise DatasetError(f"The {name} must be text, not {type(value).__name__}.")


def optional_text(value: object, name: str) -> str | None:
    text = cell_text(value, name)
    return None if text in ("", PADDING) else text


def cell_number(value: object, name: str) -> float:
    if isinstance(value, ShownNumber):
        return float(value.value)
    is_float = isinstance(value, float | np.floating)
    text = str(value) if is_float else unicodedata.normalize("NFKC", cell_text(value, name))
    # 0,5 can only be a decimal comma, but 1,200 may be a thousands separator.
    if re.fullmatch(r"0,[0-9]+|[0-9]+,(?:[0-9]{1,2}|[0-9]{4,})", text):
        text = text.replace(",", ".")
    if not re.fullmatch(_NUMBER, text):
        raise DatasetError(f"The {name} is {quote(text)}, and must be a plain number such as 7.5.")
    return float(text)


def whole_number(text: str) -> int | None:
    """The integer in `3`, or in the `3.0` that pandas makes of it."""
    return int(found[1]) if (found := _WHOLE.fullmatch(text)) else None


def as_list(value: object) -> Sequence[object] | None:
    """The entries of a list, or of text that spells one in Python or JSON. Otherwise None."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return list(value)
    if isinstance(value, str) and (text := value.strip()).startswith("[") and text.endswith("]"):
        return _parse_list(text)
    return None


def as_records(value: object, name: str) -> Sequence[object] | None:
    """Like `as_list`, but text may also spell a list of objects, as pandas saves one."""
    if not (isinstance(value, str) and (start := re.match(r"\s*\[\s*\{\s*(.)", value))):
        return as_list(value)
    try:
        if start[1] == '"':
            return list(JSON_DECODER.decode(value))
        # literal_eval runs no code, but takes hundreds of bytes of memory for each character.
        if len(value) <= _MAX_LITERAL_CHARS:
            return list(ast.literal_eval(value.strip()))
    except (ValueError, TypeError, SyntaxError, ArithmeticError, RecursionError, MemoryError):
        pass
    raise DatasetError(f"The {name} cell is not a valid list of objects. Write it as JSON.")


def _parse_list(text: str) -> list[object] | None:
    # ast.literal_eval would join ['a' 'b'] into one string, and can exhaust the stack.
    entries: list[object] = []
    quoted: dict[int, str] = {}
    position = 1
    while entry := _ENTRY.match(text, position):
        position = entry.end()
        if entry["bare"] is not None:
            entries.append(None if entry["bare"] in ("None", "null", "NaN") else entry["bare"])
        else:
            quoted[len(entries)] = entry["single"] or entry["double"] or ""
            entries.append(None)
        if len(entries) > MAX_LIST_ENTRIES:
            raise DatasetError(f"A list has more than {MAX_LIST_ENTRIES:,} entries.")
    if text[position:].strip() != "]":
        return None
    for index, body in zip(quoted, unescape(list(quoted.values())), strict=True):
        entries[index] = body
    return entries


_BACKSLASH = re.compile(
    r"\\(?:(?P<code>u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}"
    r"|x[0-9a-f]{2}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})"
    r"|(?P<mark>[\\'\"/])|(?P<word>[bfnrt][a-z]*+)|(?P<foreign>.))",
    re.DOTALL,
)
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
# No text has a backspace, form feed or lone return before a word, so only n and t need a list.
_COMMAND = re.compile(
    r"[bfr][a-z]+"
    r"|n(?:abla|atural|eq|eg|ot|otin|mid|cong|sim|parallel|exists|ewline|onumber|orm|[lg]eq|less"
    r"|gtr|su[bp]seteq|[ew]arrow|(?:left|right)arrow)"
    r"|t(?:au|anh?|heta|imes|ilde|op|frac|binom|herefore|iny|ag|woheadrightarrow"
    r"|(?:ext|riangle|hick|hin)(?:bf|it|rm|tt|sf|sc|style|color|degree|su[a-z]+|left|right|down|q"
    r"|space|sim|approx)?)"
)
_SHORT_COMMANDS = ("nu", "ne", "ni", "to", "tt")
_DOUBLED = re.compile(r"\\\\[A-Za-z]{2}")
_LOST = re.compile(r"[\b\f\t\r\n][a-z]{1,20}")


def unescape(bodies: Sequence[str]) -> list[str]:
    """Undo the escapes of `repr` and JSON in one list's entries, and keep LaTeX as it is."""
    found = [escape for body in bodies for escape in _BACKSLASH.finditer(body)]
    doubled = any(_DOUBLED.match(escape.string, escape.start()) for escape in found)
    by_hand = any(escape["foreign"] or (not doubled and _is_latex(escape)) for escape in found)

    def read(escape: re.Match[str]) -> str:
        if code := escape["code"]:
            return str(json.loads(f'"{escape[0]}"')) if code[0] == "u" else chr(int(code[1:], 16))
        if mark := escape["mark"]:
            if by_hand and _DOUBLED.match(escape.string, escape.start()):
                raise _ambiguous(escape)
            return escape[0] if by_hand and mark in "\\/" else mark
        word = escape["word"]
        if not word or _is_latex(escape) or (by_hand and word[0] in "bfr"):
            return escape[0]
        is_short = word in _SHORT_COMMANDS and not _is_list_marker(escape)
        if is_short and by_hand:
            return escape[0]
        if (is_short and not doubled) or (by_hand and len(word) > 1):
            raise _ambiguous(escape)
        return _CONTROLS[word[0]] + word[1:]

    return [_BACKSLASH.sub(read, body) for body in bodies]


def lost_command(text: str) -> str | None:
    """The LaTeX command, if any, whose first letter was already read as an escape."""
    letters = {control: letter for letter, control in _CONTROLS.items()}
    for found in _LOST.finditer(text):
        word = letters[found[0][0]] + found[0][1:]
        opens = text[max(found.start() - 1, 0) : found.start()] in ("", "$")
        if _COMMAND.fullmatch(word) or (opens and word in _SHORT_COMMANDS):
            return f"\\{word}"
    return None


def _is_latex(escape: re.Match[str]) -> bool:
    word, body, start = escape["word"] or "", escape.string, escape.start()
    if word in _SHORT_COMMANDS and not _is_list_marker(escape):
        return start == 0 or body.count("$", 0, start) % 2 == 1
    return bool(_COMMAND.fullmatch(word))


def _is_list_marker(escape: re.Match[str]) -> bool:
    """Whether it is a line that starts with `e.` or `i)`."""
    return escape["word"] in ("ne", "ni") and escape.string.startswith((".", ")"), escape.end())


def _ambiguous(escape: re.Match[str]) -> DatasetError:
    return DatasetError(
        f"In a list, {escape[0][:20]} may be an escape or a backslash that is meant, as in LaTeX. "
        "Write every backslash that is meant twice, and a line break as \\u000a."
    )
