"""The paper's recommender: an FM on purchaser, time zone, auction type and a lemmatised bag of words, fitted by BPR."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import simplemma
from numpy.typing import NDArray
from scipy.sparse import csr_array

from purveyor.models.suppliers.data.history import EventHistory
from purveyor.models.suppliers.data.query import EventOutcome, Query
from purveyor.models.suppliers.data.sparse_rows import SparseRows
from purveyor.models.suppliers.fm.fit import BprSettings, fit_bpr
from purveyor.models.suppliers.fm.model import FactorizationMachine, Floats
from purveyor.models.suppliers.ranking.ranker import chance
from purveyor.models.suppliers.ranking.scorer import (
    Limits,
    Picks,
    Reasons,
    ScoredSuppliers,
    best_within,
    events_in_words,
)
from purveyor.schemas.errors import UserError
from purveyor.schemas.settings.suppliers import SupplierSettings


def _features(query: Query, language: str | None) -> dict[str, float]:
    found = {f"purchaser {query.purchaser}": 1.0}
    if language is None:
        return found
    for name, value in (("time zone", query.timezone), ("auction type", query.auction_type)):
        if value:
            found[f"{name} {value}"] = 1.0
    tokens = {token for token in simplemma.simple_tokenizer(query.text.lower()) if token.isalnum()}
    try:
        lemmas = sorted({simplemma.lemmatize(token, language).lower() for token in tokens})
    except ValueError as error:
        raise UserError(f"suppliers.paper_language: there is no lemmatiser for {language!r}.") from error
    return found | dict.fromkeys(lemmas, max(len(lemmas), 1) ** -0.5)


def _matrix(rows: Sequence[dict[str, float]], columns: dict[str, int]) -> csr_array:
    known = [[term for term in row if term in columns] for row in rows]
    weights = np.array([row[term] for row, terms in zip(rows, known, strict=True) for term in terms], np.float32)
    indices = np.array([columns[term] for terms in known for term in terms], np.int32)
    return csr_array((weights, indices, np.cumsum([0, *map(len, known)])), shape=(len(rows), len(columns)))


@dataclass(frozen=True)
class PaperModel:
    language: str | None
    """None for the paper's ablation, which knows only the purchaser."""
    terms: list[str]
    suppliers: list[str]
    event_counts: NDArray[np.int32]
    fm: FactorizationMachine

    @classmethod
    def fit(cls, history: EventHistory, language: str | None, settings: BprSettings) -> Self:
        history = history.take(np.flatnonzero(~history.is_lot))
        rows = [_features(query, language) for query in history.queries]
        terms = sorted(set().union(*rows))
        fm = fit_bpr(_matrix(rows, {term: column for column, term in enumerate(terms)}), history.stages, settings)
        return cls(language, terms, history.suppliers, np.bincount(history.stages.indices).astype(np.int32), fm)

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {term: column for column, term in enumerate(self.terms)}

    @property
    def factors(self) -> Floats:
        return self.fm.supplier_factors

    def commonness(self, word: str) -> float:
        return 0

    def learn(self, outcomes: Sequence[EventOutcome], settings: SupplierSettings) -> None:
        """The paper's model learns only in training."""

    def score(self, queries: Sequence[Query], limits: Sequence[Limits], count: int) -> ScoredSuppliers:
        x = _matrix([_features(query, self.language) for query in queries], self._columns)
        scores = self.fm.scores(self.fm.embed(SparseRows.of(x)))
        chosen, allowed = best_within(scores.copy(), limits, count)

        def explain(picks: Picks) -> Reasons:
            reasons = []
            for row, picked in enumerate(picks):
                span, suppliers = slice(*x.indptr[row : row + 2]), chosen[row, list(picked)]
                drivers = self.fm.drivers(x.indices[span], x.data[span], self.factors[suppliers])
                reasons.append(
                    [
                        [f"Matching terms: {', '.join(self.terms[term] for term in terms)}"] * bool(terms)
                        + [f"Took part in {events_in_words(events)}"]
                        for terms, events in zip(drivers, self.event_counts[suppliers].tolist(), strict=True)
                    ]
                )
            return reasons

        # Divided, so that the best scores do not all round to 1.
        return ScoredSuppliers(
            chosen, np.where(allowed, chance(np.take_along_axis(scores, chosen, 1) / np.float32(4)), -1), explain
        )
