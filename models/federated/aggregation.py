"""Combining the parties' updates, so that none of them decides the result."""

import numpy as np
from numpy.typing import NDArray

from purveyor.models.federated.perceptron import Floats
from purveyor.schemas.federation import Aggregation

PULL = 2.0  # a party's sum counts for at most this many times the median of the others'
_OPPOSED = -0.1  # a cosine


def restraint(pulls: NDArray[np.floating]) -> NDArray[np.float64]:
    """For each party, the factor of at most 1 that brings its pull within the bound."""
    factors = np.ones(len(pulls))
    for party, pull in enumerate(pulls):
        others = np.delete(pulls, party)
        if pull > 0 and (others := others[others > 0]).size:
            factors[party] = min(1, PULL * np.median(others) / pull)
    return factors


def combine(sums: Floats, rows: NDArray[np.float64], method: Aggregation = "mean") -> Floats:
    """[parties, values], each summed over a party's rows, to the mean [values] for a row.

    With nobody restrained, "mean" is the average of the parties' own means weighted by sample count. The bound is on
    the sum, which is count times mean, so neither a false count nor scaled values get round it.
    """
    wide = sums.astype(np.float64)
    wide *= restraint(np.linalg.norm(wide, axis=1))[:, None]
    if method in ("secure", "mean"):
        centre = wide.mean(axis=0)
    else:
        cut = (len(wide) - 1) // 2
        if method == "trimmed-mean":
            cut = min(cut, max(1, len(wide) // 5))
        centre = np.sort(wide, axis=0)[cut : len(wide) - cut].mean(axis=0)
    mean: Floats = (centre / np.mean(rows * restraint(rows))).astype(np.float32)
    return mean


def opposed(directions: Floats) -> NDArray[np.bool_]:
    """Which of the [parties, values] point away from those of most other parties. Of two parties, neither does."""
    wide = directions.astype(np.float64)
    wide /= np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-30)
    against: NDArray[np.bool_] = (wide @ wide.T < _OPPOSED).sum(axis=1) > max(1, (len(wide) - 1) / 2)
    return against if against.sum() < len(wide) / 2 else np.zeros_like(against)


def pool(counts: Floats) -> NDArray[np.float64]:
    """Add up [parties, classes, ..., bins]. A party over the bound in one class is scaled down in all alike."""
    totals = counts.sum(axis=-1, dtype=np.float64).reshape(*counts.shape[:2], -1).max(axis=2)  # the rows claimed
    factors = np.min([restraint(total) for total in totals.T], axis=0)
    return np.tensordot(factors, counts, 1)
