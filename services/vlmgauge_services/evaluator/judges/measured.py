"""How well some judges agreed with people, as `python -m benchmarks.agreement --record` found."""

import re
from importlib.resources import files
from typing import Literal, TypeAlias

from pydantic import TypeAdapter

from vlmgauge.core.items import YES_NO, Item
from vlmgauge.core.summary import JudgeAgreement

DecisionKind: TypeAlias = Literal["persuasion", "multiple choice", "yes/no", "free text"]
RECORD = files(__package__) / "measured.json"


class Measurement(JudgeAgreement):
    judge: str
    """Its identity, so that another version, model, prompt or threshold has no figure."""
    kind: DecisionKind | None = None
    """What it was measured on. Groundedness does not depend on the decision."""


def kind_of(item: Item) -> DecisionKind:
    if item.message is not None:
        return "persuasion"
    if not item.options:
        return "free text"
    return "yes/no" if tuple(map(str.casefold, item.options)) == YES_NO else "multiple choice"


def measured(role: str, identity: str, kind: DecisionKind) -> list[JudgeAgreement]:
    return [
        JudgeAgreement(role=role, labels=one.labels, balanced_accuracy=one.balanced_accuracy)
        for one in TypeAdapter(list[Measurement]).validate_json(RECORD.read_bytes())
        if (one.role, _on_any_device(one.judge)) == (role, _on_any_device(identity))
        and one.kind in (None, kind)
    ]


def _on_any_device(identity: str) -> str:
    """The settings hold the dtype, which follows the device."""
    return re.sub(r", settings \w+", "", identity)
