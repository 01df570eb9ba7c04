"""Multiple choice: the checkpoint picks an option's letter. Runs call the task `robustness`."""

from vlmgauge.core.cells import DEFAULT_TASK
from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import Item
from vlmgauge.core.tasks import Task, task


@task(DEFAULT_TASK)
class MultipleChoice(Task):
    def check(self, item: Item) -> None:
        if item.message is not None:
            raise DatasetError(
                f"Item {item.id!r} has a message and no question, so it is a persuasion "
                "item. The robustness task takes multiple-choice questions: add --task persuasion."
            )
