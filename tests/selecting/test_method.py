"""The selection, from predictions and embeddings in hand."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from vlmgauge import Cell, CellCounts, InputError, Predictions, Provenance
from vlmgauge.core.items import ImageRef, Item
from vlmgauge.curation.selecting import greedy
from vlmgauge.curation.selecting.benchmark import select_benchmark
from vlmgauge.curation.selecting.greedy import Cosines, take_greedily
from vlmgauge.curation.selecting.pool import Source, draw_pool
from vlmgauge.curation.selecting.records import SelectSpec
from vlmgauge.curation.selecting.selectors import read_selectors
from vlmgauge.curation.selecting.writing import to_card
from vlmgauge.datasets import dataset_digest

GRID = [(None, 0), ("fog", 1), ("fog", 5), ("snow", 1)]


def item(name, answer=0, category=None):
    image = ImageRef(name.encode().hex().ljust(64, "0"), 8, 8, "0" * 64)
    return Item(name, f"{name}?", tuple("wxyz"), answer, (image,), category=category)


def answers(by_item, gold=0):
    """Predictions in which each item gets these letters, the clean one first."""
    return Predictions(
        [
            Cell(name, gold, *condition, tuple(0.7 if one == letter else 0.1 for one in "ABCD"))
            for name, letters in by_item.items()
            for condition, letter in zip(GRID, letters, strict=False)
        ]
    )


def read(predictions, *item_lists, name="run", skip=False):
    sources = [Source(f"set{number}", items) for number, items in enumerate(item_lists)]
    return read_selectors(name, predictions, sources, skip_incomplete=skip)


def select(by_selector, images, texts, **spec):
    """`images` and `texts` map each item's id to its embedding."""
    items, spec = [item(name) for name in images], SelectSpec(**spec)
    selectors = [read(answers(one), items, name=str(n))[0] for n, one in enumerate(by_selector)]
    sources = [Source("set", items)]
    pool = draw_pool(sources, selectors, spec)
    vectors = (np.array([space[one.item.id] for one in pool]) for space in (images, texts))
    return select_benchmark(sources, selectors, pool, *vectors, spec)


def test_kappa_is_the_gini_impurity_over_all_conditions_with_the_clean_one():
    letters = {"same": "BBBB", "clean": "ABBB", "halves": "AADD", "all": "ABCD"}
    (selector,) = read(answers(letters), [item(name) for name in letters])
    assert selector.kappa == {"same": 0, "clean": 0.375, "halves": 0.5, "all": 0.75}


def test_kappa_is_averaged_over_selectors_and_not_pooled():
    vectors = {"split": [1, 0], "varies": [0, 1]}
    selectors = [{"split": "AAAA", "varies": "AABB"}, {"split": "BBBB", "varies": "CCCC"}]
    benchmark = select(selectors, vectors, vectors, size=2)
    assert [(pick.item, pick.kappa) for pick in benchmark.picks] == [("varies", 0.25), ("split", 0)]
    assert "weight 0" in benchmark.warnings[-1]


def test_another_rotation_is_no_change_of_answer():
    cells = answers({"q": "AAAA"}).cells
    rotated = [replace(cell, rotation=1, answer=3) for cell in answers({"q": "DDDD"}).cells]
    assert read(Predictions([*rotated, *cells]), [item("q")])[0].kappa == {"q": 0}


def test_planted_unstable_items_are_kept_and_their_near_duplicates_dropped():
    random = np.random.default_rng(0)
    letters = {f"stable{n}": "AAAA" for n in range(60)} | {f"shaky{n}": "ABCA" for n in range(20)}
    spaces = [{name: random.normal(size=64) for name in letters} for _ in range(2)]
    for n in range(20):
        letters[f"shaky{n} twin"] = "ABCA"
        for space in spaces:
            space[f"shaky{n} twin"] = space[f"shaky{n}"] + random.normal(size=64) * 0.05

    benchmark = select([letters], *spaces, size=20)
    assert {pick.item.removesuffix(" twin") for pick in benchmark.picks} == {
        f"shaky{n}" for n in range(20)
    }
    by_kappa_alone = select([letters], *spaces, size=20, diversity_weight=0)
    assert "nearly repeat" in by_kappa_alone.warnings[-1]
    by_weights = {(one.kappa_weight, one.diversity_weight): one for one in benchmark.reweightings}
    assert by_weights[1, 1].overlap == 1
    shared = {pick.item for pick in benchmark.picks} & {pick.item for pick in by_kappa_alone.picks}
    assert by_weights[1, 0].overlap == len(shared) / 20 < 1


