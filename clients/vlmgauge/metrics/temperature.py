"""Temperature scaling, fitted by NLL on other folds of the images."""

import numpy as np

from vlmgauge.metrics.formulas import Floats, Ints

FOLDS = 5
_LOG_LIMIT = np.log(1000.0)
_TINY = np.finfo(np.float64).tiny


def rescale(probs: Floats, answer: Ints, weight: Floats, fold: Ints) -> tuple[Floats, Floats]:
    """The confidence and uncertainty of one condition's cells, each at its fold's temperature.

    `probs` is NaN past each row's last option. A fold with nothing to fit on gets NaN.
    """
    real = ~np.isnan(probs)
    logits = np.log(np.fmax(probs, _TINY))
    logits = np.where(real, logits - logits.max(axis=1, keepdims=True), 0.0)
    training = weight * (fold != np.arange(FOLDS)[:, None])
    sharpness = _fit(
        logits.T.copy(), real.T.copy(), logits[np.arange(len(answer)), answer], training
    )
    scaled = np.exp(sharpness[fold, None] * logits) * real
    scaled /= scaled.sum(axis=1, keepdims=True)
    entropy = -(scaled * np.log(np.maximum(scaled, _TINY))).sum(axis=1)
    return scaled.max(axis=1), entropy / np.log(real.sum(axis=1))


def _fit(logits: Floats, real: np.ndarray, gold: Floats, training: Floats) -> Floats:
    """Each fold's 1/T. NLL is convex in it: Newton's method, kept inside a shrinking bracket."""
    low, high = np.full(FOLDS, -_LOG_LIMIT), np.full(FOLDS, _LOG_LIMIT)
    log_sharpness = np.zeros(FOLDS)
    for _ in range(60):
        sharpness = np.exp(log_sharpness)
        odds = np.exp(sharpness[:, None, None] * logits) * real
        total = odds.sum(axis=1)
        mean = (odds * logits).sum(axis=1) / total
        variance = (odds * logits**2).sum(axis=1) / total - mean**2
        slope = (training * (mean - gold)).sum(axis=1)
        curvature = (training * variance).sum(axis=1) * sharpness
        low = np.where(slope <= 0, log_sharpness, low)
        high = np.where(slope > 0, log_sharpness, high)
        with np.errstate(all="ignore"):
            step = log_sharpness - slope / curvature
        step = np.where((low <= step) & (step <= high), step, (low + high) / 2)
        settled = np.abs(step - log_sharpness).max() < 1e-7
        log_sharpness = step
        if settled:
            break
    return np.where(training.any(axis=1), np.exp(log_sharpness), np.nan)
