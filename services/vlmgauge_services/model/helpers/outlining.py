"""Chooses, among a segmenter's outlines, those that are the element.

SigLIP's map of patches says roughly where to look, but it also lights up the background of a
photo's main subject. So each likely outline is cut out, and SigLIP looks at it alone.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from vlmgauge.core.edits import cut_out
from vlmgauge.core.pixels import Pixels
from vlmgauge_services.model.helpers.detection import (
    Detection,
    Extent,
    captions,
    matching_extents,
    patch_maps,
)
from vlmgauge_services.model.helpers.networks import Embedder
from vlmgauge_services.model.helpers.segmentation import Outlines, Segmenter

Inside: TypeAlias = NDArray[np.bool_]

_MAP_SIDE = 384
"""In pixels. At SigLIP's own 224, a wheel or a far sign gets no patch of its own."""
_FULL_SIMILARITY = 0.08
_GRID_POINTS, _HOT_POINTS = 6, 12
_LEAST_QUALITY, _LEAST_STABILITY = 0.7, 0.6
_LEAST_CELLS, _LARGEST_SHARE = 12, 0.6
_SAME, _MOSTLY = 0.6, 0.7
_LEAST_SHARE_OF_HEAT, _MUCH_HOTTER = 0.25, 1.5
_MOST_CUT_OUT = 8
"""Each costs a pass of SigLIP."""

# These are cosine similarities between a cut-out and a name. A good match has about 0.1.
_LEAST_SIMILARITY = 0.045
_NEARLY_AS_GOOD = 0.015
_ALSO_AN_INSTANCE = 0.025
_ANOTHER_KIND = 0.035


class Hints(NamedTuple):
    heat: NDArray[np.float32]
    """From 0 to 1, how much each patch looks like the element."""
    extents: list[Extent]


class Candidate(NamedTuple):
    outline: NDArray[np.float32]
    heat: float
    """The mean within it."""
    label: str
    """The class of a detected object that this outline is, more or less. Empty if there is none."""

    @property
    def promise(self) -> float:
        """Halfway between the mean heat, which favours a speck, and the sum, which favours all."""
        return self.heat * math.sqrt(_area(self.outline > 0))


def find_hints(
    embedder: Embedder, image: Pixels, element: str, objects: Sequence[Detection]
) -> Hints:
    # With "a dog" as a rival, the fur does not count towards "a collar".
    rivals = sorted({f"a {label}" for label, _ in objects})
    similarity, share = patch_maps(embedder, image, element, rivals, _MAP_SIDE)
    heat = share * (similarity / _FULL_SIMILARITY).clip(0, 1)
    return Hints(heat, matching_extents(similarity, share))


def outline_instances(
    segmenter: Segmenter, image: Pixels, extents: Sequence[Extent]
) -> list[Inside]:
    """One for each of a detector's boxes that holds a pixel, at the image's size."""
    insides = (_full_size(one, image) for one in _in_boxes(segmenter, image, extents))
    return [inside for inside in insides if inside.any()]


def _in_boxes(segmenter: Segmenter, image: Pixels, extents: Sequence[Extent]) -> Outlines:
    """An outline within each box. A thing too small to outline is taken to fill its box."""
    outlines = segmenter.in_boxes(image, extents)
    height, width = outlines.shape[1:]
    for outline, (left, top, right, bottom) in zip(outlines, extents, strict=True):
        box = np.zeros((height, width), np.bool_)
        rows = slice(int(top * height), int(bottom * height) + 1)
        box[rows, int(left * width) : int(right * width) + 1] = True
        if not (outline[box] > 0).any():
            outline[box] = 1
        outline[~box] = np.minimum(outline[~box], -1)
    return outlines


def propose(
    segmenter: Segmenter, image: Pixels, hints: Hints, objects: Sequence[Detection]
) -> list[Candidate]:
    """The few distinct outlines of most promise."""
    outlines, quality = segmenter.at_points(image, _points(hints.heat))
    # A stable outline hardly changes when its threshold moves.
    stability = _area(outlines > 1) / np.maximum(_area(outlines > -1), 1)
    outlines = outlines[(quality > _LEAST_QUALITY) & (stability > _LEAST_STABILITY)]
    if extents := [*(extent for _, extent in objects), *hints.extents]:
        boxed = _in_boxes(segmenter, image, extents)
    else:
        boxed = outlines[:0]
    known = [(label, outline > 0) for (label, _), outline in zip(objects, boxed, strict=False)]
    outlines = np.concatenate([outlines, boxed])

    heat = _resized(hints.heat, *outlines.shape[1:])
    candidates = [
        Candidate(outline, float(heat[inside].mean()), _label(inside, known))
        for outline, inside in zip(outlines, outlines > 0, strict=True)
        if _LEAST_CELLS <= _area(inside) <= _LARGEST_SHARE * inside.size
    ]
    kept: list[Candidate] = []
    for one in sorted(candidates, key=lambda one: -one.promise):
        if all(_overlap(one.outline > 0, other.outline > 0) < _SAME for other in kept):
            kept.append(one)
        if len(kept) == _MOST_CUT_OUT:
            break
    return kept


