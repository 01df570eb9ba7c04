"""Chooses the items to run, and the orders in which their options are shown.

`--items`, `--category` and `--split` filter, `--sample` draws from each category in proportion to
its size, and `--limit` keeps the first, in that order. The draw depends on the seed and the ids,
and not on the order of the rows.

`--rotate-options` keeps the rotations that a file supplies. It leaves alone an item with an option
such as "both A and B" or "all of the above", which it knows in English and a few in Chinese, and
one whose text or options carry letters of their own.
"""

import dataclasses
import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from string import ascii_uppercase

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import Item, Rotation
from vlmgauge.core.specs import RunSpec, Selection
from vlmgauge.core.tasks import TASKS, check_fit
from vlmgauge.datasets._checks import check_some_weight, quote


def select_items(items: Sequence[Item], selection: Selection, seed: int) -> list[Item]:
    """The selected items, in their own order. Selecting from them again changes nothing.

    Args:
        selection: Its filters apply first, then its sample, then its limit.
        seed: Decides the sample, together with the items' ids.

    Examples:
        >>> select_items(dataset.items, Selection(splits=("val",), sample=100), seed=0)
    """
    chosen = [
        item
        for item in items
        if (not selection.categories or item.category in selection.categories)
        and (not selection.splits or item.split in selection.splits)
    ]
    # Where nothing is filtered out, an earlier sample or limit may have emptied a name.
    if len(chosen) < len(items):
        _check_names("category", selection.categories, {item.category for item in items})
        _check_names("split", selection.splits, {item.split for item in items})
        if not chosen:
            there = {item.category for item in items if item.split in selection.splits}
            raise DatasetError(
                f"No item has both such a category and such a split. In that split, "
                f"{_existing(there)}"
            )
    if selection.sample is not None and selection.sample < len(chosen):
        chosen = _sample(chosen, selection.sample, seed)
    chosen = chosen[: selection.limit]
    check_some_weight(chosen, "the selection")
    return chosen


def as_asked(item: Item, spec: RunSpec) -> Item:
    """The item as a run asks it, or a `DatasetError` if the run's task cannot take it.

    Examples:
        >>> as_asked(dataset.items[0], run.spec).options
    """
    task = TASKS.require(spec.task)
    with TASKS.calling(task.name):
        item = task.prepare(item)
    check_fit(task, item)
    return rotate_options(item) if spec.rotate_options else item


def _check_names(field: str, wanted: Sequence[str], present: set[str | None]) -> None:
    if unknown := [name for name in wanted if name not in present]:
        raise DatasetError(
            f"No item has the {field} {' or '.join(map(quote, unknown))}: {_existing(present)}"
        )


def _existing(present: set[str | None]) -> str:
    names = sorted(filter(None, present))
    return f"the items have {', '.join(map(quote, names)) or 'none'}."


def _sample(items: list[Item], size: int, seed: int) -> list[Item]:
    # Ranking by a hash keeps the draw the same across row orders and library versions.
    def lot(name: str) -> bytes:
        return hashlib.sha256(f"{seed}\n{name}".encode(errors="surrogatepass")).digest()

    strata: dict[str, list[str]] = defaultdict(list)
    for item in items:
        strata[item.category or ""].append(item.id)
    shares = {name: divmod(size * len(ids), len(items)) for name, ids in strata.items()}
    spare = size - sum(whole for whole, _ in shares.values())
    by_remainder = sorted(shares, key=lambda name: (-shares[name][1], lot(name)))
    drawn: set[str] = set()
    for rank, name in enumerate(by_remainder):
        drawn.update(sorted(strata[name], key=lot)[: shares[name][0] + (rank < spare)])
    return [item for item in items if item.id in drawn]


_BY_POSITION = re.compile(
    r"\b(?:all|none|both|neither|either|any|one|two|some)\s+of\s+(?:the\s+)?"
    r"(?:\w+\s+){0,2}?(?:above|below|preceding|previous|foregoing|following)\b"
    r"|\b(?:all|none|both|neither)\s+(?:the\s+)?(?:above|below)\W*$"
    r"|\bthe\s+above\b"
    r"|\b(?:above|preceding|previous|first|second|third|last)\s+(?:\w+\s+)?"
    r"(?:option|choice|answer)s?\b"
    r"|\b(?:option|choice|answer)s?\s+(?:above|below)\b"
    r"|以上(?:都|均|皆|全|所有|选项|答案|说法)|上述",
    re.IGNORECASE,
)
_CLOSE = r"[-.:)\]、．：）]"
_LABEL = re.compile(rf"(?i:option\s)?[(\[（]?([A-Za-z])(?:\s?{_CLOSE}|$)")
# After a word, "A." more often ends a sentence about a point in the image than starts an option.
_LISTED = re.compile(
    r"(?m)(?:^[ \t]*+|[,;:?：？，；]\s*+|[(\[（]|(?<![A-Za-z0-9])(?=[AB][:)：）、．]))"
    r"([AB])[.:)\]、．：）]\s*+[^\s,.?]"
)


def rotate_options(item: Item) -> Item:
    """The item with every cyclic shift of its options in `rotations`.

    It comes back unchanged if it is not multiple choice, if it has rotations already, if an option
    such as "both A and B" would change its meaning when moved, or if its text letters the options.

    Examples:
        >>> [rotation.options for rotation in rotate_options(item).rotations]
        [('dog', 'eel', 'cat'), ('eel', 'cat', 'dog')]
    """
    if item.rotations or item.message is not None or item.answers or not item.options:
        return item
    if _depends_on_order(item) or _states_its_letters(item):
        return item
    count = len(item.options)
    rotations = tuple(
        Rotation(
            item.options[shift:] + item.options[:shift],
            None if item.answer is None else (item.answer - shift) % count,
        )
        for shift in range(1, count)
    )
    return dataclasses.replace(item, rotations=rotations)


def _depends_on_order(item: Item) -> bool:
    letters = ascii_uppercase[: len(item.options)]
    upper = rf"\(?(?<![A-Za-z0-9])[{letters}](?![A-Za-z0-9])\)?"
    either = f"(?i:{upper})"
    joint = r"\s*(?:,\s*(?:and|or)|,|&|、|和|或|\b(?i:and|n?or|but not)\b)\s*"
    by_letter = re.compile(
        rf"{upper}{joint}{upper}"
        rf"|^(?i:both|neither|either|only)?\s*{either}(?:{joint}{either})+"
        r"(?:\s+(?:only|both|are\b.*))?\W*$"
        rf"|\b(?i:options?|choices?|answers?|same as)\s+{upper}"
        rf"|^(?:(?i:only|not)\s+{upper}|{upper}\s+only)\W*$"
    )
    return any(_BY_POSITION.search(option) or by_letter.search(option) for option in item.options)


def _states_its_letters(item: Item) -> bool:
    """Whether the item's own text ties letters to options, and would contradict them moved."""
    labels = [_LABEL.match(option) for option in item.options]
    # One alone may be a name, such as B. subtilis.
    own = sum(
        label is not None and label[1].upper() == letter
        for label, letter in zip(labels, ascii_uppercase, strict=False)
    )
    text = f"{item.hint or ''}\n{item.question}"
    quoted = (
        re.search(rf"(?i)(?<![a-z0-9]){letter}\s?{_CLOSE}\s*+{re.escape(option)}", text)
        for letter, option in zip("AB", item.options, strict=False)
    )
    return own > 1 or set(_LISTED.findall(text)) == {"A", "B"} or all(quoted)
