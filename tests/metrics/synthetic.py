"""Made-up runs, and a plain reading of the definitions to hold the product against."""

import math

import numpy as np

from vlmgauge.core.cells import Cell
from vlmgauge.core.conditions import CLEAN, CORRUPTIONS, SEVERITIES, Condition
from vlmgauge.predictions import Predictions

FULL_GRID = [Condition(name, severity) for name in CORRUPTIONS for severity in SEVERITIES]
SMALL_GRID = [Condition(name, severity) for name in ("fog", "pixelate") for severity in (1, 3, 5)]


def make_cells(items=30, conditions=SMALL_GRID, *, seed=0, jitter=0.0, harm=None, skill=1.2):
    """One run. Runs of one seed share their questions, and `jitter` makes another checkpoint.

    `harm(item number, condition)` lowers the gold option's logit.
    """
    random, own = np.random.default_rng(seed), np.random.default_rng([seed, int(jitter * 1e6)])
    for item in range(items):
        answer, base = int(random.integers(4)), random.normal(size=4)
        base[answer] += skill
        for condition in (CLEAN, *conditions):
            logits = base + 0.25 * condition.severity * random.normal(size=4)
            logits += jitter * own.normal(size=4)
            logits[answer] -= 0.1 * condition.severity + (harm(item, condition) if harm else 0)
            odds = np.exp(logits)
            probs = tuple((odds / odds.sum()).tolist())
            yield Cell(f"q{item}", answer, *condition, probs, 0.99, category=f"c{item % 3}")


def make_run(*args, **kwargs):
    return Predictions(list(make_cells(*args, **kwargs)))


def persuasion_cell(item, answer, margin, edited=None, control=None, **fields):
    yes = 1 / (1 + math.exp(-margin))
    margins = {"margin": margin, "edited_margin": edited, "control_margin": control}
    return Cell(item, ("yes", "no").index(answer), probs=(yes, 1 - yes), **margins, **fields)


def reference_ras(clean, corrupted, answer):
    def uncertainty(p):
        return -sum(x * math.log(x) for x in p if x) / math.log(len(p))

    def error(p):
        return abs((list(p).index(max(p)) == answer) - max(p))

    ds, dc = uncertainty(corrupted) - uncertainty(clean), error(corrupted) - error(clean)
    return -dc - max(dc, 0) * max(-ds, 0) - max(ds, 0) * max(-dc, 0)
