"""Writes the selected items as a native dataset, with their images beside it."""

import re
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase

from vlmgauge.core.items import Item
from vlmgauge.curation.files import ImageFolder, write_lines
from vlmgauge.curation.selecting.records import Pick
from vlmgauge.datasets import Dataset


def write_items(path: Path, datasets: Sequence[Dataset], picks: Sequence[Pick]) -> None:
    # The folder's name goes into image cells, where spaces and backslashes have meanings.
    images = ImageFolder(path.parent / f"{re.sub(r'[^A-Za-z0-9._-]', '_', path.stem)}-images")
    items = [{item.id: item for item in dataset.items} for dataset in datasets]
    ids_clash = len(set().union(*items)) < sum(map(len, items))
    names = distinct_names([dataset.name for dataset in datasets])
    rows = []
    for pick in picks:
        item, name = items[pick.dataset][pick.item], names[pick.dataset]
        paths = [images.add(datasets[pick.dataset], image) for image in item.images]
        optional = {"hint": item.hint, "category": item.category, "split": item.split}
        row = {
            "id": f"{name}/{item.id}" if ids_clash else item.id,
            **({"image": paths[0]} if len(paths) == 1 else {"images": paths}),
            "question": item.question,
            "options": item.options,
            "answer": _answer(item),
            **{field: text for field, text in optional.items() if text},
            "weight": pick.kappa,
        }
        rows.append(row)
    write_lines(path, rows)


def distinct_names(names: Sequence[str]) -> list[str]:
    if len(set(names)) == len(names):
        return list(names)
    return [f"{number}-{name}" for number, name in enumerate(names, 1)]


def _answer(item: Item) -> str:
    """The letter, in a form that cannot be taken for another option's text."""
    letter = ascii_uppercase[item.answer]
    others = {
        " ".join(option.casefold().split()).removesuffix(".")
        for number, option in enumerate(item.options)
        if number != item.answer
    }
    forms = (letter, f"({letter})", f"[{letter}]", f"Option {letter}")
    return next((form for form in forms if form.casefold() not in others), f"Option [{letter}]:")
