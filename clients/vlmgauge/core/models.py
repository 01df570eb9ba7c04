"""What a user's own model must do, and the registry of back ends, which load models by name."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

from PIL.Image import Image

from vlmgauge.core.registry import Registry

_Loader = TypeVar("_Loader", bound=Callable[..., Any])

BACKENDS = Registry[Callable[..., Any]]("backend", in_services=("transformers", "vllm", "endpoint"))


class AssistantText(str):
    """Text in a prompt that the model itself wrote, for a model that keeps the turns apart."""

    __slots__ = ()


class WrittenAnswer(NamedTuple):
    """What a model's `generate` may return in place of bare text.

    Examples:
        >>> WrittenAnswer("42", confidence=math.exp(sum(token_log_probs)))
    """

    text: str
    confidence: float | None = None
    """The product of the probabilities of the answer's tokens and its end token, thinking aside."""
    truncated: bool = False
    """Whether `max_new_tokens` cut it short."""


@runtime_checkable
class Model(Protocol):
    """A model of your own, for `vlmgauge.evaluate` or a `vlmgauge.backend`. Inheriting is optional.

    It needs only `score`. Runs that ask for rationales or free text also need
    `generate(self, prompt, max_new_tokens)`, which should decode greedily. It returns text or, to
    give a confidence, a `vlmgauge.core.models.WrittenAnswer`.

    To take a system prompt, give each method a parameter `system=""`. To take template options, as
    a dictionary, give it `template_options=None`. Without the parameter, the setting is refused.

    Calls come one at a time, on a thread of their own, so use `torch.no_grad()` and autocast inside
    the method. An exception or an unusable result ends the run with a `ModelError`.

    Examples:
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
                `vlmgauge.core.models.AssistantText` (which is a `str`), and then the question.
            labels: The possible answers, such as `("A", "B", "C", "D")`.
        """


def backend(name: str, version: int | str = 1) -> Callable[[_Loader], _Loader]:
    """Register a way to load models, which a run then chooses with `--backend NAME`.

    Decorate a function, or a class, that takes a `CheckpointSpec` and gives a `Model`. The spec
    has the run's `model`, `revision`, `adapter`, `processor`, `dtype` and `processor_options`.

    Results are cached under all of those, the plug-in's source and `version`, and the weights:

    - A `model` or `adapter` that is a file or folder counts by its contents, so it must hold the
      weights themselves.
    - Any other `model` is cached only if the run states a `--revision`, which you change whenever
      the weights do. Without one, or with any other `adapter`, each run loads it again and caches
      nothing.

    Args:
        name: Lower-case letters, digits and underscores.
        version: Raise it when something outside the plug-in's source changes the results, such as
            a library that it calls.

    Examples:
        >>> @vlmgauge.backend("torchscript")
        ... def load(spec):
        ...     return Classifier(torch.jit.load(spec.model).eval())  # See `vlmgauge.Model`.

        $ vlmgauge run --plugin mine.py --backend torchscript --model net.pt --dataset data.jsonl
    """

    def register(load: _Loader) -> _Loader:
        BACKENDS.register(name, load, version=version, code=load)
        return load

    return register
