"""The judges of consistency and groundedness: how they are chosen, and what they report."""

from vlmgauge.judging.judgements import Claim, Judgement
from vlmgauge.judging.rationales import (
    JudgedRationale,
    LabelledRationale,
    Preference,
    Ratings,
    Rationale,
)
from vlmgauge.judging.spec import JudgeSpec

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
