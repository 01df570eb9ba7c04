"""A report's items and images. A page names each picture by an address, and its script shows it.

The evaluator answers that address. A file holds the answers for as many as its budget allows.

That is 3 MB for the worst cases and rationales, and 4 MB for other cells, of at most 400 images or
200 megapixels of originals. An item shows its first four images.
"""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np

from vlmgauge.core.errors import VlmgaugeError
from vlmgauge.core.items import Item
from vlmgauge.report.cases import Case
from vlmgauge.report.exhibits import (
    IMAGES_SHOWN,
    MOST_SHOT_BYTES,
    MOST_SHOTS,
    Exhibit,
    Fetch,
    Shot,
    Source,
    edits_of,
)
from vlmgauge.report.explorer.index import CellIndex
from vlmgauge.report.explorer.references import RULE_PREFIX
from vlmgauge.report.subject import Subject

# With Plotly's 4.8 MB and a third more for base64, these leave 10 of 25 MB for the cells.
CASE_BYTES, FURTHER_BYTES = 3_000_000, 4_000_000
# Each corrupted image is made again, and these two keep that to about half a minute.
MOST_FURTHER, MOST_FURTHER_PIXELS = 400, 200_000_000


class Picture(NamedTuple):
    run: str
    """The stored run that can show it. Empty if there is none."""
    shot: Shot

    @property
    def address(self) -> str:
        query = urlencode(self.shot.model_dump(exclude_defaults=True), errors="replace")
        return self.run and f"/runs/{self.run}/previews?{query}"


class Suppliers(NamedTuple):
    """The stored run of each side, by its role. A file or an imported run has no images."""

    runs: Mapping[str, str]

    @property
    def any(self) -> str:
        """Comparable runs were shown the same images, so either can supply them."""
        return next(filter(None, reversed(list(self.runs.values()))), "")

    def picture(self, shot: Shot, role: str = "") -> Picture:
        """An edit belongs to the side whose rationale it follows from."""
        return Picture(self.runs.get(role, "") if shot.edit else self.any, shot)


class Gallery:
    def __init__(self, subject: Subject, source: Source | None) -> None:
        stored = {side.role: side.result.origin for side in subject.sides if side.spec and source}
        self.suppliers = Suppliers(stored)
        self.items: dict[str, Item] = {}
        self.is_cut = False
        """Whether the budget left a picture out."""
        self._source = source
        self._exhibits: dict[Picture, Exhibit] = {}
        self._faults: list[str] = []
        if not (source and subject.spec):
            self._faults.append(_why_none(subject))
            return
        if subject.has_faithfulness and len(stored) < len(subject.sides):
            self._faults.append(_ONE_SIDE)
        try:
            items = source.items(subject.spec.dataset, self.suppliers.any)
            self.items = {item.id: item for item in items}
        except VlmgaugeError as error:
            # The figures and the verdict are worth having without their pictures.
            self._faults.append(f"The questions and images could not be fetched. {error}")

    def fetch(self, of_cases: Iterable[Picture], worst_first: Iterable[Picture]) -> None:
        """For a file: the cases' pictures, and then as many others as the budget allows."""
        if not (self._source and self.items):
            return
        first = dict.fromkeys(filter(self._pixels, of_cases))
        further: dict[Picture, None] = {}
        pixels = 0
        for picture in filter(self._pixels, worst_first):
            if picture not in first and picture not in further:
                pixels += self._pixels(picture)
                if len(further) == MOST_FURTHER or pixels > MOST_FURTHER_PIXELS:
                    self.is_cut = True
                    break
                further[picture] = None
        self._fetch(self._source.exhibits, list(first), CASE_BYTES)
        self._fetch(self._source.exhibits, list(further), FURTHER_BYTES)

    def _pixels(self, picture: Picture) -> int:
        """0 if there is nothing to show."""
        item = self.items.get(picture.shot.item) if picture.run else None
        return sum(one.width * one.height for one in item.images[:IMAGES_SHOWN]) if item else 0

    def _fetch(self, fetch: Fetch, pictures: Sequence[Picture], most_bytes: int) -> None:
        by_run = defaultdict(list)
        for run_id, shot in pictures:
            by_run[run_id].append(shot)
        for run_id, shots in by_run.items():
            each = min(most_bytes // len(pictures), MOST_SHOT_BYTES)
            for start in range(0, len(shots), MOST_SHOTS):
                some = shots[start : start + MOST_SHOTS]
                try:
                    exhibits = fetch(run_id, some, each)
                except VlmgaugeError as error:
                    missing = Exhibit(note=f"The image could not be fetched. {error}")
                    exhibits = [missing] * len(some)
                self._exhibits |= zip([Picture(run_id, s) for s in some], exhibits, strict=True)

    @property
    def notes(self) -> list[str]:
        """Why images are missing, or may differ from what the checkpoint saw."""
        notes = (exhibit.note for exhibit in self._exhibits.values() if exhibit.note)
        return list(dict.fromkeys((*self._faults, *notes)))

    @property
    def held(self) -> dict[str, dict[str, Any]]:
        return {one.address: as_shown(exhibit) for one, exhibit in self._exhibits.items()}


def pictures_of_cases(suppliers: Suppliers, cases: Iterable[Case]) -> Iterator[Picture]:
    for case in cases:
        yield from map(suppliers.picture, case.shots)
        for outcome in case.outcomes:
            yield from (suppliers.picture(it, outcome.role) for it in edits_of(outcome.answer.cell))


def pictures_worst_first(
    suppliers: Suppliers, subject: Subject, index: CellIndex
) -> Iterator[Picture]:
    """The worst cells take turns with those behind each rule, and the worst of each condition."""
    by_harm = np.argsort(-index.harm, kind="stable")
    harmed = [rows[harm[rows] > 0] for rows, harm in zip(by_harm, index.harm, strict=True)]
    conditions = np.stack([index.corruption[harmed[0]], index.severity[harmed[0]]])
    firsts = np.unique(conditions, axis=1, return_index=True)[1]
    rankings = [by_harm[0], harmed[0][np.sort(firsts)]]
    for reference, rows in zip(index.legend.references, harmed, strict=True):
        rankings += [rows] * reference.name.startswith(RULE_PREFIX)
    for turn in zip_longest(*rankings):
        for key in (index.key(row) for row in turn if row is not None):
            yield suppliers.picture(Shot(item=key.item))
            for side in subject.sides:
                if cell := side.cells.get(key):
                    shots = (Shot.of(cell), *edits_of(cell))
                    yield from (suppliers.picture(shot, side.role) for shot in shots)


def as_shown(exhibit: Exhibit) -> dict[str, Any]:
    """What a page's script gets for a picture's address."""
    previews = [
        {
            "src": f"data:image/webp;base64,{base64.b64encode(preview.webp).decode()}",
            "width": preview.width,
            "height": preview.height,
        }
        for preview in exhibit.previews
    ]
    return {"previews": previews, "note": exhibit.note}


_ONE_SIDE = "One side is a file or an imported run, so its edited images are not at hand."


def _why_none(subject: Subject) -> str:
    if subject.main.result.run:
        return "There are no images: the run was copied here without its dataset."
    return "There are no images: a predictions file holds none. The stored run's report has them."
