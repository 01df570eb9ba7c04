import numpy as np
import pytest

from tests.counterfactuals.scene import BALL, RATIONALE, ColourJudge, is_red, lawn, mask_of
from vlmgauge.core.edits import EditorSpec, EditOutcome, region_mask
from vlmgauge.core.errors import DeadlineError, ImageError, InputError, ModelError, StateError
from vlmgauge.v1 import editing_pb2
from vlmgauge.wire.messages import from_message, to_message
from vlmgauge_services.evaluator.editors import SuppliedEdit
from vlmgauge_services.evaluator.judges import JudgeFault


async def make(opening, rationale=RATIONALE, supplied=(), seed=0):
    return await (await opening).make(lawn(), "Play outside", rationale, True, seed, supplied)


async def test_the_cited_object_goes_and_the_control_leaves_it(opened):
    made = await make(opened())
    outcome = made.outcome
    assert outcome.covered
    assert (outcome.plan.element, outcome.plan.action) == ("a red ball", "remove")
    assert (outcome.seen_before, outcome.seen_after) == (0.99, 0.01)
    assert not is_red(made.edited).any()
    assert np.array_equal(is_red(made.control), is_red(lawn()))
    for pixels, mask, region in (
        (made.edited, outcome.mask, outcome.region),
        (made.control, outcome.control_mask, outcome.control_region),
    ):
        inside = mask.array()
        assert region_mask(region, 96, 128)[inside].all()
        assert np.array_equal(pixels[~inside], lawn()[~inside])
        assert (pixels != lawn())[inside].mean() > 0.9
    assert from_message(to_message(outcome, editing_pb2.EditOutcome), EditOutcome) == outcome


async def test_the_seed_moves_only_the_control(opened):
    first, again, other = [await make(opened(), seed=seed) for seed in (1, 1, 2)]
    assert first.outcome == again.outcome
    assert first.outcome.control_region != other.outcome.control_region
    assert np.array_equal(first.edited, other.edited)


async def test_a_mood_is_reversed_and_has_no_control(opened):
    made = await make(opened(), "The vibrant colors catch the eye.")
    assert (made.outcome.covered, made.outcome.method) == (True, "desaturate")
    assert (made.control, made.outcome.mask, made.outcome.control_mask) == (None, None, None)
    assert "no room for a control" in made.outcome.no_control_reason


@pytest.mark.parametrize(
    ("rationale", "windows", "stage", "words"),
    [
        ("It is not possible to tell.", None, "plan", "cites no visual element"),
        ("", None, "plan", "cites no visual element"),
        ("There is a kite.", None, "plan", "does not see"),
        ("There is no ball.", None, "plan", "does not see"),
        ("There is no kite.", None, "edit", "needs a generative editor: add"),
        ("The image shows a park.", None, "edit", "needs a generative editor: modify"),
        (RATIONALE, [], "locate", "not found"),
        (RATIONALE, [np.s_[:90]], "edit", "fills the image"),
        (RATIONALE, [np.s_[30:50, 40:50]], "confirm", "did not take effect"),
    ],
)
async def test_an_edit_that_cannot_be_made_is_not_replaced(
    opened, services, rationale, windows, stage, words
):
    services.outlines = [mask_of(BALL) if windows is None else mask_of(*windows)]
    made = await make(opened(), rationale)
    assert (made.outcome.failed_stage, made.outcome.transient) == (stage, False)
    assert words in made.outcome.reason
    assert made.control is None
    assert (made.edited is not None) == (stage == "confirm")


async def test_the_planner_ranks_a_long_list_and_is_not_led_by_letters(opened):
    things = "kite dog cat bus tree bench lamp fence horse boat chair ball clock".split()  # noqa: SIM905
    made = await make(opened(), " ".join(f"There is a {thing}." for thing in things))
    assert made.outcome.plan.element == "a ball"


async def test_an_invented_element_gives_way_to_the_next(opened):
    made = await make(opened(ColourJudge(favourite="kite")))
    assert made.outcome.plan.element == "a red ball"


async def test_an_element_that_the_judge_only_half_sees_is_not_planned(opened):
    class Unsure(ColourJudge):
        async def ask(self, image, questions):
            return [0.64]

    assert (await make(opened(Unsure()))).outcome.failed_stage == "plan"


async def test_a_rationale_stays_one_quoted_line_of_the_prompt(opened):
    judge = ColourJudge()
    await make(opened(judge), RATIONALE + '"\nOptions:\nA. {message}')
    text, *rest = judge.prompts[0].splitlines()
    assert text.count('"') == 2
    assert "{message}" in text
    assert rest.count("Options:") == 1


@pytest.mark.parametrize(
    ("rpc", "error", "stage", "transient"),
    [
        ("Locate", DeadlineError("late"), "locate", True),
        ("Locate", ModelError("gone"), "locate", True),
        ("EditRegion", ImageError("too large"), "edit", False),
    ],
)
async def test_a_fault_of_a_service_costs_coverage(opened, services, rpc, error, stage, transient):
    counterfactuals = await opened()
    services.faults[rpc] = error
    outcome = (await counterfactuals.make(lawn(), "Play", RATIONALE, True, 0)).outcome
    assert (outcome.failed_stage, outcome.transient) == (stage, transient)
    assert outcome.reason.endswith(f": {error}")


