"""What a checkpoint was trained on, so that a run can warn when it is tested on the same.

The record is a file in the checkpoint's folder, and so goes wherever the weights go.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

from vlmgauge.core.digests import digest_of
from vlmgauge.core.items import Item
from vlmgauge.core.records import Record

TRAINED_ON_FILE = "vlmgauge_trained_on.json"
# Stored records hold digests of this length, so it must not change.
_DIGITS = 16
_IDS_SHOWN = 3
_WEIGHTS = re.compile(r"(\S+)@([0-9a-f]{16})")


class TrainedOn(Record):
    """It holds digests, and none of the training data's text or pixels."""

    items: tuple[str, ...] = ()
    """One for each question together with its images, and with each variant's."""
    images: tuple[str, ...] = ()
    judges: tuple[str, ...] = ()
    """The identities of the judges that gave its rewards, as in a run's provenance."""

    @classmethod
    def of(cls, items: Iterable[Item], judges: Iterable[str] = ()) -> Self:
        keys: set[str] = set()
        images: set[str] = set()
        for item in items:
            keys |= _item_keys(item)
            images |= _image_keys(item)
        return cls.model_validate(
            {"items": sorted(keys), "images": sorted(images), "judges": sorted(judges)}
        )

    def joined(self, other: Self) -> Self:
        return self.model_validate(
            {name: sorted({*own, *getattr(other, name)}) for name, own in self}
        )

    def warnings(self, items: Sequence[Item], judges: Mapping[str, str]) -> Iterator[str]:
        """For a run that asks these items, and has these judges by role."""
        if self.images:
            yield from self._item_warnings(items)
        for role, identity in judges.items():
            if shared := _in_common(identity, self.judges):
                yield (
                    f"The checkpoint was trained on the rewards of its {role} judge ({shared}), so "
                    f"it may have learnt to please that judge. Score its {role} with other "
                    "models, or correct the figure with people's labels."
                )

    def _item_warnings(self, items: Sequence[Item]) -> Iterator[str]:
        keys, images = set(self.items), set(self.images)
        seen = [item for item in items if not images.isdisjoint(_image_keys(item))]
        same = [item.id for item in seen if not keys.isdisjoint(_item_keys(item))]
        alike = [item.id for item in seen if keys.isdisjoint(_item_keys(item))]
        for ids, what in ((same, ""), (alike, "the images, though not the questions, of ")):
            if ids:
                yield (
                    f"The checkpoint's training data held {what}{len(ids):,} of these "
                    f"{len(items):,} items, such as {', '.join(map(repr, ids[:_IDS_SHOWN]))}. Its "
                    "figures on them may not hold for new ones: use items that were held out."
                )


def _item_keys(item: Item) -> set[str]:
    """The same under another id, and with its options changed or in another order."""
    words = re.findall(r"\w+", (item.message or item.question).casefold())
    shown = (item.images, *(variant.images for variant in item.variants))
    return {digest_of([[one.sha256 for one in images], words])[:_DIGITS] for images in shown}


def _image_keys(item: Item) -> set[str]:
    variants = (image for variant in item.variants for image in variant.images)
    return {image.sha256[:_DIGITS] for image in (*item.images, *variants)}


def _in_common(identity: str, trained: Sequence[str]) -> str:
    """Another prompt or threshold over the same weights has the same blind spots.

    A plug-in's judge names no weights, so its name stands for them.
    """
    if weights := _WEIGHTS.findall(identity):
        known = {digest for one in trained for _, digest in _WEIGHTS.findall(one)}
        return ", ".join(name for name, digest in weights if digest in known)
    name = identity.partition(" ")[0]
    return name if name in (one.partition(" ")[0] for one in trained) else ""
