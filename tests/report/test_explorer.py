"""What the explorer lists and opens, without a browser."""

from collections import Counter
from dataclasses import replace
from urllib.parse import parse_qsl

import pytest

import vlmgauge
from tests.metrics.synthetic import SMALL_GRID, make_run, persuasion_cell, reference_ras
from tests.report.reading import page_of, text
from tests.report.samples import HOSTILE, explained, hidden_damage, sure_of
from vlmgauge import Cell, InputError, Policy, Predictions, Rule
from vlmgauge.core.cells import Asked
from vlmgauge.core.items import ImageRef
from vlmgauge.core.modes import MODES
from vlmgauge.report.explorer.building import build_index
from vlmgauge.report.explorer.index import OUTCOMES, CellIndex
from vlmgauge.report.explorer.listing import listed_ids, listing
from vlmgauge.report.subject import Result
from vlmgauge.report.writing import subject_of

BEFORE, AFTER = make_run(), make_run(jitter=0.7, harm=lambda *_: 0.4)


def index_of(cells, baseline=None, **options):
    sides = (side and Result(Predictions(side)) for side in (cells, baseline))
    return build_index(subject_of(*sides, **options), {})


def ids(index, **view):
    return [entry["id"] for entry in listing(index, view)["entries"]]


def counts(index, **view):
    return {name: tuple(it) for name, it in listing(index, view)["counts"].items() if it.cells}


def views_behind(element):
    links = (link.get("href") for link in element.iter("a"))
    return [dict(parse_qsl(link[7:])) for link in links if link.startswith("#cells?")]


def is_right(cell):
    return cell.probs.index(max(cell.probs)) == cell.answer


@pytest.fixture(scope="module")
def index():
    return index_of(AFTER.cells, BEFORE.cells)


def test_the_counts_are_those_of_the_verdict(index):
    flips, found = vlmgauge.compare(BEFORE, AFTER).flips, counts(index)
    assert (found["broke"][1], found["mended"][1]) == (flips.broken_cells, flips.fixed_cells)
    assert sum(cells for _, cells in found.values()) == len(AFTER.cells)


@pytest.mark.parametrize(
    "view",
    [{}, {"corruption": "fog"}, {"corruption": "clean"}, {"severity": "5", "category": "c1"}],
)
@pytest.mark.parametrize("against", ["baseline", "clean", "baseline-clean"])
def test_each_filter_finds_what_a_plain_loop_finds(index, view, against):
    judged = BEFORE if against == "baseline-clean" else AFTER
    clean = {cell.item: cell for cell in judged.cells if cell.corruption is None}
    broke = Counter(
        cell.item
        for earlier, cell in zip(BEFORE.cells, judged.cells, strict=True)
        if all(str(getattr(cell, name) or "clean") == value for name, value in view.items())
        and is_right(earlier if against == "baseline" else clean[cell.item])
        and not is_right(cell)
    )
    view = view | {"against": against, "outcome": "broke"}
    assert {one["id"]: one["cells"][0] for one in listing(index, view)["entries"]} == broke
    assert listed_ids(index, view) == sorted(broke)
    assert listing(index, view | {"list": "cells"})["total"] == broke.total()


def test_a_runs_cells_are_sorted_by_ras_once_those_that_broke_have_come():
    clean = {cell.item: cell for cell in BEFORE.cells if cell.corruption is None}
    foggy = [cell for cell in BEFORE.cells if cell.condition == ("fog", 5)]

    def harm(cell):
        was = clean[cell.item]
        return is_right(was) - is_right(cell), -reference_ras(was.probs, cell.probs, cell.answer)

    worst_first = [cell.item for cell in sorted(foggy, key=harm, reverse=True)]
    index, view = index_of(BEFORE.cells), {"corruption": "fog", "severity": "5"}
    assert ids(index, **view) == worst_first
    assert ids(index, **view, sort="gain") == worst_first[::-1]
    assert ids(index, **view, sort="id") == sorted(worst_first)
    kinds = vlmgauge.score_predictions(BEFORE).slices["condition"]["fog:5"]
    for kind in ("degraded", "overconfident", "hesitant", "stable"):
        assert len(ids(index, **view, behaviour=kind)) == round(30 * kinds[f"{kind}_rate"].value)


