"""What a judge made of a rationale. proto/vlmgauge/v1/judging.proto describes each field."""

from typing import Literal, TypeAlias

from vlmgauge.records import Record

Role: TypeAlias = Literal["consistency", "groundedness"]
ROLES: tuple[Role, ...] = ("consistency", "groundedness")


class Claim(Record):
    text: str
    supported: bool
    probability: float


class Judgement(Record):
    judge: str = ""
    passed: bool | None = None
    """None if the rationale is not covered, and then `reason` says why."""
    score: float | None = None
    describes_only: bool = False
    judged_text: str = ""
    claims: tuple[Claim, ...] = ()
    reason: str = ""
    transient: bool = False

    @property
    def supported_share(self) -> float | None:
        """None unless the judge split the rationale into claims."""
        verdicts = [claim.supported for claim in self.claims]
        return sum(verdicts) / len(verdicts) if verdicts else None
