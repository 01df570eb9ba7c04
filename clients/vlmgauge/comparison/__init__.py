"""Paired comparisons of runs, and the verdicts drawn from them."""

from vlmgauge.comparison.policy import Policy, Rule, check_policy, policy_from_max_drops
from vlmgauge.comparison.results import Comparison, Leaderboard

__all__ = ["Comparison", "Leaderboard", "Policy", "Rule", "check_policy", "policy_from_max_drops"]
