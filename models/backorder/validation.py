"""Calibration, the alert threshold and quality figures, all from counts of held-out rows by outcome and score."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from purveyor.models.backorder.snapshots import Floats

Counts = NDArray[np.float64]  # [2, BINS]: rows without and with a backorder

STEP = 1 / 16
BINS = np.arange(-14, 8, STEP) + STEP / 2  # the middles, in log-odds
ALERT_SHARE = 0.01
_PRIOR = np.diag([20.0, 2.0])  # holds the slope near 1 and the intercept near 0 where held-out rows are few


def count(logits: Floats, y: NDArray[np.bool_]) -> Floats:
    bins = np.clip(np.rint((logits - BINS[0]) / STEP), 0, len(BINS) - 1).astype(np.intp)
    return np.bincount(bins + y * len(BINS), minlength=2 * len(BINS)).reshape(2, -1).astype(np.float32)


def calibration(counts: Counts) -> NDArray[np.float64]:
    """Platt scaling: the slope and intercept that fit the outcomes best."""
    design, start = np.stack([BINS, np.ones_like(BINS)], axis=1), np.array([1.0, 0.0])
    line, rows = start.copy(), counts.sum(axis=0)
    for _ in range(200):
        p = expit(design @ line)
        slope = design.T @ (rows * p - counts[1]) + _PRIOR @ (line - start)
        step = np.linalg.solve(design.T * (rows * p * (1 - p)) @ design + _PRIOR, slope)
        line -= step / max(1, np.abs(design @ step).max())  # Newton's step, moving no bin by more than 1
    return np.array([max(line[0], 0.05), line[1]])  # never reverses the order


def threshold(counts: Counts, line: NDArray[np.float64]) -> float:
    """The probability that the riskiest 1% of the rows reach."""
    rows = counts.sum(axis=0)[::-1]
    above, wanted = np.cumsum(rows), ALERT_SHARE * rows.sum()
    edge = np.searchsorted(above, wanted)
    logit = BINS[::-1][edge] + STEP * ((above[edge] - wanted) / rows[edge] - 0.5)
    return float(expit(line[0] * logit + line[1]))


def figures(counts: Counts, line: NDArray[np.float64]) -> dict[str, float]:
    """Empty unless both outcomes occur."""
    negatives, positives = counts[:, ::-1]
    if not negatives.sum() or not positives.sum():
        return {}
    found, seen = np.cumsum(positives), np.cumsum(positives + negatives)
    rate, p = found[-1] / seen[-1], expit(line[0] * BINS[::-1] + line[1])
    return {
        "pr_auc": float(positives @ (found / np.maximum(seen, 1e-9)) / found[-1]),
        "roc_auc": float(negatives @ (found - positives / 2) / found[-1] / negatives.sum()),
        "brier_skill": float(1 - (positives @ (1 - p) ** 2 + negatives @ p**2) / seen[-1] / (rate * (1 - rate))),
        "backorder_rate": float(rate),
    }
