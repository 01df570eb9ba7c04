import re

import numpy as np
import pytest

from tests.judges.scripted import photo
from vlmgauge import InputError, JudgeSpec, PluginError, Rationale
from vlmgauge.v1 import judging_pb2
from vlmgauge.wire.messages import from_message
from vlmgauge_services.evaluator.judges import Panel

SOURCE = """
@vlmgauge.judge("keywords", role="consistency", version=3)
def keywords(rationale, decision):
    return decision != ("fails" in rationale)

@vlmgauge.judge("redness", role="groundedness")
def redness(image, rationale, message):
    red = image[..., 0].mean() / 255
    image[:] = 0
    return red if message in rationale else None
"""
MINE = JudgeSpec(consistency="keywords", groundedness="redness")
RETURNING = "@vlmgauge.judge('mine', role='consistency')\ndef mine(*asked):\n    return {}"


async def judged_by(plugin, result):
    plugin(RETURNING.format(result))
    panel = await Panel.open(None, JudgeSpec(consistency="mine", groundedness="none"))
    return await panel.ask("consistency", "It is lovely.", True)


def test_a_users_judge_takes_questions_only_if_it_asks_for_them(plugin, judged_stack):
    plugin(
        SOURCE
        + """
@vlmgauge.judge("echo", role="consistency")
def echo(rationale, decision, question, options):
    return rationale == f"{decision}|{question}|{','.join(options)}"
"""
    )
    rationales = [
        Rationale(
            text="cat|Which?|cat,dog", question="Which?", answer="cat", options=["cat", "dog"]
        ),
        Rationale(text="True||", decision=True),
    ]
    judged = judged_stack.client.judge(rationales, judges={"consistency": "echo"})
    assert [one.consistency.passed for one in judged] == [True, True]
    with pytest.raises(InputError, match="'keywords' judges persuasion, and not answers"):
        judged_stack.client.judge(rationales, judges=MINE)


def test_a_users_judges_need_no_model(plugin, judged_stack, tmp_path):
    plugin(SOURCE)
    cases = [("It is red.", 204), ("Red fails, for it is not red.", 51), ("It is blue.", 0)]
    rationales = [
        Rationale(
            text=text, decision=True, message="red", image=photo(tmp_path, f"{shade}.png", shade)
        )
        for text, shade in cases
    ]
    judged = judged_stack.client.judge(rationales, judges=MINE)
    assert [(one.consistency.judge, one.consistency.passed) for one in judged] == [
        ("keywords", True),
        ("keywords", False),
        ("keywords", True),
    ]
    grounded = [one.groundedness for one in judged]
    assert [(one.passed, one.score, one.reason) for one in grounded] == [
        (True, 0.8, ""),
        (False, 0.2, ""),
        (None, None, "The judge gave no verdict"),
    ]
    assert judged_stack.backend.asked == []


async def test_a_judge_cannot_change_the_image(plugin):
    plugin(SOURCE)
    image = np.full((4, 4, 3), 255, np.uint8)
    judgement = await (await Panel.open(None, MINE)).ask("groundedness", image, "red", "red")
    assert (judgement.score, image.min()) == (1.0, 255)


@pytest.mark.parametrize(
    ("result", "passed", "score"),
    [("np.True_", True, 1), ("False", False, 0), ("np.float32(0.5)", True, 0.5), ("0", False, 0)],
)
async def test_what_a_judge_may_return(plugin, result, passed, score):
    judgement = await judged_by(plugin, result)
    assert (judgement.passed, judgement.score) == (passed, score)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ("'yes'", "returned 'yes', not a bool"),
        ("1.5", "returned 1.5"),
        ("np.nan", "returned nan"),
        ("np.ones(2)", "returned array"),
        ("1 / 0", "raised ZeroDivisionError"),
    ],
)
async def test_a_fault_names_the_plugin(plugin, result, words):
    with pytest.raises(PluginError, match=rf"judge 'mine' of the plug-in .*mine\.py {words}"):
        await judged_by(plugin, result)


async def test_an_edit_to_the_source_changes_that_judges_key_alone(plugin):
    plugin(SOURCE)
    before = await Panel.open(None, MINE)
    plugin(SOURCE.replace('"fails"', '"spoils"'))
    after = await Panel.open(None, MINE)
    assert re.fullmatch(r"keywords 3\+[0-9a-f]{16}", before.identity["consistency"])
    assert after.cache_identity("consistency") != before.cache_identity("consistency")
    assert after.cache_identity("groundedness") == before.cache_identity("groundedness")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"keywords"', '"llm"', r"mine\.py names its consistency judge 'llm', but vlmgauge has"),
        ('"consistency"', '"fluency"', "judge 'keywords' cannot have the role 'fluency'"),
    ],
)
def test_a_bad_registration_is_refused(plugin, old, new, words):
    with pytest.raises(PluginError, match=words):
        plugin(SOURCE.replace(old, new))


def test_a_judge_that_is_not_loaded_can_be_read_and_not_run(judged_stack):
    spec = from_message(judging_pb2.JudgeSpec(groundedness="llm"), JudgeSpec)
    words = "Unknown groundedness judge 'llm'. Choose from: statements, atomic, direct, similarity"
    with pytest.raises(InputError, match=words):
        judged_stack.client.judge([Rationale(text="A cat.", decision=True)], judges=spec)
