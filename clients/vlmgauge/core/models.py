"""What a model of the user's own must do."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from PIL.Image import Image


class Reply(str):
    """Text in a prompt that the model itself wrote, for a model that keeps the turns apart."""

    __slots__ = ()


@runtime_checkable
class Model(Protocol):
    """A model of your own, for `vlmgauge.evaluate` or a `vlmgauge.backend`. Inheriting is optional.

    It needs only `score`. Runs that ask for rationales also need
    `generate(self, prompt, max_new_tokens) -> str`, which should decode greedily.

    Calls come one at a time, on a thread of their own, so use `torch.no_grad()` and autocast inside
    the method. An exception or an unusable result ends the run with a `ModelError`.

    Example:
        >>> class Classifier:
        ...     def __init__(self, network):
        ...         self.network = network
        ...
        ...     @torch.no_grad()
        ...     def score(self, prompt, labels):
        ...         text = "".join(part for part in prompt if isinstance(part, str))
        ...         images = [part for part in prompt if not isinstance(part, str)]
        ...         return self.network(images, text)[: len(labels)].softmax(-1)
        >>> vlmgauge.evaluate(Classifier(network), "questions.jsonl", corruptions="fog")
    """

    def score(self, prompt: Sequence[str | Image], labels: Sequence[str]) -> Sequence[float]:
        """The probability of each label as the answer, in a list, an array or a tensor.

        They may add up to less than 1: the sum is recorded as the option mass, and they are then
        renormalised.

        Args:
            prompt: Text and RGB images, in reading order. The text holds the question and its
                options. After a rationale, it is the first prompt, the rationale as a
                `vlmgauge.core.models.Reply` (which is a `str`), and then the question.
            labels: The possible answers, such as `("A", "B", "C", "D")`.
        """