def _label(inside: Inside, known: Sequence[tuple[str, Inside]]) -> str:
    return next((label for label, other in known if _overlap(inside, other) > _SAME), "")


def choose(
    embedder: Embedder, image: Pixels, element: str, candidates: Sequence[Candidate]
) -> list[Inside]:
    """The candidates that look like the element, at the image's size."""
    # In an image of a few pixels, an outline can fall between them.
    candidates = [one for one in candidates if _full_size(one.outline, image).any()]
    if not candidates:
        return []
    insides = [_full_size(one.outline, image) for one in candidates]
    labels = sorted({one.label for one in candidates if one.label})
    table = _similarities(embedder, image, insides, [element, *(f"a {one}" for one in labels)])

    def score(one: Candidate, row: list[float]) -> float:
        # What looks more like a dog than like a collar is the dog, whatever it wears. A pigeon
        # may look more like a bird, but then most of its patches say pigeon.
        is_its_class = bool(one.label) and row[1 + labels.index(one.label)] >= row[0]
        return 0.0 if is_its_class and one.heat < 0.5 else row[0]

    scores = [score(one, row) for one, row in zip(candidates, table, strict=True)]
    return [insides[at] for at in best_matches(candidates, scores)]


def best_matches(candidates: Sequence[Candidate], scores: Sequence[float]) -> list[int]:
    """The best and its like, but no whole that matches only through one of its parts."""

    def has_better_part(whole: int) -> bool:
        return any(
            scores[part] >= scores[whole] - _NEARLY_AS_GOOD
            and candidates[part].heat > _MUCH_HOTTER * candidates[whole].heat
            and candidates[part].promise > candidates[whole].promise
            and _share_within(candidates[part].outline > 0, candidates[whole].outline > 0) > _MOSTLY
            for part in matching
        )

    matching = [at for at, score in enumerate(scores) if score >= _LEAST_SIMILARITY]
    if not (left := [at for at in matching if not has_better_part(at)]):
        return []
    best = max(scores[at] for at in left)
    alike = [at for at in left if scores[at] >= best - _ALSO_AN_INSTANCE]
    # The ground on which things stand can match as well as they do, but it holds little heat.
    hottest = max(candidates[at].heat for at in alike)
    return [at for at in alike if candidates[at].heat >= _LEAST_SHARE_OF_HEAT * hottest]


def as_described(
    embedder: Embedder, image: Pixels, element: str, instances: Sequence[Inside]
) -> list[Inside]:
    """Of a class's instances, all but those that plainly differ: a blue bus, for "a red bus"."""
    by_size = sorted(instances, key=lambda inside: -inside.sum())
    largest, rest = by_size[:_MOST_CUT_OUT], by_size[_MOST_CUT_OUT:]
    scores = [score for (score,) in _similarities(embedder, image, largest, [element])]
    least = max(scores) - _ANOTHER_KIND
    return [one for one, score in zip(largest, scores, strict=True) if score >= least] + rest


def _full_size(outline: NDArray[np.float32], image: Pixels) -> Inside:
    return _resized(outline, *image.shape[:2]) > 0


def _similarities(
    embedder: Embedder, image: Pixels, insides: Sequence[Inside], names: Sequence[str]
) -> list[list[float]]:
    seen = embedder.images([cut_out(image, inside) for inside in insides])
    return (seen @ captions(embedder, names).T).tolist()


def _points(heat: NDArray[np.float32]) -> list[tuple[float, float]]:
    """An even grid, and the hottest patches, favouring those with hot neighbours."""
    steps = ((np.arange(_GRID_POINTS) + 0.5) / _GRID_POINTS).tolist()
    hottest = np.argsort(-(heat + ndimage.gaussian_filter(heat, 1)), axis=None, kind="stable")
    rows, columns = (np.array(np.unravel_index(hottest[:_HOT_POINTS], heat.shape)) + 0.5) / len(
        heat
    )
    return [*((x, y) for x in steps for y in steps), *zip(columns, rows, strict=True)]


def _resized(values: NDArray[np.float32], height: int, width: int) -> NDArray[np.float32]:
    return np.asarray(Image.fromarray(values).resize((width, height), Image.Resampling.BILINEAR))


def _area(insides: Inside) -> Any:
    return insides.sum(axis=(-2, -1))


def _overlap(one: Inside, other: Inside) -> float:
    return float(_area(one & other) / max(_area(one | other), 1))


def _share_within(part: Inside, whole: Inside) -> float:
    return float(_area(part & whole) / _area(part))
