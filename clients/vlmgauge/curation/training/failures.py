"""Finds a run's broken cells, and writes them with their images as data to train on.

- `items.jsonl` is a native dataset: each item with its clean image, and its broken cells as
  variants such as `saved_fog`.
- `sft.trl.jsonl` has a row for each broken cell: the run's `prompt`, the right `completion`, and
  `images`. `grpo.trl.jsonl` has the same cells as rows for the rewards.
- `images/` has PNGs of the very pixels that the checkpoint saw, and the dataset's own images.

Paths are relative to the folder, so give the files to TRL from inside it. Options are in the item's
own order, whichever rotation broke. Blank cells are left out, and the export fails if a corruption
has changed since the run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vlmgauge.core.conditions import CLEAN, Condition
from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import InputError
from vlmgauge.core.items import Item
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.variants import as_photographed, variant_names
from vlmgauge.curation.files import ImageFolder, native_fields, write_lines
from vlmgauge.curation.training.cells import direct_exchange
from vlmgauge.curation.training.rows import grpo_prompt, grpo_row, images_in_order, supervised_row
from vlmgauge.report.subject import Subject

FILES = ("items.jsonl", "sft.trl.jsonl", "grpo.trl.jsonl")
# A variant's name has up to 64 characters, and cannot be that of a corruption.
_PREFIX = "saved_"
_LONGEST_NAME = 64


class Failures(NamedTuple):
    """What `export_failures` wrote."""

    cells: int
    items: int
    warnings: tuple[str, ...] = ()


def broken_cells(subject: Subject, *, wrong: bool) -> dict[str, list[Condition]]:
    """By item. A cell broke if the baseline got it right or, with no baseline, the clean cell did.

    Modes and rotations show the same images, so a condition counts once.
    """
    scores = subject.main.scores
    if subject.is_unlabelled:
        raise InputError("The run's items have no answers, so there is nothing to train towards.")
    if subject.spec and subject.spec.gate and not (subject.paired or wrong):
        raise InputError(
            "The gate has compared nothing, or its baseline is no longer stored, so what broke is "
            "not known. --wrong exports every wrong answer."
        )
    before = subject.sides[0].scores.right if subject.paired else scores.was_right
    found: dict[str, dict[Condition, None]] = defaultdict(dict)
    for row in np.flatnonzero((scores.right == 0) & (wrong | (before == 1))).tolist():
        key = scores.key(row)
        found[key.item][Condition(key.corruption, key.severity)] = None
    if not found:
        advice = "" if wrong else " --wrong exports every wrong answer."
        raise InputError(f"No cell {'was wrong' if wrong else 'broke'} in that run.{advice}")
    return {item: list(conditions) for item, conditions in found.items()}


def write_failures(
    folder: Path,
    items: Iterable[Item],
    broken: Mapping[str, Sequence[Condition]],
    spec: RunSpec,
    fetch: Callable[[str, Condition, int], bytes],
) -> None:
    """`fetch` gives the file of an item's image under a condition, by the image's number."""
    images = ImageFolder(folder / "images", for_other_tools=True)
    native, supervised, grpo = [], [], []
    for item in (item for item in items if item.id in broken):
        paths = {
            condition: [
                images.add_file(fetch(item.id, condition, n)) for n in range(len(item.images))
            ]
            for condition in dict.fromkeys([CLEAN, *broken[item.id]])
        }
        native.append(_native_row(item, paths))
        for condition in broken[item.id]:
            shown = paths[condition]
            is_real = as_photographed(item, condition) is not None
            asked, reasoned = direct_exchange(item, spec).prompt, grpo_prompt(item, spec)
            supervised.append(supervised_row(item, condition, spec) | _placed(shown, asked))
            judged = {"clean_image": (shown if is_real else paths[CLEAN])[0]}
            grpo.append(grpo_row(item, condition, spec) | _placed(shown, reasoned) | judged)
    for name, rows in zip(FILES, (native, supervised, grpo), strict=True):
        write_lines(folder / name, rows)


def _placed(paths: Sequence[str], prompt: Sequence[str | int]) -> dict[str, Any]:
    return {"images": [paths[number] for number in images_in_order(prompt)]}


def _native_row(item: Item, paths: Mapping[Condition, Sequence[str]]) -> dict[str, object]:
    """The clean item, so that a gate can tell it again, with its broken cells as variants."""
    variants = [
        {"name": _variant_name(item, condition), "severity": condition.severity, "images": shown}
        for condition, shown in paths.items()
        if condition != CLEAN
    ]
    row = {"id": item.id, "images": paths[CLEAN], **native_fields(item)}
    return row | {"variants": variants} if variants else row


def _variant_name(item: Item, condition: Condition) -> str:
    corruption = str(condition.corruption)
    if as_photographed(item, condition):
        return corruption
    name = _PREFIX + corruption.replace("+", "__")
    # The item may itself come from an export.
    while name in variant_names([item]):
        name = _PREFIX + name
    return name if len(name) <= _LONGEST_NAME else f"{name[:50]}_{digest_of(name)[:12]}"
