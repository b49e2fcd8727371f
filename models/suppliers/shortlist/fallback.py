"""The plain rule: the suppliers that have taken part in the most events. It is also the paper's popularity baseline."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import polars as pl

from purveyor.models.suppliers.data.history import EventHistory, outcomes
from purveyor.models.suppliers.data.query import Query
from purveyor.models.suppliers.ranking.scorer import (
    Limits,
    Picks,
    Reasons,
    ScoredSuppliers,
    best_within,
    events_in_words,
)
from purveyor.schemas.tables import Tables


class MostActive:
    def __init__(self, event_counts: Mapping[str, int]) -> None:
        self.suppliers = sorted(event_counts, key=lambda supplier: (-event_counts[supplier], supplier))
        self.event_counts = np.array([event_counts[supplier] for supplier in self.suppliers], np.int32)
        self.factors = np.zeros((len(self.suppliers), 1), np.float32)

    @classmethod
    def of(cls, tables: Tables) -> Self:
        return cls(dict(outcomes(tables).group_by("supplier_id").agg(pl.col("event_id").n_unique()).iter_rows()))

    @classmethod
    def in_history(cls, history: EventHistory) -> Self:
        counts = np.bincount(history.stages[~history.is_lot].indices, minlength=len(history.suppliers))
        return cls(dict(zip(history.suppliers, counts.tolist(), strict=True)))

    def commonness(self, word: str) -> float:
        return 0

    def score(self, queries: Sequence[Query], limits: Sequence[Limits], count: int) -> ScoredSuppliers:
        promise = np.tile(-np.arange(len(self.suppliers), dtype=np.float32), (len(queries), 1))
        chosen, allowed = best_within(promise, limits, count)
        counts = self.event_counts[chosen]

        def explain(picks: Picks) -> Reasons:
            return [
                [[f"Took part in {events_in_words(row[pick])}"] for pick in picked]
                for row, picked in zip(counts.tolist(), picks, strict=True)
            ]

        shares = counts / self.event_counts.max(initial=1)
        return ScoredSuppliers(chosen, np.where(allowed, shares, -1).astype(np.float32), explain)
