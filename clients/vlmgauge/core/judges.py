"""The choice of judges, the rationales that they read, and what they make of them.

proto/vlmgauge/v1/judging.proto describes each field.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias, TypeVar

from pydantic import ConfigDict, Field, field_validator, model_validator

from vlmgauge.core.errors import PluginError
from vlmgauge.core.items import YES_NO
from vlmgauge.core.options import Option
from vlmgauge.core.records import ModelName, Record
from vlmgauge.core.registry import Registry

DEFAULT_JUDGE = "HuggingFaceTB/SmolVLM-500M-Instruct"
# With splitting, an image costs the default judge over ten times as much.
_DEFAULT_JUDGE_OPTIONS = {"do_image_splitting": "false"}

Role: TypeAlias = Literal["consistency", "groundedness"]
ROLES: tuple[Role, ...] = ("consistency", "groundedness")

CONSISTENCY_JUDGES: Registry[Callable[..., Any]] = Registry(
    "consistency judge", in_services=("support", "entailment", "llm")
)
GROUNDEDNESS_JUDGES: Registry[Callable[..., Any]] = Registry(
    "groundedness judge", in_services=("statements", "atomic", "direct", "similarity")
)
JUDGES = dict(zip(ROLES, (CONSISTENCY_JUDGES, GROUNDEDNESS_JUDGES), strict=True))

_Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
_model = partial(Option, metavar="M", form="model")
_Judge = TypeVar("_Judge", bound=Callable[..., Any])


def judge(name: str, role: Role, *, version: int | str = 1) -> Callable[[_Judge], _Judge]:
    """Add a judge of rationales: a function that says whether one passes.

    A consistency judge takes `(rationale, decision)`: the text as the model wrote it, with any
    verdict that it states, and True for yes. A groundedness judge takes `(image, rationale,
    message)`, where `image` is your own copy of the clean H×W×3 uint8 RGB array.

    To judge consistency on questions too, take `(rationale, decision, question, options)`. There
    `decision` is the answer in words. `options` is empty in free text, and both are empty in
    persuasion. A groundedness judge is given a question as its `message`.

    Return a bool, or a probability, which passes from 0.5 up. Return None for a rationale that you
    cannot judge, which then counts against coverage. Several threads may call the function at once.

    Args:
        name: What `--consistency-judge` or `--groundedness-judge` calls it.
        role: "consistency", for whether the decision follows from the rationale, or
            "groundedness", for whether the rationale is true of the image.
        version: Raise it when something outside the source changes, such as a model that the
            function asks. An edit to the source is noticed without that.

    Examples:
        >>> @vlmgauge.judge("keywords", role="consistency")
        ... def keywords(rationale, decision):
        ...     return decision != ("fails to" in rationale)
    """
    if role not in ROLES:
        raise PluginError(
            f"The judge {name!r} cannot have the role {role!r}. Choose from: {', '.join(ROLES)}."
        )

    def register(code: _Judge) -> _Judge:
        JUDGES[role].register(name, code, version=version, code=code)
        return code

    return register


_CHOSEN_BY = {
    "entailment_threshold": ("consistency", "entailment"),
    **dict.fromkeys(
        ("claim_splitter", "claim_threshold", "atomic_threshold"), ("groundedness", "atomic")
    ),
}


class JudgeSpec(Record):
    """Which judges read the rationales. Each field is also a flag of `vlmgauge run`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    consistency: Annotated[
        str, Option("support, entailment, llm, none or a plug-in's.", "NAME", "--consistency-judge")
    ] = "support"
    groundedness: Annotated[
        str,
        Option(
            "statements, atomic, direct, similarity, none or a plug-in's.",
            "NAME",
            "--groundedness-judge",
        ),
    ] = "statements"
    claim_splitter: Annotated[
        Literal["grammar", "model"],
        Option("How the atomic judge finds claims.", flag="--claim-splitter"),
    ] = "grammar"
    model: Annotated[ModelName, _model("The vision-language model that judges.")] = DEFAULT_JUDGE
    processor_options: Annotated[
        dict[str, str],
        Option("An option of its processor.", "KEY=VALUE", "--judge-processor-option"),
    ] = Field(default_factory=dict)
    answer_prefix: Annotated[str | None, Option("The start of its answers.", "TEXT")] = None
    entailment_model: Annotated[
        ModelName, _model("The model of inference.", flag="--entailment-model")
    ] = "cross-encoder/nli-deberta-v3-base"
    sentiment_model: Annotated[
        ModelName, _model("The support judge's model of sentiment.", flag="--sentiment-model")
    ] = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    similarity_model: Annotated[
        ModelName, _model("The similarity judge's model.", flag="--similarity-model")
    ] = "google/siglip-base-patch16-224"
    statements_threshold: Annotated[
        _Share, Option("The least that a lone statement needs.", "X", "--statements-threshold")
    ] = 0.7
    entailment_threshold: Annotated[
        _Share, Option("The least that counts as arguing.", "X", "--entailment-threshold")
    ] = 0.5
    claim_threshold: Annotated[
        _Share, Option("The least probability of a true claim.", "X", "--claim-threshold")
    ] = 0.15
    atomic_threshold: Annotated[
        _Share, Option("The share of claims that must hold.", "X", "--atomic-threshold")
    ] = 1.0
    similarity_threshold: Annotated[
        float,
        Field(ge=-1, le=1),
        Option("The least cosine that passes.", "X", "--similarity-threshold"),
    ] = 0.1
    timeout_seconds: Annotated[
        float, Field(gt=0), Option("Seconds for one judgement.", "X", "--judge-timeout")
    ] = 600.0

    @model_validator(mode="before")
    @classmethod
    def _choose_by_option(cls, fields: Any) -> Any:
        """An option that only one judge takes would otherwise be ignored by the default one."""
        if not isinstance(fields, dict):
            return fields
        return dict(_CHOSEN_BY[name] for name in fields if name in _CHOSEN_BY) | fields

    @property
    def chosen(self) -> dict[Role, str]:
        """The judge's name for each role that is filled."""
        return {role: name for role in ROLES if (name := getattr(self, role)) != "none"}

    @property
    def effective_processor_options(self) -> dict[str, str]:
        defaults = _DEFAULT_JUDGE_OPTIONS if self.model == DEFAULT_JUDGE else {}
        return defaults | self.processor_options

    def check(self) -> None:
        """Refuse a judge that is not loaded. This is for new runs: a stored one may name any."""
        for role, name in self.chosen.items():
            JUDGES[role].check(name)


