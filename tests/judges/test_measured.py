import re

import pytest
from pydantic import TypeAdapter

from vlmgauge_services.evaluator.judges.measured import RECORD, Measurement, measured


@pytest.fixture
def identity():
    entries = TypeAdapter(list[Measurement]).validate_json(RECORD.read_bytes())
    return {entry.role: entry.judge for entry in entries}


def test_a_figure_is_that_of_the_very_judge_on_any_device(identity):
    judge = identity["groundedness"]
    assert len(measured("groundedness", judge, "yes/no")) == 3
    assert measured("groundedness", re.sub(r"settings \w+", "settings 0", judge), "yes/no")
    for part in ("statements ", "@", "prompts ", "threshold "):
        assert measured("groundedness", judge.replace(part, f"{part}9"), "yes/no") == []


def test_consistency_has_a_figure_only_for_the_kind_of_decision_that_was_measured(identity):
    def labels(kind):
        return [one.labels for one in measured("consistency", identity["consistency"], kind)]

    assert labels("persuasion") == ["people's comments on adverts, a proxy"]
    assert labels("yes/no") == []
