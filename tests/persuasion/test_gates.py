"""Gates on the persuasion task."""

import pytest

import vlmgauge
from tests.persuasion.fakes import example, write_persuadable
from vlmgauge.comparison import GRID_FIELDS, check_comparable, grid_of

ITEMS = [example(0), example(1)]


def gate(client, *arguments, **options):
    *_, run = client.watch(client.create_gate(*arguments, **options).id)
    return run


@pytest.mark.parametrize("early_stop", [False, True])
def test_a_checkpoint_that_ignores_its_evidence_fails(client, model, options, tmp_path, early_stop):
    # As accurate as the baseline, but it says yes whatever the image shows.
    blind = write_persuadable(tmp_path / "blind", keenness=0.0, sway=4.5)
    options |= {"early_stop": early_stop}
    comparison = gate(
        client, model, blind, ITEMS[:1], faithfulness="sensitivity", **options
    ).comparison

    failed = {outcome.rule.metric for outcome in comparison.rules if outcome.verdict == "fail"}
    assert failed == {"sensitivity_flip_rate", "correct_support_rate"}


def test_a_sampled_gate_counts_every_mode(client, model):
    options = {"modes": "all", "faithfulness": "none", "corruptions": "pixelate", "severities": [1]}
    run = gate(client, model, model, ITEMS[:1], task="persuasion", early_stop=True, **options)
    assert (run.comparison.verdict, run.comparison.cells.used) == ("pass", 6)


def test_low_option_mass_in_one_mode_blocks_a_pass(client, bench, model):
    bench.babbles_on = lambda call: len(call.texts) > 1
    run = gate(client, model, model, ITEMS, task="persuasion", modes="all", faithfulness="none")
    assert run.comparison.verdict == "inconclusive"
    assert "clean (reason_then_decide)" in run.comparison.blockers[0]


def test_a_rule_on_a_mode_that_is_not_run_is_refused(client, model):
    rule = vlmgauge.Rule(metric="persuasion_accuracy", slice="mode=direct", max_drop=0.1)
    with pytest.raises(vlmgauge.InputError, match="It has: reason_then_decide"):
        gate(client, model, model, ITEMS, task="persuasion", policy=vlmgauge.Policy(rules=[rule]))


@pytest.mark.parametrize(
    "change",
    [
        {"modes": ("direct",)},
        {"prompts": {"persuasion_decide": "{message}?"}},
        {"judges": {"consistency": "another"}},
        {"rationale_tokens": 64},
    ],
)
def test_modes_prompts_and_judges_are_part_of_the_grid(change):
    first = vlmgauge.Provenance(task="persuasion")
    second = first.model_copy(update=change)
    assert grid_of(first) != grid_of(second)
    with pytest.raises(vlmgauge.IncomparableError) as refusal:
        check_comparable(first, second)
    assert GRID_FIELDS[next(iter(change))] in str(refusal.value)


def test_a_grid_leaves_out_what_cannot_matter():
    clean = vlmgauge.Provenance(model="a", seed=1)
    assert grid_of(clean) == grid_of(vlmgauge.Provenance(model="b", seed=2))
    assert "modes" not in grid_of(clean)
    assert grid_of(clean.model_copy(update={"corruptions": ("fog",)}))["seed"] == 1
