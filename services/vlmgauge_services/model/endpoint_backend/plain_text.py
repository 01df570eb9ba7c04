"""Refuses text that an endpoint would, or might, read as a control token.

An endpoint tokenizes the prompt itself, and has no way to be told that a stretch of it is text.
"""

import re
from collections.abc import Iterable

from vlmgauge.core.errors import InputError
from vlmgauge_services.model.endpoint_backend.tokenizer import RemoteTokenizer

_ANGLED = r"<[|｜][^<>\n]{1,64}[|｜]>|<[|｜/]?[^\W\d][^<>\s]{0,64}>|◁[^◁▷\s]{1,64}▷"
# Without a tokenizer to ask, square brackets count only around capitals, as in [INST] or [gMASK].
_LIKELY = re.compile(rf"{_ANGLED}|\[/?[a-z]?[A-Z][A-Z_]{{2,32}}\]")
_POSSIBLE = re.compile(rf"(?=({_ANGLED}|\[[^\[\]\s]{{3,64}}\]))")


async def check_plain(texts: Iterable[str], tokenizer: RemoteTokenizer | None) -> None:
    for text in texts:
        if tokenizer is None:
            if found := _LIKELY.search(text):
                raise InputError(
                    f"The text holds {found[0]!r}, which has the form of a control token, and this "
                    "endpoint cannot show that it would read it as text."
                )
            continue
        for spelling in dict.fromkeys(_POSSIBLE.findall(text)):
            tokens = await tokenizer.encode(spelling)
            # Some tokenizers put a space of their own first.
            if 0 < len(tokens) <= 2 and spelling in await tokenizer.decode(tokens[-1:]):
                raise InputError(
                    f"The text holds {spelling!r}, which this endpoint would read as a control "
                    "token."
                )