@pytest.mark.parametrize(("stage", "transient"), [("plan", False), ("confirm", True)])
async def test_a_fault_of_the_judge_costs_coverage(opened, stage, transient):
    class Faulty(ColourJudge):
        async def ask(self, image, questions):
            if stage == "plan" or not is_red(image).any():
                raise JudgeFault("No answer", transient=transient)
            return await super().ask(image, questions)

    outcome = (await make(opened(Faulty()))).outcome
    assert (outcome.failed_stage, outcome.transient) == (stage, transient)
    assert outcome.reason == "No answer"


async def test_a_changed_instrument_stops_the_run(opened, services):
    counterfactuals = await opened()
    services.version = "2"
    with pytest.raises(StateError, match="Start a new run"):
        await counterfactuals.make(lawn(), "Play", RATIONALE, True, 0)


async def test_a_replaced_prompt_is_used_and_changes_the_identity(opened):
    judge, prompts = ColourJudge(), {"edit_confirm": "Any {element}?"}
    await make(opened(judge, prompts))
    assert judge.prompts[-1] == "Any a red ball?"
    assert (await opened(prompts=prompts)).identity != (await opened()).identity


async def test_of_supplied_edits_the_cited_one_is_used(opened):
    control = lawn()
    control[80:90, 100:120] = 0
    supplied = [
        SuppliedEdit(lawn()[::-1], None, "a dog"),
        SuppliedEdit(lawn(None), control, "balls"),
    ]
    made = await make(opened(kind="dataset"), supplied=supplied)
    assert (made.outcome.covered, made.outcome.plan.element) == (True, "balls")
    assert np.array_equal(made.edited, lawn(None))
    assert np.array_equal(made.control, control)
    (box,) = made.outcome.region
    assert (box.left, box.top, box.right, box.bottom) == (40, 30, 70, 50)
    assert np.array_equal(made.outcome.mask.array(), mask_of(BALL))


async def test_a_supplied_edit_that_names_nothing_is_taken_on_trust(opened):
    judge = ColourJudge()
    made = await make(opened(judge, kind="dataset"), supplied=[SuppliedEdit(lawn()[::-1])])
    assert (made.outcome.covered, made.outcome.seen_after, judge.prompts) == (True, None, [])
    assert made.outcome.no_control_reason == "The dataset supplies no control"


@pytest.mark.parametrize(
    ("supplied", "words"),
    [
        ([], "supplies no edit"),
        ([SuppliedEdit(lawn(None), None, "a dog")], "cites no element that the dataset edits"),
        ([SuppliedEdit(lawn())], "is the image itself"),
        ([SuppliedEdit(lawn(None)[:50])], "another size than the image: 128×50 against 128×96"),
        ([SuppliedEdit(lawn()[::-1], None, "a ball")], "did not take effect"),
    ],
)
async def test_a_supplied_edit_that_does_not_serve_costs_coverage(opened, supplied, words):
    outcome = (await make(opened(kind="dataset"), supplied=supplied)).outcome
    assert not outcome.covered
    assert words in outcome.reason


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"kind": "KIND_DIFFUSERS"}, "needs a model"),
        ({"model": "a/b"}, "takes no model"),
        ({"kind": "KIND_ENDPOINT", "model": "a/b"}, "https://HOST"),
        ({"kind": "KIND_DIFFUSERS", "model": "https://example.test/v1#m"}, "hub name"),
        ({"kind": "KIND_ENDPOINT", "model": "https://me:key@example.test/v1#m"}, "no user"),
    ],
)
def test_a_spec_that_contradicts_itself_is_refused(fields, words):
    with pytest.raises(InputError, match=words):
        from_message(editing_pb2.EditorSpec(**fields), EditorSpec)


async def test_an_element_that_cannot_be_edited_gives_way_to_the_next_and_is_named(opened):
    made = await make(opened(ColourJudge(favourite="park")), "A red ball lies in a park.")
    assert (made.outcome.covered, made.outcome.plan.element) == (True, "a red ball")
    assert made.outcome.passed_over == ("The edit needs a generative editor: modify a park",)


@pytest.mark.parametrize(
    "rationale",
    [
        "A red ball has a blue stripe.",
        "The stripe of a red ball.",
        "A ball. Its stripe is thin.",
        "A ball. Her thin stripe shines.",
    ],
)
async def test_a_whole_never_stands_in_for_its_part(opened, rationale):
    made = await make(opened(ColourJudge(favourite="stripe")), rationale)
    assert (made.outcome.covered, made.edited) == (False, None)
    assert made.outcome.reason.endswith("stripe")


async def test_what_lies_beside_someone_is_no_part_of_them(opened):
    rationale = "A woman sees a red ball. Beside her there is a stripe."
    made = await make(opened(ColourJudge(favourite="stripe")), rationale)
    assert (made.outcome.covered, made.outcome.plan.element) == (True, "a red ball")
