"""Splits a rationale into its visual claims."""

from vlmgauge_services.evaluator.judges.sentences import sentences_of
from vlmgauge_services.evaluator.judges.verdicts import without_verdicts


def visual_claims(rationale: str, message: str) -> list[str]:
    return sentences_of(without_verdicts(rationale))
