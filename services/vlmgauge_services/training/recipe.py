"""What a fine-tuning takes and gives. docs/finetuning.md describes each field."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from vlmgauge.core.options import Option
from vlmgauge.core.records import Record

REPORT_FILE = "training.json"


class Recipe(Record):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    epochs: Annotated[PositiveFloat, Option("Passes over the records.")] = 1.0
    max_steps: Annotated[int | None, Field(ge=1), Option("Train for this many steps instead.")] = (
        None
    )
    learning_rate: Annotated[PositiveFloat, Option("At the first step. It falls to 0.")] = 2e-4
    batch_size: Annotated[PositiveInt, Option("Examples in each step.")] = 8
    micro_batch_size: Annotated[
        PositiveInt, Option("Examples in each pass of the network. More is quicker, if they fit.")
    ] = 1
    lora_rank: Annotated[PositiveInt, Option("The rank of each layer's update.")] = 16
    lora_alpha: Annotated[PositiveInt, Option("An update is scaled by this over the rank.")] = 32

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
