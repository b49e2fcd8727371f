"""The past events that are most like a new one, found through an inverted index."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from purveyor.models.suppliers.fm import Floats, unit
from purveyor.models.suppliers.history import History
from purveyor.models.suppliers.scorer import largest
from purveyor.models.suppliers.terms import FACETS
from purveyor.models.suppliers.vocabulary import Encoded

NEIGHBOURS = 48
POSTINGS = 500  # events listed under one term, which bounds the cost of a search
BONUSES = {"purchaser": 0.08, "region": 0.08, "category": 0.03}  # added to the cosine of the texts, where shared
FRESHNESS = 0.1  # the bonus of the latest event; it halves every year
TITLE = 60  # characters


def _title(text: str) -> str:
    return " ".join(text[:TITLE].split()) + "..." * (len(text) > TITLE)


@dataclass(frozen=True)
class Neighbours:
    events: NDArray[np.intp]  # queries by neighbours
    closeness: Floats  # the same: what they were chosen by
    likeness: Floats  # queries by neighbours by the ways of being alike


@dataclass(frozen=True)
class PastEvents:
    ids: list[str]
    titles: list[str]
    postings: csr_array  # terms by events
    parts: csr_array  # events by suppliers
    facets: NDArray[np.int32]  # FACETS by events
    log_values: Floats
    ages: Floats  # days before the latest
    directions: Floats  # events by factors: each one's place in the FM, at length 1

    @classmethod
    def of(cls, history: History, encoded: Encoded, facet_count: int, parts: csr_array, embedded: Floats) -> Self:
        ages = (history.days[-1] - history.days).astype(np.float32)
        postings = encoded.x.T.tocsr()
        postings.data[: postings.indptr[facet_count]] = 0
        for term in np.flatnonzero(np.diff(postings.indptr) > POSTINGS):
            span = slice(*postings.indptr[term : term + 2])
            worth = postings.data[span] / (365 + ages[postings.indices[span]])
            postings.data[span][np.argpartition(worth, -POSTINGS)[:-POSTINGS]] = 0
        postings.eliminate_zeros()
        # -2 where a facet is missing, so that it does not match a query's -1.
        facets = np.where(encoded.facets < 0, -2, encoded.facets).T.copy()
        titles = [_title(query.text) for query in history.queries]
        return cls(history.event_ids, titles, postings, parts, facets, encoded.log_values, ages, unit(embedded))

    def nearest(self, encoded: Encoded, embedded: Floats) -> Neighbours:
        cosines = (encoded.x @ self.postings).toarray()
        closeness = cosines + FRESHNESS * np.exp2(self.ages / -365)
        for name, bonus in BONUSES.items():
            facet = FACETS.index(name)
            closeness += (encoded.facets[:, facet, None] == self.facets[facet]) * np.float32(bonus)
        events = largest(closeness, NEIGHBOURS)

        rows = np.arange(len(events))[:, None]
        cosines, closeness, directions = cosines[rows, events], closeness[rows, events], self.directions[events]
        value_gap = np.abs(encoded.log_values[:, None] - self.log_values[events])
        ways = [
            cosines,
            cosines / (cosines.max(axis=1, keepdims=True) + 0.01),
            np.log(cosines + 0.02),
            (directions @ unit(embedded)[:, :, None])[:, :, 0],
            # Near copies of one tender should not outvote all the rest.
            np.log(
                (np.maximum(directions @ directions.transpose(0, 2, 1), 0) ** 2).__pow__(2).__pow__(2).sum(axis=2) + 0.1
            ),
            np.where(np.isnan(value_gap), 0.7, np.log1p(value_gap)),
            np.log(self.ages[events] + 30),
            np.log(self.parts.indptr[events + 1] - self.parts.indptr[events], dtype=np.float32),
            *(encoded.facets.T[:, :, None] == self.facets[:, events]),
        ]
        return Neighbours(events, closeness, np.stack(ways, axis=2, dtype=np.float32))
