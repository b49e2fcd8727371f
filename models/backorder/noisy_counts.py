"""Histograms under differential privacy. Every bin gets the same noise, so parties count in wider ones."""

import numpy as np
from scipy.special import expit

from purveyor.models.backorder.snapshots import Floats
from purveyor.models.backorder.validation import BINS
from purveyor.models.federated.rounds import Sums

MERGED = 8  # bins that are counted as one
_CLEAR = 3.5  # deviations of the noise; a lower count is taken for none
_CERTAIN = 5.5  # deviations; a feature with no higher count is one that no party has
_DOUBT = 0.5  # how far, as a share, the backorders in a bin are expected to be from what the network says


def merged(counts: Sums) -> Sums:
    wide: Sums = counts.reshape(*counts.shape[:-1], -1, MERGED).sum(axis=-1)
    return wide


def of_survey(noisy: Floats) -> Floats:
    """Back on the fine grid, with each count at the lower edge of its wide bin."""
    counts = np.zeros((*noisy.shape[:-1], noisy.shape[-1] * MERGED), np.float32)
    deviation = _deviation(noisy)
    exists = noisy.max(axis=(0, 2), keepdims=True) > _CERTAIN * deviation
    counts[..., ::MERGED] = np.where(exists & (noisy > _CLEAR * deviation), noisy, 0)
    return counts


def of_validation(noisy: Floats) -> Floats:
    """Where the noise drowns a bin's backorders, their number leans on the network's own probability."""
    deviation, rows = _deviation(noisy), noisy.sum(axis=0)
    rows = np.where(rows > _CLEAR * deviation, rows, 0)
    expected = rows * expit(merged(BINS) / MERGED)
    doubt = (_DOUBT * expected) ** 2 + expected
    positives = (expected + (noisy[1] - expected) * doubt / np.maximum(doubt + deviation**2, 1e-9)).clip(0, rows)
    return np.repeat(np.stack([rows - positives, positives]) / MERGED, MERGED, axis=-1).astype(np.float32)


def _deviation(noisy: Floats) -> float:
    """Measured from the counts below zero, which are of empty bins."""
    below = noisy[noisy < 0].astype(float)
    return float(np.sqrt(np.mean(below**2))) if below.size else 0
