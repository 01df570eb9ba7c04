"""Draws rationales for people to label, with their images where the run is a stored one."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from vlmgauge.core.cells import Cell
from vlmgauge.judging.sheet import Sheet, write_sheet
from vlmgauge.predictions import Predictions
from vlmgauge.report.exhibits import MOST_SHOT_BYTES, MOST_SHOTS, Fetch, Shot
from vlmgauge.report.subject import Result

_NO_IMAGES = (
    "The sheet has no images, since a predictions file or an imported run holds none. Draw from "
    "the stored run, or find each item's image in the dataset."
)


def sample_rationales(
    predictions: Predictions,
    path: str | os.PathLike[str],
    n: int,
    *,
    seed: int = 0,
    corrupted: bool = False,
) -> Sheet:
    """Write a random sample of judged rationales as a sheet, to be filled in and given as `labels`.

    Predictions hold no images. `Client.sample_rationales` adds those of a stored run.

    Args:
        path: A new file whose name ends in .csv, .xlsx or .jsonl.
        corrupted: Draw from the cells of corrupted images, and not from the clean ones.

    Examples:
        >>> vlmgauge.sample_rationales(vlmgauge.read_predictions("run.jsonl"), "sheet.csv", 150)
    """
    return sample(Result(predictions), Path(path), n, seed, corrupted, None)


def sample(
    result: Result, path: Path, n: int, seed: int, corrupted: bool, fetch: Fetch | None
) -> Sheet:
    pictures = partial(_pictures, result, fetch)
    return write_sheet(result.predictions, path, n, seed, corrupted, pictures)


def _pictures(result: Result, fetch: Fetch | None, cells: Sequence[Cell]) -> list[bytes | str]:
    if not (fetch and result.run and result.run.spec):
        return [_NO_IMAGES] * len(cells)
    # The judge sees the clean image under a corruption, and a real photo as it is.
    real = result.run.provenance.variants if result.run.provenance else ()
    seen = [Shot.of(cell) if cell.corruption in real else Shot(item=cell.item) for cell in cells]
    distinct = list(dict.fromkeys(seen))
    found: dict[Shot, bytes | str] = {}
    for start in range(0, len(distinct), MOST_SHOTS):
        shots = distinct[start : start + MOST_SHOTS]
        for shot, shown in zip(shots, fetch(result.run.id, shots, MOST_SHOT_BYTES), strict=True):
            lack = f"Item {shot.item!r} has no image. {shown.note}".strip()
            found[shot] = shown.previews[0].webp if shown.previews else lack
    return [found[shot] for shot in seen]
