"""Which of a teacher's rationales are fit to train on, and which items are held out."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from vlmgauge.core.errors import DatasetError, InputError
from vlmgauge.core.items import Item
from vlmgauge.core.judges import Judgement
from vlmgauge.curation.teaching.teacher import TeacherRationale

Split: TypeAlias = Literal["train", "test", "neither"]

DEFAULT_TEST_SHARE = 0.2


def assign_splits(
    items: Sequence[Item], *, test_share: float | None, test_split: str | None, seed: int
) -> dict[str, Split]:
    """Each item's split, by its id. Only a dataset's own split can leave items in neither."""
    own = sorted({item.split for item in items if item.split})
    if test_split is not None:
        if test_share is not None:
            raise InputError("Give a test share or a test split, not both.")
        return _follow(items, test_split, own)
    if test_share is None and len(own) > 1:
        raise InputError(
            f"The dataset has splits of its own: {', '.join(map(repr, own))}. Name the one to hold "
            "out with --test-split, or draw new ones with --test-share."
        )
    share = DEFAULT_TEST_SHARE if test_share is None else test_share
    if not 0 <= share < 1:
        raise InputError(f"The test share is {share}, and must be at least 0 and less than 1.")
    held_out = _draw(_linked_groups(items), share, seed) if share else set()
    return {item.id: "test" if item.id in held_out else "train" for item in items}


def _follow(items: Sequence[Item], name: str, own: Sequence[str]) -> dict[str, Split]:
    if name not in own:
        raise DatasetError(
            f"No item has the split {name!r}: the items have {', '.join(map(repr, own)) or 'none'}."
        )
    tested = {link for item in items if item.split == name for link in _links(item)}
    splits: dict[str, Split] = {
        item.id: "test" if item.split == name else "neither" if tested & _links(item) else "train"
        for item in items
    }
    if "train" not in splits.values():
        raise DatasetError(
            f"No item is left to train on: each is in the split {name!r}, or shares a message or "
            "an image with one that is. Draw new splits with --test-share."
        )
    return splits


def _draw(groups: Sequence[Sequence[str]], share: float, seed: int) -> set[str]:
    if len(groups) < 2:
        raise DatasetError(
            "The items cannot be split, because shared messages and images link them all. Add "
            "unrelated items, or give --test-share 0 to hold none out."
        )
    wanted = share * sum(map(len, groups))
    # Ranking by a hash keeps the draw the same across row orders and library versions.
    ranked = sorted(groups, key=lambda ids: hashlib.sha256(f"{seed}\n{min(ids)}".encode()).digest())
    taken: list[Sequence[str]] = []
    count = 0
    for group in ranked:
        if abs(count + len(group) - wanted) < abs(count - wanted) and len(taken) + 1 < len(groups):
            taken.append(group)
            count += len(group)
    return {item_id for group in taken or [min(ranked, key=len)] for item_id in group}


def _linked_groups(items: Sequence[Item]) -> list[list[str]]:
    """The ids of items that share a message or an image, directly or through other items."""
    holders = defaultdict(list)
    for item in items:
        for link in _links(item):
            holders[link].append(item)
    groups, seen = [], set()
    for first in items:
        group, waiting = [], [first]
        while waiting:
            if (item := waiting.pop()).id not in seen:
                seen.add(item.id)
                group.append(item.id)
                waiting += [other for link in _links(item) for other in holders.pop(link, ())]
        if group:
            groups.append(group)
    return groups


def _links(item: Item) -> set[tuple[str, str]]:
    # Case, spacing and punctuation do not make a message another one.
    message = unicodedata.normalize("NFKC", item.message or "").casefold()
    letters = re.sub(r"[\W_]+", "", message) or message
    return {("message", letters), *(("image", image.sha256) for image in item.images)}


Outcome: TypeAlias = Literal[
    "kept", "failed", "empty", "cut_short", "repeated", "inconsistent", "ungrounded", "not_judged"
]

# The dot of a list's "2." ends no sentence.
_WHOLE_SENTENCES = re.compile(r".*(?:(?<!\d)[.!?][\"'”’)]*(?=\s|$)|[。！？])", re.DOTALL)


@dataclass
class Candidate:
    """A rationale on its way to the training records."""

    item: Item
    split: Split
    written: TeacherRationale
    text: str
    """Without the sentence that the token limit cut, which would teach a model to break off."""
    outcome: Outcome
    consistency: Judgement | None = None
    groundedness: Judgement | None = None

    @property
    def id(self) -> str:
        return f"{self.item.id}/{self.written.kind}"

    @property
    def passing_fault(self) -> str:
        """Why it was not written or judged, if another try may go better."""
        judgements = filter(None, (self.consistency, self.groundedness))
        return self.written.error or next((one.reason for one in judgements if one.transient), "")

    def take_verdicts(self, consistency: Judgement | None, groundedness: Judgement | None) -> None:
        """A judgement is None if its judge is off."""
        self.consistency, self.groundedness = consistency, groundedness
        if consistency and consistency.passed is False:
            self.outcome = "inconsistent"
        elif groundedness and groundedness.passed is False:
            self.outcome = "ungrounded"
        elif any(one and one.passed is None for one in (consistency, groundedness)):
            self.outcome = "not_judged"


def candidates_for(item: Item, split: Split, rationales: list[TeacherRationale]) -> list[Candidate]:
    candidates: list[Candidate] = []
    for written in rationales:
        text = written.text.strip()
        outcome: Outcome = "failed" if written.error else "kept" if text else "empty"
        if text and written.truncated:
            whole = _WHOLE_SENTENCES.match(text)
            text, outcome = (whole[0], outcome) if whole else (text, "cut_short")
        if outcome == "kept" and any(text == other.text for other in candidates):
            outcome = "repeated"
        candidates.append(Candidate(item, split, written, text, outcome))
    return candidates
