"""Which of a teacher's rationales are fit to train on."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

from vlmgauge.core.items import Item
from vlmgauge.core.judges import Judgement
from vlmgauge.curation.teaching.splits import Split
from vlmgauge.curation.teaching.teacher import TeacherRationale

Outcome: TypeAlias = Literal[
    "kept", "failed", "empty", "cut_short", "repeated", "inconsistent", "ungrounded", "not_judged"
]

# The dot of a list's "2." ends no sentence.
_WHOLE_SENTENCES = re.compile(r".*(?:(?<!\d)[.!?][\"'”’)]*(?=\s|$)|[。！？])", re.DOTALL)


@dataclass
class Candidate:
    """A rationale on its way to the training records."""

    item: Item
    split: Split
    written: TeacherRationale
    text: str
    """Without the sentence that the token limit cut, which would teach a model to break off."""
    outcome: Outcome
    consistency: Judgement | None = None
    groundedness: Judgement | None = None

    @property
    def id(self) -> str:
        return f"{self.item.id}/{self.written.kind}"

    @property
    def passing_fault(self) -> str:
        """Why it was not written or judged, if another try may go better."""
        judgements = filter(None, (self.consistency, self.groundedness))
        return self.written.error or next((one.reason for one in judgements if one.transient), "")

    def take_verdicts(self, consistency: Judgement | None, groundedness: Judgement | None) -> None:
        """A judgement is None if its judge is off."""
        self.consistency, self.groundedness = consistency, groundedness
        if consistency and consistency.passed is False:
            self.outcome = "inconsistent"
        elif groundedness and groundedness.passed is False:
            self.outcome = "ungrounded"
        elif any(one and one.passed is None for one in (consistency, groundedness)):
            self.outcome = "not_judged"


def candidates_for(item: Item, split: Split, rationales: list[TeacherRationale]) -> list[Candidate]:
    candidates: list[Candidate] = []
    for written in rationales:
        text = written.text.strip()
        outcome: Outcome = "failed" if written.error else "kept" if text else "empty"
        if text and written.truncated:
            whole = _WHOLE_SENTENCES.match(text)
            text, outcome = (whole[0], outcome) if whole else (text, "cut_short")
        if outcome == "kept" and any(text == other.text for other in candidates):
            outcome = "repeated"
        candidates.append(Candidate(item, split, written, text, outcome))
    return candidates
