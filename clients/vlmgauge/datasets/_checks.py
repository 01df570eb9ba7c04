"""What makes items fit to store and to run, wherever they came from, and their digest."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from vlmgauge.core.conditions import SEVERITIES, check_variant_name
from vlmgauge.core.errors import DatasetError, InputError
from vlmgauge.core.items import (
    BAD_DIGESTS,
    IMAGE_PLACEHOLDER,
    WEIGHTS,
    YES_NO,
    ImageRef,
    Item,
    is_weight,
)
from vlmgauge.core.settings import Limits, load_settings

# At four bytes a character, this still fits in an entry of a PostgreSQL index.
MAX_ID_CHARS = 500
MAX_ANSWERS = 1_000
MAX_VARIANTS = 1_000

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def check_items(items: Sequence[Item], limits: Limits | None = None) -> None:
    """Raise a `DatasetError` that lists every item which cannot be stored or run.

    `load_dataset` has done this already. It is for items that were built or changed afterwards.

    Examples:
        >>> check_items([dataclasses.replace(item, hint="Look closely.") for item in dataset.items])
    """
    limits = limits or load_settings()
    if not items:
        raise DatasetError("The dataset has no items.")
    check_count(len(items), limits, "The dataset")
    faults = []
    seen = set()
    for number, item in enumerate(items, 1):
        causes = list(item_faults(item, limits))
        if item.id in seen:
            causes.append("An earlier item has the same id.")
        seen.add(item.id)
        causes += _kind_faults(item, items[0])
        if causes:
            faults.append(f"  item {number} (id {quote(item.id)}): {' '.join(causes)}")
    if faults:
        heading = f"{len(faults):,} of {len(items):,} items cannot be used:"
        raise DatasetError("\n".join([heading, *faults]))
    check_some_weight(items, "the dataset")


def check_some_weight(items: Sequence[Item], name: str) -> None:
    if items and not any(item.weight for item in items):
        raise DatasetError(f"Every item of {name} has weight 0, so nothing could be scored.")


def dataset_digest(items: Iterable[Item]) -> str:
    """A digest of what is asked. Row order and the images' file formats do not change it.

    Examples:
        >>> dataset_digest(dataset.items) == dataset_digest(reversed(dataset.items))
        True
    """
    digest = hashlib.sha256()
    for item_digest in sorted(map(_item_digest, items)):
        digest.update(item_digest)
    return digest.hexdigest()


def check_count(count: int, limits: Limits, name: str) -> None:
    if count > limits.max_items:
        raise DatasetError(
            f"{name} has more rows than the limit of {limits.max_items:,} items "
            "(VLMGAUGE_MAX_ITEMS)."
        )


def item_faults(item: Item, limits: Limits) -> Iterator[str]:
    if not item.id or len(item.id) > MAX_ID_CHARS:
        yield f"An id needs 1 to {MAX_ID_CHARS} characters, and this one has {len(item.id):,}."
    if not is_weight(item.weight):
        yield f"The weight is {item.weight}, and must be {WEIGHTS}."
    if item.message is None and not item.question.strip():
        yield "The question is empty."
    if item.message is not None and not item.message.strip():
        yield "The message is empty."
    if item.message is not None and (item.question or item.options != YES_NO or item.rotations):
        yield "A persuasion item has no question or rotations, and the options yes and no."
    yield from _answer_faults(item)
    yield from _option_faults(item, limits)
    yield from _text_faults(item, limits)
    yield from _image_faults(item, limits)
    yield from _edit_faults(item, limits)
    yield from _variant_faults(item, limits)


def quote(text: str) -> str:
    """A user's text for a message: short, on one line, and free of terminal controls."""
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


def bounded(text: str, name: str, limits: Limits) -> str:
    if len(text) > limits.max_question_chars:
        raise DatasetError(too_long(name, len(text), limits))
    return text


def too_long(name: str, length: int, limits: Limits) -> str:
    return (
        f"The {name} has {length:,} characters, past the limit of "
        f"{limits.max_question_chars:,} (VLMGAUGE_MAX_QUESTION_CHARS)."
    )


def too_many_images(count: int, limits: Limits) -> str:
    return (
        f"There are {count:,} images, past the limit of {limits.max_images_per_item} "
        "(VLMGAUGE_MAX_IMAGES_PER_ITEM)."
    )


def too_many_options(count: int, limits: Limits) -> str:
    return (
        f"There are {count:,} options, past the limit of {limits.max_options} "
        "(VLMGAUGE_MAX_OPTIONS)."
    )


def too_many_variants(count: int) -> str:
    return f"There are {count:,} variants, past the limit of {MAX_VARIANTS:,}."


def _kind_faults(item: Item, first: Item) -> Iterator[str]:
    """A run has one task, and figures over some of its items would pass for those of all."""
    if item.is_labelled != first.is_labelled:
        has = "an answer" if item.is_labelled else "no answer"
        yield f"It has {has}, unlike the first item. All items need one, or none."
    if bool(item.options) != bool(first.options):
        has = "options" if item.options else "no options"
        yield f"It has {has}, unlike the first item. Put each kind in a dataset of its own."


def _answer_faults(item: Item) -> Iterator[str]:
    if len(item.answers) > MAX_ANSWERS:
        yield f"There are {len(item.answers):,} answers, past the limit of {MAX_ANSWERS:,}."
    if not all(answer.strip() for answer in item.answers):
        yield "One of the answers is empty."
    if item.answers and item.options:
        is_yes_no = item.options == YES_NO and item.message is None and not item.rotations
        if not (is_yes_no and (item.answer, item.answers) in ((0, ("yes",)), (1, ("no",)))):
            yield (
                "Only a yes/no item has both options and answers in words. Its options are yes "
                "and no, with no rotations, and its one answer in words is the right option."
            )


