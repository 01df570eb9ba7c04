"""Reward functions and datasets that TRL's `GRPOTrainer` takes as they are."""

from vlmgauge.integrations.trl.dataset import grpo_dataset
from vlmgauge.integrations.trl.rewards import Rewards

__all__ = ["Rewards", "grpo_dataset"]
