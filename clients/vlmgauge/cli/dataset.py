"""`vlmgauge dataset`, and the flags with which other commands read and select a dataset."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable
from string import ascii_uppercase
from typing import Any, TypeVar

import click

from vlmgauge import datasets
from vlmgauge.cli.flags import stacked
from vlmgauge.core.items import Item
from vlmgauge.core.specs import Selection
from vlmgauge.curation.files import json_line
from vlmgauge.datasets import Dataset, ReadOptions

T = TypeVar("T")

_LISTED_GROUPS = 12


def _column_mapping(
    _context: click.Context, _parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for pair in pairs:
        field, _, column = pair.partition("=")
        if not field or not column:
            raise click.BadParameter(f"{pair!r} is not FIELD=NAME, such as question=Frage.")
        if mapping.setdefault(field, column) != column:
            raise click.BadParameter(f"{field!r} is given two columns.")
    return mapping


_FLAGS: Callable[[Any], Any] = stacked(
    click.option(
        "--column",
        "columns",
        multiple=True,
        metavar="FIELD=NAME",
        callback=_column_mapping,
        help="Read a field, such as question or A, from this column. Repeatable.",
    ),
    click.option("--skip-bad-rows", is_flag=True, help="Leave bad rows out, and count them."),
    click.option(
        "--answer-base",
        type=click.IntRange(0, 1),
        metavar="0|1",
        help="The number that means the first option, where answers are numbers.",
    ),
    click.option("--encoding", default="", metavar="NAME", help="A text file's encoding."),
    click.option("--sheet", default="", metavar="NAME", help="The sheet of a workbook."),
    click.option(
        "--subset",
        default="",
        metavar="NAME",
        help="A hub dataset's configuration, or a file or folder inside a folder or zip.",
    ),
    click.option(
        "--hub-split",
        default="",
        metavar="NAME",
        help="Which split's files to read, of a hub dataset or a folder of shards.",
    ),
    click.option(
        "--category",
        "categories",
        multiple=True,
        metavar="NAME",
        help="Keep the items of this category. Repeatable.",
    ),
    click.option(
        "--split",
        "splits",
        multiple=True,
        metavar="NAME",
        help="Keep the items of this split. Repeatable.",
    ),
    click.option(
        "--sample",
        type=click.IntRange(min=1),
        metavar="N",
        help="Draw N items by the seed, stratified by category.",
    ),
    click.option(
        "--limit", type=click.IntRange(min=1), metavar="N", help="Keep the first N items."
    ),
    click.option(
        "--rotate-options", is_flag=True, help="Ask each question in every rotation of its options."
    ),
)


def dataset_options(command: Callable[..., T]) -> Callable[..., T]:
    """Add the flags, and pass the command `read_options`, `selection` and `rotate_options`."""

    @functools.wraps(command)
    def with_records(*args: Any, **flags: Any) -> T:
        read_options = ReadOptions(**{name: flags.pop(name) for name in ReadOptions.model_fields})
        selection = Selection(**{name: flags.pop(name) for name in Selection.model_fields})
        return command(*args, read_options=read_options, selection=selection, **flags)

    decorated: Callable[..., T] = _FLAGS(with_records)
    return decorated


def describe_dataset(dataset: Dataset) -> str:
    """What was recognised and what was left out, for standard error."""
    items, report = dataset.items, dataset.report
    images = {image.sha256 for item in items for image in item.images}
    lines = [
        f"{dataset.name}: {_counted(len(items), 'item')} and {_counted(len(images), 'image')}, "
        f"from {_counted(report.rows, 'row')} of {report.format}",
        *_groups("Categories", (item.category for item in items)),
        *_groups("Splits", (item.split for item in items)),
        *(f"Left out, {reason}: {count:,}" for reason, count in report.left_out.items()),
        *report.notes,
    ]
    return "\n  ".join(lines)


@click.group()
def dataset() -> None:
    """Check datasets."""


@dataset.command()
@click.argument("source", metavar="FILE")
@dataset_options
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds --sample.")
def show(
    source: str, read_options: ReadOptions, selection: Selection, rotate_options: bool, seed: int
) -> None:
    """Check a dataset, and print one JSON line per item.

    FILE is a file, a folder, a zip archive with its images, or a name on the Hugging Face Hub.
    """
    with datasets.load_dataset(source, read_options) as loaded:
        click.echo(describe_dataset(loaded), err=True)
        items = datasets.select_items(loaded.items, selection, seed)
        if len(items) < len(loaded.items):
            click.echo(f"  Selected: {len(items):,}", err=True)
    if rotate_options:
        items = [datasets.rotate_options(item) for item in items]
        click.echo(f"  Left unrotated: {sum(not item.rotations for item in items):,}", err=True)
    for item in items:
        # As bytes, so that the lines are UTF-8 whatever the locale.
        click.echo(json_line(_shown(item)))


def _shown(item: Item) -> dict[str, object]:
    optional = {
        "message": item.message,
        "hint": item.hint,
        "category": item.category,
        "split": item.split,
        "weight": item.weight if item.weight != 1 else None,
        "rotations": [
            {"options": options, "answer": ascii_uppercase[answer]}
            for options, answer in item.rotations
        ],
    }
    return {
        "id": item.id,
        "question": item.question,
        "options": item.options,
        "answer": ascii_uppercase[item.answer],
        "images": [
            {"sha256": image.sha256, "width": image.width, "height": image.height}
            for image in item.images
        ],
        **{name: value for name, value in optional.items() if value},
    }


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _groups(title: str, names: Iterable[str | None]) -> list[str]:
    counts = Counter(filter(None, names))
    listed = [f"{name!r} {count:,}" for name, count in counts.most_common(_LISTED_GROUPS)]
    if len(counts) > _LISTED_GROUPS:
        listed.append(f"and {len(counts) - _LISTED_GROUPS:,} more")
    return [f"{title}: {', '.join(listed)}"] if listed else []
