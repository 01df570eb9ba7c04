from collections import Counter
from itertools import islice

import pytest

from vlmgauge import DatasetError, RunSpec
from vlmgauge.core.conditions import CLEAN
from vlmgauge.core.items import ImageRef, Item
from vlmgauge_services.evaluator.sweep.plan import Plan


def item(name, *images, **fields):
    refs = tuple(ImageRef(image, 1, 1, image) for image in images)
    return Item(name, "?", ("a", "b"), 0, refs, **fields)


def plan_of(items, **spec):
    return Plan(RunSpec(model="m", dataset="d", **spec), items)


ITEMS = [item(f"q{number}", f"image{number}") for number in range(38)]


@pytest.mark.parametrize("corruptions", [["all"], ["none"], ["fog"]])
def test_every_cell_is_visited_once(corruptions):
    plan = plan_of([*ITEMS, item("twin", "image0")], corruptions=corruptions)
    cells = Counter(
        (one.id, condition)
        for visit in plan.visits()
        for one in visit.items
        for condition in visit.conditions
    )
    assert set(cells.values()) == {1}
    assert len(cells) == plan.cell_count == 39 * (1 + len(plan.conditions))


def test_the_first_round_covers_every_item_and_balances_the_conditions():
    first_round = list(islice(plan_of(ITEMS).visits(), 38))
    conditions = Counter(condition for visit in first_round for condition in visit.conditions)
    assert {visit.items[0].id for visit in first_round} == {one.id for one in ITEMS}
    assert conditions.pop(CLEAN) == 38
    assert (len(conditions), set(conditions.values())) == (95, {2})


def test_the_order_follows_the_seed_and_not_the_rows():
    assert list(plan_of(ITEMS).visits()) == list(plan_of(ITEMS[::-1]).visits())
    assert list(plan_of(ITEMS).visits()) != list(plan_of(ITEMS, seed=1).visits())


def test_items_joined_by_a_chain_of_images_are_one_cluster():
    items = [item("1", "d"), item("2", "c", "d"), item("3", "a", "b"), item("4", "b", "c")]
    clusters = plan_of([*items, item("apart", "e")]).clusters
    assert clusters == {"1": "a", "2": "a", "3": "a", "4": "a", "apart": "e"}


def test_persuasion_items_are_not_scored_as_questions():
    with pytest.raises(DatasetError, match="'p' has a message"):
        plan_of([item("p", "a", message="Drink water")])
