"""Calibration, the alert threshold and quality figures, all from counts of held-out rows by outcome and score."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from purveyor.models.backorder.snapshots import AT, Floats

Counts = NDArray[np.float64]  # of SHAPE

STEP = 1 / 16
BINS = np.arange(-14, 8, STEP) + STEP / 2  # the middles, in log-odds
SHAPE = (2, 2, len(BINS))  # without and with a backorder; empty and in stock
_AS_GOOD = 0.005  # a share of the best F1
_PRIOR = np.diag([3.0, 1.0])  # keeps the line near the identity where held-out rows are few


def count(logits: Floats, x: Floats, y: NDArray[np.bool_]) -> Floats:
    bins = np.clip(np.rint((logits - BINS[0]) / STEP), 0, len(BINS) - 1).astype(np.intp)
    cells = np.ravel_multi_index((y, x[:, AT["national_inv"]] > 0, bins), SHAPE)
    return np.bincount(cells, minlength=np.prod(SHAPE)).reshape(SHAPE).astype(np.float32)


def calibration(counts: Counts) -> NDArray[np.float64]:
    """Platt scaling: the slope and intercept that fit the outcomes best."""
    counts = counts.sum(axis=1)
    middle = counts.sum(axis=0) @ BINS / max(counts.sum(), 1e-9)  # the line turns about the usual row
    design, start = np.stack([BINS - middle, np.ones_like(BINS)], axis=1), np.array([1.0, middle])
    line, rows = start.copy(), counts.sum(axis=0)
    for _ in range(200):
        p = expit(design @ line)
        slope = design.T @ (rows * p - counts[1]) + _PRIOR @ (line - start)
        step = np.linalg.solve(design.T * (rows * p * (1 - p)) @ design + _PRIOR, slope)
        line -= step / max(1, np.abs(design @ step).max())  # Newton's step, moving no bin by more than 1
    slope = max(line[0], 0.05)  # never reverses the order
    return np.array([slope, line[1] - slope * middle])


def threshold(counts: Counts, line: NDArray[np.float64]) -> float:
    """The probability that gives the best F1 on rows in stock.

    Outcomes are taken to be as the calibrated model expects, since few held-out rows would give a ragged curve. Of
    those that are as good, it is the lowest: on later data F1 falls faster above the best threshold than below it.
    """
    rows = (counts[:, 1] if counts[:, 1].any() else counts.sum(axis=1)).sum(axis=0)[::-1]
    found = np.cumsum(rows * expit(line[0] * BINS[::-1] + line[1]))
    f1 = found / (np.cumsum(rows) + found[-1] + 1e-9)
    best = np.flatnonzero((f1 >= (1 - _AS_GOOD) * f1.max()) & (rows > 0))[-1]
    return float(expit(line[0] * (BINS[::-1][best] - STEP / 2) + line[1]))


def figures(counts: Counts, line: NDArray[np.float64]) -> dict[str, float]:
    """Empty unless both outcomes occur."""
    negatives, positives = counts.sum(axis=1)[:, ::-1]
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
