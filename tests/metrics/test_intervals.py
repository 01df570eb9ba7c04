"""Coverage, by simulation. Run with -s to see the figures that docs/metrics.md gives."""

# ruff: noqa: T201

from dataclasses import replace

import numpy as np
import pytest

from tests.metrics.synthetic import make_cells, persuasion_cell
from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import Condition
from vlmgauge.metrics import summarize
from vlmgauge.metrics.intervals import MAX_CLUSTERS, Resampler, difference, mean_tally
from vlmgauge.metrics.registry import tallies
from vlmgauge.metrics.scores import Scores
from vlmgauge.metrics.table import tabulate

POPULATION, TRIALS = 2000, 500
GRID = [Condition("fog", severity) for severity in (1, 3, 5)]


def population(cells, names):
    """Each figure's tally over a large set of images, whose value stands for the truth."""
    return tallies(Scores(tabulate(cells)).everything(), names)


def subsample(tally, images):
    sums, weight = tally.sums[images], tally.weight[images]
    if tally.is_mean:
        return mean_tally(sums[:, 0], weight, len(images), tally.bounds, tally.is_rate)
    return replace(tally, sums=sums, weight=weight, value=float(tally.formula(sums.sum(axis=0))))


def coverage(sample, truth, images):
    random, resampler = np.random.default_rng(images), Resampler(images, seed=0)
    hits = 0
    for _ in range(TRIALS):
        figure = resampler.estimates({"": sample(random.integers(POPULATION, size=images))})[""]
        hits += figure.low <= truth <= figure.high
    return hits / TRIALS


@pytest.fixture(scope="module")
def runs():
    names = ["clean_accuracy", "corrupted_accuracy", "ras", "silent_degradation_rate", "clean_ece"]
    return [population(make_cells(POPULATION, GRID, jitter=j), names) for j in (0, 0.5)]


@pytest.mark.parametrize("images", [28, 200])
@pytest.mark.parametrize(
    "name", ["clean_accuracy", "corrupted_accuracy", "ras", "silent_degradation_rate"]
)
def test_means_and_their_differences_cover_about_95_percent(runs, name, images):
    before, after = (run[name] for run in runs)
    single = coverage(lambda chosen: subsample(before, chosen), before.value, images)
    paired = coverage(
        lambda chosen: difference(subsample(after, chosen), subsample(before, chosen)),
        after.value - before.value,
        images,
    )
    print(name, images, single, paired)
    assert 0.92 <= single <= 0.985
    assert 0.92 <= paired <= 0.985


@pytest.mark.parametrize("images", [28, 200])
def test_ece_covers_although_noise_inflates_it(runs, images):
    ece = runs[0]["clean_ece"]
    found = coverage(lambda chosen: subsample(ece, chosen), ece.value, images)
    print("clean_ece", images, found)
    assert found >= 0.93


@pytest.mark.parametrize(
    "name", ["persuasion_balanced_accuracy", "persuasion_f1", "sensitivity", "sensitivity_median"]
)
def test_persuasion_figures_cover(name):
    draws = np.random.default_rng(0).normal(size=(POPULATION, 2)).tolist()
    cells = (
        persuasion_cell(f"p{n}", ("yes", "no")[n % 2], margin + (1, -0.5)[n % 2], edited)
        for n, (margin, edited) in enumerate(draws)
    )
    tally = population(cells, [name])[name]
    found = coverage(lambda chosen: subsample(tally, chosen), tally.value, 40)
    print(name, 40, found)
    assert 0.92 <= found <= 0.99


def test_all_right_is_not_reported_as_certain():
    figure = summarize(Cell(f"q{n}", 0, probs=(0.9, 0.1)) for n in range(30)).metrics[
        "clean_accuracy"
    ]
    # Jeffreys' lower limit for 30 of 30 is 0.920, and Wilson's is 0.886.
    assert 0.88 < figure.low < 0.93
    assert figure.value == figure.high == 1


def test_more_cells_of_the_same_images_do_not_narrow_an_interval():
    cells = [replace(cell, cluster=cell.item) for cell in make_cells()]
    copies = [replace(cell, item=f"{cell.item}-{n}") for cell in cells for n in range(5)]
    once, repeated = (summarize(group).metrics["ras"] for group in (cells, copies))
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high), abs=1e-6)
    assert repeated.n == 5 * once.n


def test_one_image_gives_no_interval():
    figure = summarize(make_cells(1)).metrics["ras"]
    assert (figure.low, figure.high, figure.n) == (None, None, 6)


def test_pooling_many_images_keeps_the_width():
    count = 3 * MAX_CLUSTERS
    answers = np.random.default_rng(0).integers(2, size=count).tolist()
    cells = (Cell(f"q{n}", answer, probs=(0.9, 0.1)) for n, answer in enumerate(answers))
    figure = summarize(cells).metrics["clean_accuracy"]
    assert figure.high - figure.low == pytest.approx(1.96 / count**0.5, rel=0.1)
