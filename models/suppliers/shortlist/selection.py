"""The paper's third step: from scored candidates to a list."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from purveyor.models.suppliers.fm.model import Floats, unit


@dataclass(slots=True)
class Candidate:
    supplier_id: str
    score: float
    reasons: list[str]
    position: int = -1  # among the scorer's candidates, where its score is the scorer's
    index: int = -1  # among the scorer's suppliers, where it is one
    newcomer: bool = False
    included: bool = False
    matched: bool = False  # its score comes from its directory entry


def select(
    pool: Sequence[Candidate], k: int, newcomer_slots: int, diversity: float, factors: Floats
) -> list[Candidate]:
    """The best k, with those that have to be there in place of the last."""
    ordered = sorted(pool, key=attrgetter("score"), reverse=True)
    if diversity:
        ordered = _varied(ordered, k, diversity, factors)
    kept = set([rank for rank, candidate in enumerate(ordered) if candidate.included][:k])
    if not kept and not newcomer_slots:
        return ordered[:k]
    newcomers = [rank for rank, candidate in enumerate(ordered) if candidate.newcomer][:newcomer_slots]
    for rank in (*newcomers, *range(len(ordered))):
        if len(kept) >= k:
            break
        kept.add(rank)
    for rank in kept.intersection(newcomers):
        if rank >= k and not ordered[rank].included:
            ordered[rank].reasons.append("Has a place kept for new and rarely invited suppliers")
    return [ordered[rank] for rank in sorted(kept)]


def _varied(ordered: list[Candidate], k: int, diversity: float, factors: Floats) -> list[Candidate]:
    """Maximal marginal relevance: each next entry's score is cut by its likeness to the nearest one above it."""
    indices = np.array([candidate.index for candidate in ordered], np.intp)
    directions = np.zeros((len(ordered), factors.shape[1]), np.float32)
    trained = (indices >= 0) & (indices < len(factors))
    directions[trained] = unit(factors[indices[trained]])
    scores, likeness = np.array([candidate.score for candidate in ordered]), np.zeros(len(ordered))
    left, taken = np.ones(len(ordered), bool), []
    for _ in range(min(k, len(ordered))):
        best = int(np.where(left, scores * (1 - diversity * likeness), -np.inf).argmax())
        left[best] = False
        taken.append(best)
        np.maximum(likeness, directions @ directions[best], out=likeness)
    return [ordered[rank] for rank in (*taken, *np.flatnonzero(left))]
