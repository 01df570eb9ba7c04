"""Backslashes in a list's quoted entries, where `\\nu` may be LaTeX or a line break and a u."""

import json
import re
from collections.abc import Sequence

from vlmgauge.core.errors import DatasetError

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
