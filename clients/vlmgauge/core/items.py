"""The item: what every dataset reader gives, and what the evaluator stores."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from vlmgauge.core.conditions import Condition
from vlmgauge.core.errors import DatasetError

IMAGE_PLACEHOLDER = re.compile(r"<image ([1-9]\d*)>")
BAD_DIGESTS = "An image's digests must each be 64 lower-case hexadecimal digits."
YES_NO = ("yes", "no")
_DIGEST = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class ImageRef:
    sha256: str
    """Digest of the decoded pixels: the image's identity, whatever file format held it."""
    width: int
    height: int
    blob: str
    """Digest of the encoded file, under which its bytes are kept."""

    @property
    def has_digests(self) -> bool:
        return bool(_DIGEST.fullmatch(self.sha256) and _DIGEST.fullmatch(self.blob))


class Rotation(NamedTuple):
    """One order in which an item's options are shown."""

    options: tuple[str, ...]
    answer: int | None


@dataclass(frozen=True, slots=True)
class DatasetEdit:
    """An edited version of a persuasion item's image that came with the dataset."""

    edited: ImageRef
    control: ImageRef | None = None
    element: str = ""
    """What the edit works against. If it is named, the edit serves rationales that cite it."""

    @property
    def identity(self) -> tuple[str, str, str]:
        """Its pixels and words, whatever file format held them."""
        return self.edited.sha256, self.control.sha256 if self.control else "", self.element


@dataclass(frozen=True, slots=True)
class Variant:
    """A real degraded photo of an item, which a run scores as it does a corruption."""

    name: str
    severity: int
    images: tuple[ImageRef, ...]
    """One in the place of each of the item's."""

    @property
    def condition(self) -> Condition:
        return Condition(self.name, self.severity)


@dataclass(frozen=True, slots=True)
class Item:
    """One question about one or more images.

    `<image N>` in the hint, question or an option places `images[N - 1]`. Images that nothing
    places go before the text.

    A multiple-choice item has `options` and `answer`. A free-text item has `answers` in their
    place, and a yes/no item has all three. An unlabelled item has no `answer` or `answers`.
    """

    id: str
    question: str
    options: tuple[str, ...]
    answer: int | None
    """Zero-based index into `options`."""
    images: tuple[ImageRef, ...]
    hint: str | None = None
    category: str | None = None
    split: str | None = None
    weight: float = 1.0
    rotations: tuple[Rotation, ...] = ()
    """Further orders of the options. Rotation 0 is the item's own order and is not listed."""
    message: str | None = None
    """Set on persuasion items only, whose `question` is empty and options are yes and no."""
    edits: tuple[DatasetEdit, ...] = ()
    answers: tuple[str, ...] = ()
    """The right answers in words. One that several people gave is there that many times."""
    system: str | None = None
    """A system prompt, in place of the run's."""
    variants: tuple[Variant, ...] = ()

    @property
    def is_labelled(self) -> bool:
        return self.answer is not None or bool(self.answers)

    @property
    def bare_question(self) -> str:
        """Without the places of its images, as a judge reads it."""
        return IMAGE_PLACEHOLDER.sub("", self.question).strip()

    @property
    def gold(self) -> int:
        """`answer`, for whatever cannot do without a right option."""
        if self.answer is None:
            raise DatasetError(f"Item {self.id!r} has no right option, and this needs one.")
        return self.answer

    @property
    def all_images(self) -> tuple[ImageRef, ...]:
        """Every image that must be stored with the item, its edits and variants included."""
        edited = (image for edit in self.edits for image in (edit.edited, edit.control) if image)
        return (*self.images, *edited, *(image for one in self.variants for image in one.images))

    @property
    def variant_identities(self) -> list[tuple[str, int, list[str]]]:
        """The variants' names, severities and pixels, whatever their order and file formats."""
        return sorted(
            (one.name, one.severity, [image.sha256 for image in one.images])
            for one in self.variants
        )

    def with_images(self, by_blob: Mapping[str, ImageRef]) -> "Item":
        """The item with each of `all_images` replaced by the one that has its blob."""
        edits = tuple(
            DatasetEdit(
                by_blob[edit.edited.blob], edit.control and by_blob[edit.control.blob], edit.element
            )
            for edit in self.edits
        )

        def replaced(images: tuple[ImageRef, ...]) -> tuple[ImageRef, ...]:
            return tuple(by_blob[one.blob] for one in images)

        variants = tuple(replace(one, images=replaced(one.images)) for one in self.variants)
        return replace(self, images=replaced(self.images), edits=edits, variants=variants)

    def rotated(self, rotation: int) -> "Item":
        """The item as that rotation shows it."""
        if not self.rotations:
            return self
        options, answer = self.orders[rotation]
        return replace(self, options=options, answer=answer, rotations=())

    @property
    def orders(self) -> tuple[Rotation, ...]:
        """Every order in which the item is asked, indexed by rotation number."""
        return (Rotation(self.options, self.answer), *self.rotations)


# Far enough inside a float's range that no sum, share or square of weights leaves it.
_LIGHTEST, _HEAVIEST = 1e-100, 1e100
WEIGHTS = f"0 or a number from {_LIGHTEST:g} to {_HEAVIEST:g}"


def is_weight(weight: float) -> bool:
    return weight == 0 or _LIGHTEST <= weight <= _HEAVIEST
