"""What a fine-tuning takes and gives. docs/finetuning.md describes each field."""

from typing import Self

from pydantic import ConfigDict, Field, model_validator

from vlmgauge.core.records import Record

REPORT_FILE = "training.json"


class Recipe(Record):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    epochs: float = Field(default=1.0, gt=0)
    max_steps: int | None = Field(default=None, ge=1)
    learning_rate: float = Field(default=2e-4, gt=0)
    batch_size: int = Field(default=8, ge=1)
    micro_batch_size: int = Field(default=1, ge=1)
    lora_rank: int = Field(default=16, ge=1)
    lora_alpha: int = Field(default=32, ge=1)

    @model_validator(mode="after")
    def _check_batches(self) -> Self:
        if self.batch_size % self.micro_batch_size:
            raise ValueError("The batch size must be a multiple of the micro-batch size.")
        return self


class Loss(Record):
    """The mean loss of a reply's token, on the same examples before and after."""

    before: float
    after: float
    examples: int


class Training(Record):
    """Saved beside the adapter."""

    base: str
    revision: str
    weights_digest: str
    dtype: str
    processor_options: dict[str, str]
    max_side: int | None
    answer_prefix: str
    modes: tuple[str, ...]
    prompts: dict[str, str]
    seed: int
    recipe: Recipe
    records_digest: str
    examples: int
    loss: dict[str, Loss]
    """For `train` and, if there were test records, `test`."""
    step_losses: tuple[float, ...]
    libraries: dict[str, str]
