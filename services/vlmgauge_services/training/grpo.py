"""Training of a LoRA adapter on vlmgauge's rewards, with TRL's `GRPOTrainer`."""

import random
from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

import transformers
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer

from vlmgauge.core.errors import InputError
from vlmgauge.core.settings import Settings
from vlmgauge.core.specs import RunSpec
from vlmgauge.curation.training.cells import TrainingCell
from vlmgauge.curation.training.rows import grpo_prompt
from vlmgauge.integrations.trl import Rewards
from vlmgauge.integrations.trl.dataset import rows_of
from vlmgauge_services.model.backend import Turn
from vlmgauge_services.training.adapter import (
    Progress,
    StepLog,
    lora_config,
    save_adapter,
    trainer_arguments,
)
from vlmgauge_services.training.recipe import MEASURED_EXAMPLES, GrpoRecipe, Measured, Training
from vlmgauge_services.training.student import Student


def finetune(
    spec: RunSpec,
    recipe: GrpoRecipe,
    cells: Mapping[str, Sequence[TrainingCell]],
    rewards: Rewards,
    output: Path,
    settings: Settings,
    progress: Progress,
) -> Training:
    """`cells` holds those to `train` on, and maybe some to `test` the rewards on."""
    taught, held_out = cells["train"], cells.get("test", ())
    # TRL drops a step that it cannot fill, and would then take none.
    if len(taught) < (needed := recipe.batch_size // recipe.generations):
        raise InputError(
            f"A step takes {needed} prompts, and there are {len(taught)}. Lower --batch-size."
        )
    held_out = random.Random(spec.seed).sample(held_out, min(len(held_out), MEASURED_EXAMPLES))
    functions = [one for one in rewards.all if recipe.weight_of(one.__name__)]
    if not functions:
        raise InputError("Every reward has the weight 0, or no judge.")
    progress(f"Loading {spec.model}")
    # No label is read, so there is no prefix to find.
    student = Student(spec.model_copy(update={"answer_prefix": ""}), settings)
    for cell in (*taught, *held_out):
        if not cell.is_corrupted_here:
            turn = Turn("user", tuple(grpo_prompt(cell.item, spec)))
            prompt = student.chat.render([turn], "", student.chat_settings(cell.item))
            student.check_fits(cell, prompt, recipe.completion_tokens)
    with trainer_arguments(student, recipe, spec.seed) as arguments:
        trainer = GRPOTrainer(
            model=student.network,
            reward_funcs=list(functions),
            args=GRPOConfig(
                **arguments,
                reward_weights=[recipe.weight_of(one.__name__) for one in functions],
                num_generations=recipe.generations,
                num_generations_eval=1,
                per_device_eval_batch_size=recipe.micro_batch_size,
                max_completion_length=recipe.completion_tokens,
                temperature=recipe.temperature,
                beta=recipe.kl_weight,
            ),
            train_dataset=rows_of(taught, spec, student.chat.escape),
            processing_class=_with_options(student.processor, student.options),
            peft_config=lora_config(student, recipe),
        )
        log = StepLog(trainer, "reward", progress)

        def measured(when: str) -> dict[str, float]:
            if not held_out:
                return {}
            progress(f"Measuring the rewards {when} training")
            transformers.set_seed(spec.seed)
            trainer.evaluate(rows_of(held_out, spec, student.chat.escape))
            return _rewards(trainer.state.log_history[-1], "eval_")

        before = measured("before")
        for counts in rewards.outcomes.values():
            counts.clear()
        trainer.train()
        outcomes = {role: dict(counts) for role, counts in rewards.outcomes.items() if counts}
        after = measured("after")
    return save_adapter(
        trainer.model,
        student,
        spec,
        taught[0].dataset,
        log.steps,
        output,
        rewards.judges_asked,
        method="grpo",
        recipe=recipe,
        examples=len(taught),
        step_rewards=[_rewards(step, "") for step in log.steps],
        test_rewards={
            name: Measured(before=before[name], after=after[name], examples=len(held_out))
            for name in before
            if name in after
        },
        outcomes=outcomes,
    )


def _rewards(logs: Mapping[str, Any], prefix: str) -> dict[str, float]:
    """The mean of each reward that applied, and of their weighted `total`."""
    start, end = f"{prefix}rewards/", "/mean"
    means = {
        key.removeprefix(start).removesuffix(end): value
        for key, value in logs.items()
        if key.startswith(start) and key.endswith(end)
    }
    means["total"] = logs[f"{prefix}reward"]
    return {name: value for name, value in means.items() if value is not None}


def _with_options(processor: Any, options: Mapping[str, Any]) -> Any:
    """TRL passes a processor no options, and a processor's defaults override its saved ones."""

    class WithOptions(type(processor)):  # type: ignore[misc]
        def __call__(self, *inputs: Any, **given: Any) -> Any:
            return super().__call__(*inputs, **{**options, **given})

    changed = copy(processor)
    changed.__class__ = WithOptions
    return changed
