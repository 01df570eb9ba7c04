"""The choice of judges, the rationales that they read, and what they make of them.

proto/vlmgauge/v1/judging.proto describes each field.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import ConfigDict, Field, field_validator

from vlmgauge.core.errors import PluginError
from vlmgauge.core.options import Option
from vlmgauge.core.records import ModelName, Record
from vlmgauge.core.registry import Registry

DEFAULT_JUDGE = "HuggingFaceTB/SmolVLM-500M-Instruct"
MODEL_FIELDS = ("model", "entailment_model", "similarity_model")
# With splitting, an image costs the default judge over ten times as much.
_DEFAULT_JUDGE_OPTIONS = {"do_image_splitting": "false"}

Role: TypeAlias = Literal["consistency", "groundedness"]
ROLES: tuple[Role, ...] = ("consistency", "groundedness")

CONSISTENCY_JUDGES: Registry[Callable[..., Any]] = Registry(
    "consistency judge", in_services=("entailment", "llm")
)
GROUNDEDNESS_JUDGES: Registry[Callable[..., Any]] = Registry(
    "groundedness judge", in_services=("atomic", "direct", "similarity")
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

    Return a bool, or a probability, which passes from 0.5 up. Return None for a rationale that you
    cannot judge, which then counts against coverage. Several threads may call the function at once.

    Args:
        name: What `--consistency-judge` or `--groundedness-judge` calls it.
        role: "consistency", for whether the decision follows from the rationale, or
            "groundedness", for whether the rationale is true of the image.
        version: Raise it when something outside the source changes, such as a model that the
            function asks. An edit to the source is noticed without that.

    Example:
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


class JudgeSpec(Record):
    """Which judges read the rationales. docs/judges.md describes each field."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    consistency: Annotated[
        str, Option("entailment, llm, none or a plug-in's.", "NAME", "--consistency-judge")
    ] = "entailment"
    groundedness: Annotated[
        str,
        Option("atomic, direct, similarity, none or a plug-in's.", "NAME", "--groundedness-judge"),
    ] = "atomic"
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
        ModelName, _model("The entailment judge's model.", flag="--entailment-model")
    ] = "cross-encoder/nli-deberta-v3-base"
    similarity_model: Annotated[
        ModelName, _model("The similarity judge's model.", flag="--similarity-model")
    ] = "google/siglip-base-patch16-224"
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


class Rationale(Record):
    """A model's reasons for a decision, for the judges to read."""

    model_config = ConfigDict(extra="forbid")

    id: str = ""
    text: str
    decision: bool | None = None
    """Without one, its consistency is not judged."""
    image: str = ""
    """A file's path, or an upload's blob digest. Without one, groundedness is not judged."""
    message: str = ""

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