class Claim(Record):
    text: str
    supported: bool
    probability: float


class Judgement(Record):
    judge: str = ""
    passed: bool | None = None
    """None if the rationale is not covered, and then `reason` says why."""
    score: float | None = None
    describes_only: bool = False
    judged_text: str = ""
    claims: tuple[Claim, ...] = ()
    reason: str = ""
    transient: bool = False

    @property
    def supported_share(self) -> float | None:
        """None unless the judge split the rationale into claims."""
        verdicts = [claim.supported for claim in self.claims]
        return sum(verdicts) / len(verdicts) if verdicts else None


class Answered(NamedTuple):
    """A question, and the answer that a rationale is meant to lead to."""

    question: str
    answer: str
    options: tuple[str, ...] = ()
    """The answer is one of them. There are none in free text."""

    @property
    def is_yes_no(self) -> bool:
        return sorted(option.casefold() for option in self.options) == sorted(YES_NO)


Decision: TypeAlias = bool | Answered
"""In persuasion, whether the image conveys its message."""


class Rationale(Record):
    """A model's reasons for a decision, for the judges to read."""

    model_config = ConfigDict(extra="forbid")

    id: str = ""
    text: str
    decision: bool | None = None
    """In persuasion. Without this or an `answer`, its consistency is not judged."""
    image: str = ""
    """A file's path, or an upload's blob digest. Without one, groundedness is not judged."""
    message: str = ""
    question: str = ""
    answer: str = ""
    """What was answered to the question, in words."""
    options: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.answer or self.options) and not self.question:
            raise ValueError("An answer and options need their question.")
        if self.question and (self.message or self.decision is not None):
            raise ValueError("A question takes an answer, in place of a message and a decision.")
        if self.answer and self.options and self.answer not in self.options:
            raise ValueError(f"The answer {self.answer!r} is not one of the options.")
        return self

    @property
    def decided(self) -> Decision | None:
        return Answered(self.question, self.answer, self.options) if self.answer else self.decision

    @field_validator("image", mode="before")
    @classmethod
    def _path_as_text(cls, image: object) -> object:
        return os.fspath(image) if isinstance(image, os.PathLike) else image


class JudgedRationale(Record):
    id: str = ""
    consistency: Judgement | None = None
    groundedness: Judgement | None = None


class LabelledRationale(Record):
    rationale: Rationale
    consistent: dict[str, bool] = Field(default_factory=dict)
    """By rater."""
    grounded: dict[str, bool] = Field(default_factory=dict)


class Preference(Record):
    """One rater's choice between two rationales."""

    model_config = ConfigDict(allow_inf_nan=False)

    preferred: Rationale
    other: Rationale
    preferred_sensitivity: float | None = None
    other_sensitivity: float | None = None


class Ratings(Record):
    labels: tuple[LabelledRationale, ...] = ()
    preferences: tuple[Preference, ...] = ()

    @property
    def rationales(self) -> list[Rationale]:
        """Each one once, in order."""
        pairs = (one for pair in self.preferences for one in (pair.preferred, pair.other))
        return list(dict.fromkeys([*(one.rationale for one in self.labels), *pairs]))
