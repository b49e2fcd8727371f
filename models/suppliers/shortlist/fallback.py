"""The plain rule: the suppliers that have taken part in the most events. It is also the paper's popularity baseline."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import polars as pl

from purveyor.models.suppliers.data.history import EventHistory, outcomes
from purveyor.models.suppliers.data.query import EventOutcome, Query
from purveyor.models.suppliers.ranking.scorer import (
    Limits,
    Picks,
    Reasons,
    ScoredSuppliers,
    best_within,
    events_in_words,
)
from purveyor.schemas.settings.suppliers import SupplierSettings
from purveyor.schemas.tables import Tables


class MostActive:
    def __init__(self, event_counts: Mapping[str, int]) -> None:
        self.suppliers = sorted(event_counts, key=lambda supplier: (-event_counts[supplier], supplier))
        self.event_counts = np.array([event_counts[supplier] for supplier in self.suppliers], np.int32)
        self.factors = np.zeros((len(self.suppliers), 1), np.float32)
        self._numbers = {supplier: number for number, supplier in enumerate(self.suppliers)}
        self._learned: dict[str, list[int]] = {}  # by event

    @classmethod
    def of(cls, tables: Tables) -> Self:
        return cls(dict(outcomes(tables).group_by("supplier_id").agg(pl.col("event_id").n_unique()).iter_rows()))

    @classmethod
    def in_history(cls, history: EventHistory) -> Self:
        counts = np.bincount(history.stages[~history.is_lot].indices, minlength=len(history.suppliers))
        return cls(dict(zip(history.suppliers, counts.tolist(), strict=True)))

    def commonness(self, word: str) -> float:
        return 0

    def learn(self, outcomes: Sequence[EventOutcome], settings: SupplierSettings) -> None:
        """Only for suppliers that it was made with, with a count of 0 if need be."""
        for outcome in outcomes:
            self.event_counts[self._learned.get(outcome.event_id, [])] -= 1
            self._learned[outcome.event_id] = [self._numbers[one] for one in outcome.stages if one in self._numbers]
            self.event_counts[self._learned[outcome.event_id]] += 1

    def score(self, queries: Sequence[Query], limits: Sequence[Limits], count: int) -> ScoredSuppliers:
        every = np.tile(self.event_counts, (len(queries), 1))
        for row, query in zip(every, queries, strict=True):
            row[self._learned.get(query.event_id, [])] -= 1
        # Below 1, so that a forced supplier outranks all; the second term breaks ties.
        promise = (every - np.arange(every.shape[1]) / (every.shape[1] + 1)) / every.max(initial=1)
        chosen, allowed = best_within(promise, limits, count)
        counts = np.take_along_axis(every, chosen, axis=1)

        def explain(picks: Picks) -> Reasons:
            return [
                [[f"Took part in {events_in_words(row[pick])}"] for pick in picked]
                for row, picked in zip(counts.tolist(), picks, strict=True)
            ]

        shares = counts / every.max(axis=1, initial=1, keepdims=True)
        return ScoredSuppliers(chosen, np.where(allowed & (counts > 0), shares, -1).astype(np.float32), explain)
