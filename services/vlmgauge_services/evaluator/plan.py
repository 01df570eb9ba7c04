"""The cells of a run, and the order in which they are computed."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vlmgauge.cells import Cell
from vlmgauge.conditions import CLEAN, Condition
from vlmgauge.datasets import rotate_options, select_items
from vlmgauge.errors import DatasetError
from vlmgauge.items import Item
from vlmgauge.runs import RunSpec


class Visit(NamedTuple):
    """Items with the same images, and some conditions: one decode and one corruption call."""

    items: Sequence[Item]
    conditions: Sequence[Condition]


class Plan:
    def __init__(self, spec: RunSpec, dataset_items: Sequence[Item]) -> None:
        items = select_items(dataset_items, spec.selection, spec.seed)
        if persuasion := next((item for item in items if item.message is not None), None):
            raise DatasetError(
                f"Item {persuasion.id!r} has a message and no question, so it is a persuasion "
                "item. The robustness task takes multiple-choice questions."
            )
        self.items = [rotate_options(item) for item in items] if spec.rotate_options else items
        self.modes = ("direct",)
        self.conditions = spec.conditions
        self.clusters = _clusters(self.items)
        self.cell_count = sum(len(item.orders) for item in self.items) * (1 + len(self.conditions))
        self._seed = spec.seed

    def visits(self) -> Iterator[Visit]:
        """The whole grid, in an order whose every beginning is a fair sample of it.

        It goes in rounds. A round shows every image once, in random order, under all severities
        of one corruption, and spreads the corruptions evenly over the images.
        """
        shuffler = random.Random(self._seed)
        by_images = defaultdict(list)
        for item in self.items:
            by_images[tuple(image.sha256 for image in item.images)].append(item)
        by_corruption = defaultdict(list)
        for condition in self.conditions:
            by_corruption[condition.corruption].append(condition)
        groups = shuffler.sample([by_images[key] for key in sorted(by_images)], len(by_images))
        ladders = shuffler.sample(list(by_corruption.values()), len(by_corruption)) or [[]]
        for round_number in range(len(ladders)):
            for position, items in enumerate(groups):
                ladder = ladders[(position + round_number) % len(ladders)]
                conditions = shuffler.sample(ladder, len(ladder))
                yield Visit(items, conditions if round_number else [CLEAN, *conditions])

    def blank_cell(self, item: Item, rotation: int, condition: Condition) -> Cell:
        """A cell that lacks only its result."""
        return Cell(
            item=item.id,
            answer=item.orders[rotation].answer,
            corruption=condition.corruption,
            severity=condition.severity,
            weight=item.weight,
            rotation=rotation,
            category=item.category,
            cluster=self.clusters[item.id],
        )


def _clusters(items: Sequence[Item]) -> dict[str, str | None]:
    """Joins items that share an image, directly or through other items."""
    parents: dict[str, str] = {}

    def root(image: str) -> str:
        while (parent := parents.setdefault(image, image)) != image:
            parents[image] = parents[parent]
            image = parent
        return image

    for item in items:
        roots = [root(image.sha256) for image in item.images]
        for joined in roots:
            parents[joined] = min(roots)
    return {item.id: root(item.images[0].sha256)[:16] if item.images else None for item in items}
