"""Paired comparisons of runs, and the verdicts drawn from them. See docs/verdicts.md."""

from vlmgauge.comparison.finished import compare
from vlmgauge.comparison.gate import GridItem, SequentialGate
from vlmgauge.comparison.outputs import to_junit, to_markdown
from vlmgauge.comparison.pairing import GRID_FIELDS, check_comparable, grid_of
from vlmgauge.comparison.policy import check_policy, load_policy, policy_from_max_drops
from vlmgauge.comparison.ranking import leaderboard
from vlmgauge.core.verdicts import Comparison, Leaderboard, Policy, Rule

__all__ = [
    "GRID_FIELDS",
    "Comparison",
    "GridItem",
    "Leaderboard",
    "Policy",
    "Rule",
    "SequentialGate",
    "check_comparable",
    "check_policy",
    "compare",
    "grid_of",
    "leaderboard",
    "load_policy",
    "policy_from_max_drops",
    "to_junit",
    "to_markdown",
]