def test_pages_hold_every_cell_once(index):
    pages = [
        listing(index, {"list": "cells", "page": str(page)})["entries"] for page in (1, 2, 3, 4)
    ]
    assert list(map(len, pages)) == [100, 100, 10, 0]
    keys = {(one["id"], one["corruption"], one["severity"]) for page in pages for one in page}
    assert len(keys) == 210


@pytest.mark.parametrize(
    ("view", "cause"),
    [
        ({"corruption": "snow"}, "no corruption 'snow'"),
        ({"against": "rule-9"}, "no against 'rule-9'"),
        ({"outcome": "lost"}, "no outcome 'lost'"),
        ({"page": "0"}, "a number from 1"),
        ({"page": "9" * 5000}, "a number from 1"),
    ],
)
def test_a_view_that_the_report_lacks_is_refused(index, view, cause):
    with pytest.raises(InputError, match=cause):
        listing(index, view)


def test_the_index_is_the_same_when_read_back(index):
    read = CellIndex.from_bytes(index.to_bytes())
    assert (read.legend, read.as_json()) == (index.legend, index.as_json())
    assert [read.key(row) for row in read.rows_of(0)] == [cell.key for cell in AFTER.cells[:7]]


def test_what_a_net_change_of_0_hides_is_counted_and_listed():
    before, after = hidden_damage(40, SMALL_GRID, 14)
    page, index = page_of(Predictions(after), Predictions(before)), index_of(after, before)
    assert "Fog at severity 3 breaks 14 items that the baseline got right, and mends 14" in (
        page.words("findings")
    )
    difference, *_, broke, mended = page.by_class("heat")
    squares = [table.find("tbody")[0][2] for table in (difference, broke, mended)]
    assert list(map(text, squares)) == ["0.0", "14", "14"]
    (both,), (lost,), (gained,) = map(views_behind, squares)
    assert counts(index, **both) == {"broke": (14, 14), "mended": (14, 14), "right": (12, 12)}
    assert set(ids(index, **lost)) == {f"q{n}" for n in range(14)}
    assert set(ids(index, **gained)) == {f"q{n}" for n in range(14, 28)}
    (odd,) = (view for view in views_behind(page.by_id("slices")) if "odd" in view.values())
    assert counts(index, **odd)["broke"] == (7, 7)


def test_each_sides_heat_map_lists_that_sides_items():
    before, after = hidden_damage(40, SMALL_GRID, 14)
    page, index = page_of(Predictions(after), Predictions(before)), index_of(after, before)
    for table, first in ((2, 14), (4, 0)):
        (view,) = views_behind(page.by_class("heat")[table].find("tbody")[0][2])
        assert set(ids(index, **view, outcome="broke")) == {f"q{first + n}" for n in range(14)}


@pytest.mark.parametrize(
    ("rule", "breaks"),
    [
        (
            {"metric": "clean_accuracy", "floor": 0.99},
            lambda c: not c.corruption and not is_right(c),
        ),
        (
            {"metric": "corrupted_accuracy", "slice": "corruption=fog", "floor": 0.99},
            lambda c: c.corruption == "fog" and not is_right(c),
        ),
        (
            {"metric": "clean_nll", "ceiling": 0.5},
            lambda c: not c.corruption and c.probs[c.answer] < 0.60653,
        ),
        ({"metric": "corrupted_ece", "ceiling": 0.0}, lambda c: c.corruption and not is_right(c)),
    ],
    ids=["floor", "slice", "ceiling", "no mean"],
)
def test_a_limit_that_is_broken_with_no_cell_worse_has_its_cells(rule, breaks):
    policy = Policy(rules=[Rule(metric="ras", max_drop=0.1), Rule(**rule)])
    page = page_of(BEFORE, BEFORE, policy=policy)
    (view,) = views_behind(page.by_id("rules"))
    index, behind = index_of(BEFORE.cells, BEFORE.cells, policy=policy), Counter()
    behind.update(cell.item for cell in BEFORE.cells if breaks(cell))
    assert counts(index, **view)["wrong"] == (len(behind), behind.total())
    assert set(ids(index, **view)[: len(behind)]) == set(behind)
    assert "Counts against" in page.words("case-1")
    assert views_behind(page.by_id("case-1"))[0]["item"] in behind


def test_a_rule_on_agreement_has_the_answers_that_differ():
    before, after = hidden_damage(10, SMALL_GRID, 2)
    index = index_of(after, before, policy=Policy(rules=[Rule(metric="answer_agreement", floor=1)]))
    assert ids(index, against="rule-1", outcome="wrong") == ["q0", "q1", "q2", "q3"]


