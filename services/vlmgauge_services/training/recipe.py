"""What a fine-tuning takes and gives."""

from typing import Annotated, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from vlmgauge.core.options import Option
from vlmgauge.core.records import Record
from vlmgauge.integrations.trl.rewards import NAMES

REPORT_FILE = "training.json"
MEASURED_EXAMPLES = 128


class Recipe(Record):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    epochs: Annotated[PositiveFloat, Option("Passes over the records.")] = 1.0
    max_steps: Annotated[int | None, Field(ge=1), Option("Train for this many steps instead.")] = (
        None
    )
    learning_rate: Annotated[
        PositiveFloat,
        Option("At the first step. It falls to 0.", default="0.0002, and 0.00001 for GRPO"),
    ] = 2e-4
    batch_size: Annotated[PositiveInt, Option("Examples, or GRPO's replies, in each step.")] = 8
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


class GrpoRecipe(Recipe):
    learning_rate: PositiveFloat = 1e-5
    generations: Annotated[
        int, Field(ge=2), Option("GRPO: replies to each prompt, to rank against each other.", "N")
    ] = 4
    completion_tokens: Annotated[int, Field(ge=1), Option("GRPO: the longest reply.", "N")] = 256
    temperature: Annotated[PositiveFloat, Option("GRPO: at which replies are sampled.", "X")] = 1.0
    kl_weight: Annotated[
        NonNegativeFloat, Option("GRPO: the penalty on moving away from the base.", "X")
    ] = 0.0
    reward_weights: Annotated[
        dict[str, NonNegativeFloat],
        Option(
            f"GRPO: the weight of {', '.join(NAMES[:-1])} or {NAMES[-1]}. Each is 1 by default.",
            "NAME=X",
            "--reward",
        ),
    ] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if self.batch_size % self.generations:
            raise ValueError("The batch size must be a multiple of --generations.")
        if unknown := self.reward_weights.keys() - {*NAMES}:
            raise ValueError(f"Unknown reward {min(unknown)!r}. Choose from: {', '.join(NAMES)}.")
        return self

    def weight_of(self, reward: str) -> float:
        return self.reward_weights.get(reward, 1.0)


class Measured(Record):
    """A mean, on the same examples before and after."""

    before: float
    after: float
    examples: int


class Training(Record):
    """Saved beside the adapter."""

    method: Literal["sft", "grpo"]
    base: str
    revision: str
    weights_digest: str
    dtype: str
    processor_options: dict[str, str]
    max_side: int | None
    answer_prefix: str
    task: str
    modes: tuple[str, ...] = ()
    corruptions: tuple[str, ...]
    severities: tuple[int, ...]
    prompts: dict[str, str]
    seed: int
    recipe: SerializeAsAny[Recipe]
    records_digest: str
    examples: int
    loss: dict[str, Measured] = Field(default_factory=dict)
    """Supervised: of a reply's token, for `train` and, if there were test records, `test`."""
    step_losses: tuple[float, ...]
    step_rewards: tuple[dict[str, float], ...] = ()
    """GRPO: each reward's mean, and their weighted `total`."""
    test_rewards: dict[str, Measured] = Field(default_factory=dict)
    """The same on the test records, with one sampled reply to each."""
    outcomes: dict[str, dict[str, int]] = Field(default_factory=dict)
    """What each judge made of the replies in training, as in `Rewards.outcomes`."""
    libraries: dict[str, str]
