"""The selection itself: pure functions over arrays."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Vectors: TypeAlias = NDArray[np.float32]

# Up to here, the two tables of all cosines take at most about half a gigabyte.
_MAX_TABULATED = 8000


def gini(counts: NDArray[np.int64]) -> Floats:
    """1 − Σ f², for counts whose last axis is the options."""
    impurity: Floats = 1 - (counts**2).sum(axis=-1) / counts.sum(axis=-1) ** 2
    return impurity


class Cosines:
    """The cosine similarities between items, by their images and by their texts."""

    def __init__(self, images: Vectors, texts: Vectors) -> None:
        self._spaces = [
            (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
            for vectors in (images, texts)
        ]
        small = len(images) <= _MAX_TABULATED
        self._tables = [space @ space.T for space in self._spaces] if small else None

    def to(self, item: int) -> Vectors:
        """Two rows: every item's similarity to this one in each space."""
        if self._tables:
            return np.stack([table[item] for table in self._tables])
        return np.stack([space @ space[item] for space in self._spaces])


class Taken(NamedTuple):
    """Items in the order in which they were taken, with their figures at that moment."""

    order: NDArray[np.intp]
    diversity: Floats
    score: Floats


def take_greedily(
    kappa: Floats, cosines: Cosines, weights: tuple[float, float], size: int | None
) -> Taken:
    """Take the item with the highest α₁κ + α₂D, again and again. The first wins a tie.

    D is 1 for the first item. Without a size, all are ranked and those above the mean are kept.
    """
    count = len(kappa) if size is None else size
    taken = Taken(np.empty(count, np.intp), np.empty(count), np.empty(count))
    merit = weights[0] * kappa
    nearest = np.full((2, len(kappa)), -1, np.float32)
    diversity = np.ones(len(kappa))
    for step in range(count):
        scores = merit + weights[1] * diversity
        best = taken.order[step] = int(scores.argmax())
        taken.diversity[step], taken.score[step] = diversity[best], scores[best]
        merit[best] = -np.inf
        np.maximum(nearest, cosines.to(best), out=nearest)
        diversity = np.maximum(1 - nearest.mean(axis=0, dtype=np.float64), 0)
    if size is not None:
        return taken
    # The mean of equal scores can round to just under them.
    above = (taken.score > taken.score.mean()) & (taken.score > taken.score.min())
    return Taken(taken.order[above], taken.diversity[above], taken.score[above])
