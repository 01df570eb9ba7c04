"""How the tests decide that two engines agree."""

import numpy as np

from vlmgauge.core.conditions import CORRUPTIONS
from vlmgauge_services.corruption import corrupt
from vlmgauge_services.corruption._engines import DETERMINISTIC

FIXED = [name for name in CORRUPTIONS if name in DETERMINISTIC]
RANDOM = [name for name in CORRUPTIONS if name not in DETERMINISTIC]

# Two means differ if they are this many standard errors apart, and this share of their size.
STANDARD_ERRORS = 4.5
RELATIVE_SLACK = 0.005


def share_within_one_level(a, b):
    return np.mean(np.abs(a.astype(int) - b) <= 1)


def describe_change(image, variant):
    """The mean, spread and spatial structure of what a corruption did."""
    clean, after = image.astype(np.float32), variant.astype(np.float32)
    change = after - clean
    means = change.mean(axis=(0, 1), dtype=np.float64)
    edges, edges_after = np.diff(clean, axis=1), np.diff(after, axis=1)
    strong = np.abs(edges) >= np.quantile(np.abs(edges), 0.95)
    # Clipping at white hides how much of the image was kept.
    strong &= np.maximum(after[:, 1:], after[:, :-1]) < 255
    figures = {
        "mean": means.mean(),
        "red minus blue": means[0] - means[2],
        "spread": change.std(),
        "mean size": np.abs(change).mean(),
        "share changed": np.mean(np.abs(change) > 1),
        "spread between channels": (change[..., 0] - change[..., 1]).std(),
        "edges kept": np.sum(edges_after * edges) / np.sum(edges * edges),
        "strong edges kept": np.mean(edges_after[strong] / edges[strong]),
    }
    for name, field in (("change", change), ("variant", after)):
        for lag in (1, 3, 9):
            figures[f"{name} across {lag}"] = np.abs(field[:, lag:] - field[:, :-lag]).mean()
            figures[f"{name} down {lag}"] = np.abs(field[lag:] - field[:-lag]).mean()
    return figures


def sample(image, name, severity, engine, seeds):
    """Each figure's values over the seeds."""
    rows = [
        describe_change(image, corrupt(image, name, severity, seed, engine=engine))
        for seed in range(seeds)
    ]
    return {figure: np.array([row[figure] for row in rows], float) for figure in rows[0]}


def disagreements(ours, theirs):
    """The figures whose mean, or whose variation between seeds, tells the samples apart."""
    found = []
    for figure in ours:
        a, b = ours[figure], theirs[figure]
        slack = RELATIVE_SLACK * abs(b.mean())
        if _apart(a, b, slack):
            found.append(f"{figure}: {a.mean():.4g} against {b.mean():.4g}")
        if _apart(abs(a - a.mean()), abs(b - b.mean()), slack):
            found.append(f"{figure} varies by {a.std():.4g} against {b.std():.4g}")
    return found


def _apart(a, b, slack):
    error = np.sqrt(a.var(ddof=1) / a.size + b.var(ddof=1) / b.size)
    return abs(a.mean() - b.mean()) > STANDARD_ERRORS * error + slack
