"""What a model is shown in training: each item, under each of its conditions."""

from collections import Counter
from importlib import import_module
from typing import NamedTuple

from vlmgauge.core.conditions import BLANK, CLEAN, Condition, check_corruption
from vlmgauge.core.errors import InputError
from vlmgauge.core.extras import require_server_extra
from vlmgauge.core.images import decode_image, limit_side
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.prompts import answer_names, option_labels
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.tasks import TASKS, check_fit, prompt_parts
from vlmgauge.core.variants import as_photographed, variant_names
from vlmgauge.curation.teaching.export import Exchange
from vlmgauge.datasets import Dataset


class TrainingCell(NamedTuple):
    dataset: Dataset
    item: Item
    condition: Condition = CLEAN

    def pixels(self, spec: RunSpec) -> list[Pixels]:
        """The very pixels that a run of this spec would show."""
        return self.corrupted(self.uncorrupted(spec), spec)

    def corrupted(self, sources: list[Pixels], spec: RunSpec) -> list[Pixels]:
        """The same, for a caller that has the `uncorrupted` ones already."""
        if not self.is_corrupted_here:
            return sources
        # By name, since the base install has none of the libraries that it imports.
        corrupt = import_module("vlmgauge_services.corruption").corrupt
        return [corrupt(one, *self.condition, spec.seed, engine=spec.engine) for one in sources]

    def uncorrupted(self, spec: RunSpec) -> list[Pixels]:
        """What a judge sees: the clean images, or a variant's as they are."""
        files = map(self.dataset.read_image, self.images)
        return [limit_side(decode_image(file), spec.max_side) for file in files]

    @property
    def images(self) -> tuple[ImageRef, ...]:
        return (as_photographed(self.item, self.condition) or self.item).images

    @property
    def is_corrupted_here(self) -> bool:
        """Whether a corruption makes its pixels, as opposed to a file."""
        return self.condition != CLEAN and as_photographed(self.item, self.condition) is None


def training_cells(dataset: Dataset, spec: RunSpec) -> list[TrainingCell]:
    """Each item clean, in each of its variants, and under each of the spec's corruptions."""
    real = variant_names(dataset.items)
    made = [one for one in spec.conditions if one.corruption not in real]
    if BLANK in made:
        raise InputError("Training on a blank image would teach guessing. Leave blank out.")
    for name in dict.fromkeys(str(one.corruption) for one in made):
        require_server_extra("Corrupting images for training", "Or train on exported failures.")
        check_corruption(name)
    task, cells = TASKS.require(spec.task), []
    for item in map(task.prepare, dataset.items):
        check_fit(task, item)
        conditions = (CLEAN, *(variant.condition for variant in item.variants), *made)
        cells += [TrainingCell(dataset, item, condition) for condition in conditions]
    return cells


def direct_exchange(item: Item, spec: RunSpec) -> Exchange:
    """The question as a run asks it, and the right answer as a run reads it."""
    task = TASKS.require(spec.task)
    with TASKS.calling(task.name):
        question = task.question(item, spec)
    prompt = prompt_parts(question.prompt, len(item.images))
    if task.free_text:
        return Exchange(prompt, Counter(item.answers).most_common(1)[0][0], is_decision=True)
    count = len(item.options)
    labels = answer_names(count, yes_no=True) if task.yes_no else option_labels(count)
    return Exchange(prompt, (question.labels or labels)[item.gold], is_decision=True)
