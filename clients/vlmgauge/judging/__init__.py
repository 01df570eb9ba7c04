"""The judges of consistency and groundedness: how they are chosen, and what they report."""

from vlmgauge.core.judges import (
    Claim,
    JudgedRationale,
    Judgement,
    JudgeSpec,
    LabelledRationale,
    Preference,
    Ratings,
    Rationale,
)

__all__ = [
    "Claim",
    "JudgeSpec",
    "JudgedRationale",
    "Judgement",
    "LabelledRationale",
    "Preference",
    "Ratings",
    "Rationale",
]
