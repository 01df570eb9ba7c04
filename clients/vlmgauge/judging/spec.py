"""The choice of judges."""

from typing import Literal

from pydantic import ConfigDict, Field

from vlmgauge.records import ModelName, Record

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