def _option_faults(item: Item, limits: Limits) -> Iterator[str]:
    count = len(item.options)
    if not count:
        if item.answer is not None or item.rotations:
            yield "An item with no options can have no answer index and no rotations."
        return
    if count < 2:
        yield f"An item with options needs at least 2, and this one has {count}."
    if count > limits.max_options:
        yield too_many_options(count, limits)
    if len(item.rotations) > limits.max_options:
        yield f"There are {len(item.rotations):,} rotations, past {limits.max_options}."
    for number, (options, answer) in enumerate(item.orders):
        where = f" in rotation {number}" if number else ""
        if len(options) != count:
            yield f"There are {len(options)} options{where}, but the item has {count}."
        if (answer is None) != (item.answer is None):
            yield f"The item and its rotation {number} must both have an answer, or neither."
        if answer is not None and not 0 <= answer < len(options):
            yield f"The answer{where} is index {answer}, with {len(options)} options."
        if not all(option.strip() for option in options):
            yield f"An option{where} is empty."


def _text_faults(item: Item, limits: Limits) -> Iterator[str]:
    fields = ("id", "question", "hint", "message", "category", "split", "system")
    texts = [(field, getattr(item, field) or "") for field in fields]
    texts += [("option", option) for option in _every_option(item)]
    texts += [("answer", answer) for answer in item.answers]
    texts += [("edited_element", edit.element) for edit in item.edits]
    for name, text in texts:
        if len(text) > limits.max_question_chars and name != "id":
            yield too_long(name, len(text), limits)
        elif found := _UNSTORABLE.search(text):
            kind = "a NUL" if found[0] == "\0" else "half of a surrogate pair"
            yield f"The {name} holds {kind} (U+{ord(found[0]):04X}), which cannot be stored."


def _image_faults(item: Item, limits: Limits) -> Iterator[str]:
    count = len(item.images)
    if not count:
        yield "There is no image."
    if count > limits.max_images_per_item:
        yield too_many_images(count, limits)
    for image in item.images[: limits.max_images_per_item]:
        yield from _reference_faults(image, limits)
    for text in (item.hint or "", item.question, *_every_option(item)):
        for placeholder in IMAGE_PLACEHOLDER.finditer(text):
            if len(placeholder[1]) > 9 or int(placeholder[1]) > count:
                yield f"The text refers to {quote(placeholder[0])}, but the last image is {count}."
                return


def _edit_faults(item: Item, limits: Limits) -> Iterator[str]:
    if len(item.edits) > limits.max_images_per_item:
        yield too_many_images(len(item.edits), limits)
        return
    for edit in item.edits:
        for image in filter(None, (edit.edited, edit.control)):
            yield from _reference_faults(image, limits)
    originals = {image.sha256 for image in item.images}
    if any(edit.edited.sha256 in originals for edit in item.edits):
        yield "An edited image has the same pixels as the original."
    if any(edit.control and edit.control.sha256 == edit.edited.sha256 for edit in item.edits):
        yield "A control image has the same pixels as its edited image."


def _variant_faults(item: Item, limits: Limits) -> Iterator[str]:
    if len(item.variants) > MAX_VARIANTS:
        yield too_many_variants(len(item.variants))
        return
    listed = Counter(variant.condition for variant in item.variants)
    for variant in {one.condition: one for one in item.variants}.values():
        where = f"Variant {quote(variant.name)}:"
        try:
            check_variant_name(variant.name)
        except InputError as error:
            yield str(error)
        if isinstance(variant.severity, bool) or variant.severity not in SEVERITIES:
            yield f"{where} Severity {variant.severity} is not a whole number from 1 to 5."
        if listed[variant.condition] > 1:
            yield f"{where} It is given more than once at severity {variant.severity}."
        if len(variant.images) != len(item.images):
            yield (
                f"{where} It needs as many images as the item, which has {len(item.images)}, "
                f"and it has {len(variant.images)}."
            )
        for image in variant.images[: limits.max_images_per_item]:
            yield from _reference_faults(image, limits)


def _reference_faults(image: ImageRef, limits: Limits) -> Iterator[str]:
    if not image.has_digests:
        yield BAD_DIGESTS
    if min(image.width, image.height) < 1 or image.width * image.height > limits.max_image_pixels:
        yield (
            f"An image is {image.width}×{image.height}, and must have 1 to "
            f"{limits.max_image_pixels:,} pixels (VLMGAUGE_MAX_IMAGE_PIXELS)."
        )


def _every_option(item: Item) -> Iterable[str]:
    return dict.fromkeys(option for order in item.orders for option in order.options)


def _item_digest(item: Item) -> bytes:
    content: list[object] = [
        item.id,
        item.question,
        item.orders,
        [image.sha256 for image in item.images],
        # Absent and empty are alike on the wire, so they must be alike here.
        [text or "" for text in (item.hint, item.category, item.split, item.message)],
        float(item.weight),
        *(edit.identity for edit in item.edits),
    ]
    # Added only where set, since stored datasets and baselines are matched by their digests.
    if item.answers or item.system:
        content.append({"answers": item.answers, "system": item.system or ""})
    if item.variants:
        content.append({"variants": item.variant_identities})
    return hashlib.sha256(json.dumps(content).encode()).digest()
