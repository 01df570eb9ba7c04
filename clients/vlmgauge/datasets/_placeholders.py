"""Turns the marks that place images, in whichever spelling, into `<image N>`.

`<image N>` or `<imageN>` places the Nth image, and images that nothing places go before the text.
`<image>` places them in order if there is one for each. One that is quoted, or that matches no
image, stays text.
"""

import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import IMAGE_PLACEHOLDER, Item
from vlmgauge.datasets._checks import quote

_NUMBERED = re.compile(r"<image_?([1-9][0-9]{0,2})>")
# In quotation marks, it is being talked about.
_BARE = re.compile(r"""(?<![`"'“‘])<image>|<image>(?![`"'”’])""")
# Before the first sentence, and no part of it as in "<image> shows what?".
_LEADING = re.compile(r"<image>(?:\s*+<image>)*+(?:[ \t]*+\n\s*|(?=\w)|[ \t]++(?=[A-Z]))")


def keep_placed(item: Item, numbered: Mapping[int, object]) -> tuple[Item, list[object]]:
    """Keep the images that the text refers to, and renumber it to match. With none, keep all."""
    texts = _texts(_respell(item, numbered))
    referred = {number for text in texts for number in IMAGE_PLACEHOLDER.findall(text)}
    if missing := sorted(referred - {str(number) for number in numbered}):
        raise DatasetError(f"The text refers to {quote(f'<image {missing[0]}>')}, which is empty.")
    kept = [number for number in numbered if not referred or str(number) in referred]

    def renumber(placeholder: re.Match[str]) -> str:
        return f"<image {kept.index(int(placeholder[1])) + 1}>"

    placed = _with_texts(item, (IMAGE_PLACEHOLDER.sub(renumber, text) for text in texts))
    return placed, [numbered[number] for number in kept]


def place_images(item: Item) -> Item:
    """The item with `<image1>`, and one `<image>` for each of its images, as `<image N>`."""
    count = len(item.images)
    item = _respell(item, range(1, count + 1))
    texts = _texts(item)
    if any(map(IMAGE_PLACEHOLDER.search, texts)):
        return item
    # A lone image is no option, so there an option `<image>` is the name of a tag.
    asked = len(texts) if count > 1 else 2
    marks = sum(len(_BARE.findall(text)) for text in texts[:asked])
    leading = _LEADING.match(item.question)
    if leading and marks == leading[0].count("<image>") and marks in (1, count):
        # Images that nothing places go before the text, which is what these ask for.
        return dataclasses.replace(item, question=item.question[leading.end() :])
    if marks != count:
        return item
    numbers = iter(range(1, count + 1))
    placed = [_BARE.sub(lambda _: f"<image {next(numbers)}>", text) for text in texts[:asked]]
    return _with_texts(item, (*placed, *texts[asked:]))


def stray_mark(item: Item) -> str | None:
    """What looks like a placeholder, but places no image."""
    found = (mark.search(text) for text in _texts(item) for mark in (_NUMBERED, _BARE))
    return next((each[0] for each in found if each), None)


def _respell(item: Item, numbers: Collection[int]) -> Item:
    def respell(mark: re.Match[str]) -> str:
        return f"<image {mark[1]}>" if int(mark[1]) in numbers else mark[0]

    return _with_texts(item, (_NUMBERED.sub(respell, text) for text in _texts(item)))


def _texts(item: Item) -> tuple[str, ...]:
    return item.hint or "", item.question, *item.options


def _with_texts(item: Item, texts: Iterable[str]) -> Item:
    hint, question, *options = texts
    return dataclasses.replace(item, hint=hint or None, question=question, options=tuple(options))
