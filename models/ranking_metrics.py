"""Top-k metrics with binary relevance. Each gives one figure a case, from the matrix that `hits` makes."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Hits = NDArray[np.bool_]
"""Cases by ranks: whether the entry at that rank was wanted."""
CaseScores = NDArray[np.float64]


def hits(rankings: Sequence[Sequence[Hashable]], wanted: Sequence[Collection[Hashable]], k: int) -> Hits:
    """The first k ranks of each ranking, which holds no entry twice. A short ranking misses at the ranks it lacks."""
    found = np.zeros((len(rankings), k), bool)
    for row, ranking, relevant in zip(found, rankings, wanted, strict=True):
        row[: len(ranking)] = [entry in relevant for entry in ranking[:k]]
    return found


def precision(found: Hits, k: int) -> CaseScores:
    return np.asarray(found[:, :k].sum(axis=1) / k)


def recall(found: Hits, wanted_counts: ArrayLike, k: int) -> CaseScores:
    return np.asarray(found[:, :k].sum(axis=1) / np.maximum(wanted_counts, 1))


def ndcg(found: Hits, wanted_counts: ArrayLike, k: int) -> CaseScores:
    """DCG over that of a list which begins with all that was wanted; 0 where nothing was."""
    discounts = 1 / np.log2(np.arange(k) + 2)
    top = found[:, :k]
    return np.asarray(top @ discounts[: top.shape[1]] / discounts.cumsum()[np.clip(wanted_counts, 1, k) - 1])


def hit_rate(found: Hits, k: int) -> CaseScores:
    return np.asarray(found[:, :k].any(axis=1), np.float64)


def mrr(found: Hits, k: int) -> CaseScores:
    """One over the rank of the first hit."""
    top = found[:, :k]
    return np.asarray((top / np.arange(1, top.shape[1] + 1)).max(axis=1, initial=0))
