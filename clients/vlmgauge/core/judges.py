"""The choice of judges, the rationales that they read, and what they make of them.

proto/vlmgauge/v1/judging.proto describes each field.
"""

import os
from typing import Literal, TypeAlias

from pydantic import ConfigDict, Field, field_validator

from vlmgauge.core.records import ModelName, Record

DEFAULT_JUDGE = "HuggingFaceTB/SmolVLM-500M-Instruct"
MODEL_FIELDS = ("model", "entailment_model", "similarity_model")
# With splitting, an image costs the default judge over ten times as much.
_DEFAULT_JUDGE_OPTIONS = {"do_image_splitting": "false"}


class JudgeSpec(Record):
    """Which judges read the rationales. docs/judges.md describes each field."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    consistency: Literal["entailment", "llm", "none"] = "entailment"
    groundedness: Literal["atomic", "direct", "similarity", "none"] = "atomic"
    claim_splitter: Literal["grammar", "model"] = "grammar"
    model: ModelName = DEFAULT_JUDGE
    processor_options: dict[str, str] = Field(default_factory=dict)
    answer_prefix: str | None = None
    entailment_model: ModelName = "cross-encoder/nli-deberta-v3-base"
    similarity_model: ModelName = "google/siglip-base-patch16-224"
    entailment_threshold: float = Field(default=0.5, ge=0, le=1)
    claim_threshold: float = Field(default=0.15, ge=0, le=1)
    atomic_threshold: float = Field(default=1.0, ge=0, le=1)
    similarity_threshold: float = Field(default=0.1, ge=-1, le=1)
    timeout_seconds: float = Field(default=600.0, gt=0)

    @property
    def effective_processor_options(self) -> dict[str, str]:
        defaults = _DEFAULT_JUDGE_OPTIONS if self.model == DEFAULT_JUDGE else {}
        return defaults | self.processor_options


Role: TypeAlias = Literal["consistency", "groundedness"]
ROLES: tuple[Role, ...] = ("consistency", "groundedness")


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