def test_an_item_has_both_sides_at_every_severity():
    asked = Asked(question=HOSTILE, options=("cup", "cat", "hat", "mat"))
    before, after = (
        Predictions([replace(cell, asked=None if cell.corruption else asked) for cell in side])
        for side in hidden_damage(4, SMALL_GRID, 1)
    )
    item = page_of(after, before).item("q0")
    assert text(item.root.find(".//h2")) == HOSTILE
    assert item.words("options") == "A cup correct B cat C hat D mat"
    cards = {card.get("data-cell"): text(card) for card in item.root.iter("article")}
    assert list(cards) == [f"{one}/direct/0" for one in ("clean", *SMALL_GRID)]
    ras = reference_ras(sure_of(0), sure_of(1), 0)
    assert cards["fog:3/direct/0"] == (
        "Severity 3 Broke Baseline Candidate A correct 70% 10% B 10% 70% C 10% 10% D 10% 10% "
        f"RAS 0.000 −{-ras:.3f} degraded"
    )


def test_failed_missing_and_blank_cells_can_be_reached():
    before, after = hidden_damage(3, SMALL_GRID[:1], 0)
    blank = [replace(c, corruption="blank", severity=1, probs=sure_of(3)) for c in after[::2]]
    after = [after[0], replace(after[1], probs=(), error="No memory."), *after[2:5], *blank]
    page = page_of(Predictions(after), Predictions(before + blank))
    index = index_of(after, before + blank)
    assert ids(index, outcome="failed") == ["q0", "q2"]
    assert "Candidate No memory." in page.item("q0").words("strip")
    assert "Candidate This side has no such cell." in page.item("q2").words("strip")
    # A blank image is meant to break answers, and is in no figure on corruption.
    assert counts(index, against="clean", corruption="blank") == {"wrong": (3, 3)}


def test_any_rationale_of_any_mode_can_be_found_and_opened():
    image = ImageRef("0" * 64, 40, 32, "0" * 64)
    cells = [
        replace(explained(f"p{n}", "no", 1.0, image, image, image, f"kite {n} {mode}"), mode=mode)
        for n in range(30)
        for mode in MODES
    ]
    cells = [replace(cell, message=f"Fly {cell.item}") for cell in cells]
    page, index = page_of(Predictions(cells)), index_of(cells)
    assert listing(index, {"list": "cells"})["total"] == 90
    for mode in MODES:
        assert len(ids(index, mode=mode)) == 30
        assert ids(index, search=f"KITE 29 {mode}", list="cells") == ["p29"]
        assert f"kite 29 {mode} supported, 90%" in page.item("p29").words("claims")
    assert "Edited Margin −0.50 · no" in page.item("p29").words("margins")


def test_replies_are_searched_and_without_labels_they_change():
    def reply(item, words, *condition):
        return Cell(item, None, *condition, reply=words, confidence=0.5)

    cells = [reply("a", "a cat"), reply("a", "a Dog", "fog", 1)]
    cells += [reply("b", "a cup"), reply("b", "A cup.", "fog", 1)]
    index = index_of(cells)
    assert counts(index) == {"changed": (1, 1), "same": (1, 1), "uncompared": (2, 2)}
    (entry,) = listing(index, {"search": "dog"})["entries"]
    assert (entry["clean"], entry["answers"]) == ([["a cat", "50%", -1]], [["a Dog", "50%", -1]])
    assert entry["cells"][OUTCOMES.index("changed")] == 1


def test_a_plug_ins_task_shows_its_own_numbers():
    own = {"task_name": "counting", "task_values": {"off_by": 2.0}}
    item = page_of(Predictions([replace(persuasion_cell("a", "yes", 1.0), **own)])).item("a")
    assert "Yes correct 73% No 27% off by 2" in item.words("strip")


def test_an_illusory_gain_in_a_gate_says_what_it_rose_against():
    def run(clean, foggy):
        steady = [Cell("b", 0, probs=(1, 0)), Cell("b", 0, "fog", 2, (0.6, 0.4))]
        return Predictions([Cell("a", 0, probs=clean), Cell("a", 0, "fog", 2, foggy), *steady])

    page = page_of(run((0.49, 0.51), (0.51, 0.49)), run((1, 0), (1, 0)))
    assert (
        "accuracy is above its own on clean images, which says nothing of the baseline’s."
    ) in page.words("findings")
