"""The past events that are most like a new one, found through an inverted index."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.history import EventHistory
from purveyor.models.suppliers.data.sparse_rows import SparseRows
from purveyor.models.suppliers.data.terms import FACETS
from purveyor.models.suppliers.data.vocabulary import Encoded
from purveyor.models.suppliers.fm.model import Floats, unit
from purveyor.models.suppliers.ranking.scorer import largest

NEIGHBOURS = 48
POSTINGS = 500  # events listed under one term, which bounds the cost of a search
# Added to the cosine of the texts, where the facet is shared.
BONUSES = {FACETS.index("purchaser"): 0.08, FACETS.index("region"): 0.08, FACETS.index("category"): 0.03}
FRESHNESS = 0.1  # the bonus of the latest event; it halves every year
TITLE = 60  # characters


def title(text: str) -> str:
    return " ".join(text[:TITLE].split()) + "..." * (len(text) > TITLE)


@dataclass(frozen=True)
class Neighbours:
    """Each array is queries by neighbours, and some have a last axis too."""

    events: NDArray[np.intp]
    closeness: Floats  # what they were chosen by; -inf where there were too few events
    cosines: Floats  # of the texts
    directions: Floats  # by factors
    log_values: Floats
    ages: Floats  # days before the end of training
    sizes: Floats
    alike: NDArray[np.bool_]  # by FACETS

    def likeness(self, encoded: Encoded, embedded: Floats) -> Floats:
        """Queries by neighbours by the ways of being alike."""
        cosines, directions = self.cosines, self.directions
        value_gap = np.abs(encoded.log_values[:, None] - self.log_values)
        ways = [
            cosines,
            cosines / (cosines.max(axis=1, keepdims=True) + 0.01),
            np.log(cosines + 0.02),
            (directions @ unit(embedded)[:, :, None])[..., 0],
            # How typical of the others it is, so that near copies of one tender need not outvote all the rest.
            (directions @ directions.sum(axis=1)[:, :, None])[..., 0] / cosines.shape[1],
            np.where(np.isnan(value_gap), 0.7, np.log1p(value_gap)),
            np.log(self.ages + 30),
            np.log(self.sizes),
        ]
        return np.concatenate([np.stack(ways, axis=2), self.alike], axis=2, dtype=np.float32)


@dataclass(frozen=True)
class PastEvents:
    ids: list[str]
    titles: list[str]
    postings: SparseRows  # terms by events
    parts: SparseRows  # events by suppliers
    facets: NDArray[np.int32]  # FACETS by events
    log_values: Floats
    ages: Floats  # days before the latest
    directions: Floats  # events by factors: each one's place in the FM, at length 1

    @classmethod
    def of(cls, history: EventHistory, encoded: Encoded, facet_count: int, parts: SparseRows, embedded: Floats) -> Self:
        ages = history.ages.astype(np.float32)
        postings = encoded.x.to_scipy().T.tocsr()
        postings.data[: postings.indptr[facet_count]] = 0
        for term in np.flatnonzero(np.diff(postings.indptr) > POSTINGS):
            span = slice(*postings.indptr[term : term + 2])
            worth = postings.data[span] / (365 + ages[postings.indices[span]])
            postings.data[span][np.argpartition(worth, -POSTINGS)[:-POSTINGS]] = 0
        postings.eliminate_zeros()
        # -2 where a facet is missing, so that it does not match a query's -1.
        facets = np.where(encoded.facets < 0, -2, encoded.facets).T.copy()
        titles = [title(query.text) for query in history.queries]
        return cls(
            history.event_ids, titles, SparseRows.of(postings), parts, facets, encoded.log_values, ages, unit(embedded)
        )

    @cached_property
    def _freshness(self) -> Floats:
        return np.asarray(FRESHNESS * np.exp2(self.ages / -365), np.float32)

    @cached_property
    def _sizes(self) -> Floats:
        return np.diff(self.parts.indptr).astype(np.float32)

    def nearest(self, encoded: Encoded) -> Neighbours:
        x, postings = encoded.x, self.postings
        shape = len(encoded.facets), min(NEIGHBOURS, len(self.ids))
        events, cosines, closeness = np.empty(shape, np.intp), np.empty(shape, np.float32), np.empty(shape, np.float32)
        # One query at a time, so that its row over all events stays in the cache.
        for row, span in enumerate(x.spans()):
            positions, sizes = postings.entries(x.indices[span])
            products = postings.data.take(positions) * x.data[span].repeat(sizes)
            cosine = np.zeros(len(self.ids), np.float32)
            np.add.at(cosine, postings.indices.take(positions), products)
            close = cosine + self._freshness
            for facet, bonus in BONUSES.items():
                close += (self.facets[facet] == encoded.facets[row, facet]) * np.float32(bonus)
            events[row] = found = largest(close, NEIGHBOURS)
            cosines[row], closeness[row] = cosine[found], close[found]

        alike = self.facets.take(events, axis=1).transpose(1, 2, 0) == encoded.facets[:, None]
        traits = self.directions.take(events, axis=0), self.log_values[events], self.ages[events], self._sizes[events]
        return Neighbours(events, closeness, cosines, *traits, alike)