@pytest.mark.parametrize("tabulated", [0, 8000])
@pytest.mark.parametrize("weights", [(1, 1), (3, 0.5), (0, 1)])
def test_greedy_selection_follows_its_definition(monkeypatch, tabulated, weights):
    monkeypatch.setattr(greedy, "_MAX_TABULATED", tabulated)
    random = np.random.default_rng(1)
    kappa, spaces = random.uniform(0, 0.75, 25), random.normal(size=(2, 25, 6))

    def score(n, chosen):
        def cosine(a, b):
            return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

        nearest = [max((cosine(one[n], one[m]) for m in chosen), default=0) for one in spaces]
        return weights[0] * kappa[n] + weights[1] * (1 - np.mean(nearest))

    order, scores = [], []
    while left := [n for n in range(25) if n not in order]:
        best = max(left, key=lambda n: score(n, order))
        scores.append(score(best, order))
        order.append(best)

    sized = take_greedily(kappa, Cosines(*spaces), weights, 10)
    assert sized.order.tolist() == order[:10]
    assert sized.score == pytest.approx(scores[:10], abs=1e-5)
    above = [n for n, one in zip(order, scores, strict=True) if one > np.mean(scores)]
    assert take_greedily(kappa, Cosines(*spaces), weights, None).order.tolist() == above


def test_the_pool_is_even_over_categories_whatever_the_row_order():
    sizes = {"large": 50, "middle": 20, "small": 2}
    items = [item(f"{name}{n}", category=name) for name, size in sizes.items() for n in range(size)]

    def draw(rows, **spec):
        return [one.item for one in draw_pool([Source("set", rows)], [], SelectSpec(**spec))]

    pool = draw(items, pool=22)
    assert Counter(one.category for one in pool) == {"large": 10, "middle": 10, "small": 2}
    assert draw(items[::-1], pool=22) == pool != draw(items, pool=22, seed=1)


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        (answers({"a": "A", "b": "B"}), "both clean and corrupted"),
        (answers({"a": "ABAB", "b": "AB"}), "missing cell: 1, such as 'b'"),
        (answers({"a": "ABAB", "c": "AAAA"}), "was not made from set0.*'c'"),
        (answers({"a": "ABAB"}, gold=2), "another answer"),
        (
            replace(answers({"a": "ABAB"}), counts=CellCounts(planned=8, computed=4)),
            "only 4 of its 8 cells",
        ),
    ],
)
def test_predictions_that_would_give_a_wrong_kappa_are_refused(predictions, message):
    with pytest.raises(InputError, match=message):
        read(predictions, [item("a"), item("b")])


def test_datasets_with_the_same_ids_are_told_apart_by_the_digest():
    first, second = [item("1")], [replace(item("1"), question="Another?")]
    predictions = answers({"1": "ABAB"})
    with pytest.raises(InputError, match="more than one of the datasets"):
        read(predictions, first, second)
    known = replace(predictions, provenance=Provenance(dataset_digest=dataset_digest(second)))
    (selector,) = read(known, first, second)
    assert (selector.dataset, selector.warnings) == (1, ())
    assert "another dataset digest" in read(known, first)[0].warnings[0]


def test_one_file_may_span_datasets():
    selectors = read(answers({"a": "ABAB", "b": "AAAA"}), [item("a")], [item("b")])
    assert [(one.dataset, one.kappa) for one in selectors] == [(0, {"a": 0.5}), (1, {"b": 0})]


def test_answers_that_are_noise_draw_a_warning():
    cells = [replace(cell, option_mass=1e-6) for cell in answers({"a": "ABCD"}).cells]
    assert "In 4 of 4 cells" in read(Predictions(cells), [item("a")])[0].warnings[-1]


def test_a_set_that_could_not_be_scored_is_refused():
    vectors = {"a": [1, 0], "b": [0, 1]}
    with pytest.raises(InputError, match="every κ and weight would be 0"):
        select([{"a": "AAAA", "b": "BBBB"}], vectors, vectors)
    with pytest.raises(InputError, match="No candidate scores above the mean"):
        select([{"a": "AABB", "b": "AABB"}], vectors, vectors)


def test_users_text_stays_text_on_the_card():
    vectors = {"a": [1, 0], "b": [0, 1]}
    benchmark = select([{"a": "AABB", "b": "AAAB"}], vectors, vectors, size=1)
    hostile = benchmark.composition[0].model_copy(update={"category": "<b>x</b> | y\n# z"})
    card = to_card(benchmark.model_copy(update={"composition": (hostile,)}), "[a](b)")
    assert "<b>" not in card
    assert "\n# z" not in card
    assert card.startswith("# \\[a\\](b)")
