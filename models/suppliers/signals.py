"""Everything that history says about a query: its candidate suppliers, and the evidence for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from purveyor.models.suppliers.fm import FactorizationMachine, Floats, fit_softmax, unit
from purveyor.models.suppliers.history import History
from purveyor.models.suppliers.neighbours import Neighbours, PastEvents
from purveyor.models.suppliers.records import FACET_SIGNALS, RECORDED, Records
from purveyor.models.suppliers.scorer import Limits, best_within
from purveyor.models.suppliers.terms import FACETS
from purveyor.models.suppliers.vocabulary import Encoded, Vocabulary
from purveyor.schemas.settings.suppliers import SupplierSettings

CANDIDATES = 64
HALF_LIFE = 1000  # days, of an event's weight in the FM
SHARP = 10
VOTE = 1.0

FEATURE_GROUPS = (
    *["terms"] * 3,
    *["value"] * 2,
    *(facet.split("_")[0] for facet in FACETS[:RECORDED] for _ in range(FACET_SIGNALS)),
    *["activity"] * 7,
    *["event"] * 4,
)
"""What each of a candidate's features speaks of."""


@dataclass(frozen=True)
class Evidence:
    suppliers: NDArray[np.intp]  # queries by candidates
    allowed: NDArray[np.bool_]  # the same; false where the limits left too few
    features: Floats  # queries by candidates by features
    neighbours: Neighbours
    took_part: csr_array  # (queries x neighbours) by (queries x candidates)
    records: NDArray[np.intp]  # see Records.find


@dataclass(frozen=True)
class Signals:
    suppliers: list[str]
    last_day: float
    dated: bool
    fm: FactorizationMachine
    past: PastEvents
    records: Records

    @classmethod
    def fit(cls, history: History, encoded: Encoded, vocabulary: Vocabulary, settings: SupplierSettings) -> Self:
        parts = history.weights(settings)
        fm = fit_fm(history, encoded, vocabulary, parts)
        past = PastEvents.of(history, encoded, vocabulary.facet_count, parts, fm.embed(encoded.fm_x))
        dated = not np.isnan(history.queries[-1].day)
        return cls(
            history.suppliers, float(history.days[-1]), dated, fm, past, Records.of(history, encoded, parts.data)
        )

    def gather(
        self, encoded: Encoded, days: NDArray[np.float64], limits: Sequence[Limits] = (), count: int = 0
    ) -> Evidence:
        """At least `count` candidates for each query. No candidate's features depend on which the others are."""
        queries, suppliers = len(days), len(self.suppliers)
        embedded = self.fm.embed(encoded.fm_x)
        log_shares = self.fm.scores(embedded)
        log_shares -= log_shares.max(axis=1, keepdims=True)
        log_total = np.log(np.exp(log_shares).sum(axis=1, keepdims=True))

        near = self.past.nearest(encoded, embedded)
        neighbours = near.events.shape[1]
        parts = self.past.parts[near.events.ravel()]
        sizes = np.diff(parts.indptr)
        say = np.exp(SHARP * (near.closeness - near.closeness.max(axis=1, keepdims=True)))
        say /= say.sum(axis=1, keepdims=True)
        voters = np.repeat(np.arange(len(sizes)), sizes)
        cells = voters // neighbours * suppliers + parts.indices
        votes = np.zeros(queries * suppliers, np.float32)
        np.add.at(votes, cells, say.ravel()[voters])

        promise = log_shares.copy()
        promise.ravel()[cells] += VOTE * np.log1p(100 * votes[cells])
        chosen, allowed = best_within(promise, limits, max(count, CANDIDATES))

        rows = np.arange(queries)[:, None]
        place = np.full((queries, suppliers), -1, np.int32)
        place[rows, chosen] = np.arange(chosen.size).reshape(chosen.shape)
        places = place.ravel()[cells]
        kept = np.flatnonzero(places >= 0)
        took_part = csr_array(
            (parts.data[kept], places[kept], np.searchsorted(kept, parts.indptr).astype(np.int32)),
            shape=(len(sizes), chosen.size),
        )

        records = self.records.find(encoded, chosen)
        log_share = log_shares[rows, chosen]
        of_query = [
            log_total[:, 0],
            near.likeness[:, :, 0].max(axis=1),
            (say * np.log(sizes, dtype=np.float32).reshape(say.shape)).sum(axis=1),
            np.log(np.fmax(days - self.last_day, 0) + 30),
        ]
        singles = [
            log_share - log_total,
            np.exp(log_share),
            (unit(self.fm.supplier_factors[chosen]) @ unit(embedded)[:, :, None])[:, :, 0],
            *self.records.value_fit(encoded, chosen),
        ]
        features = np.concatenate(
            [
                np.stack(singles, axis=2),
                self.records.signals[records].reshape(*chosen.shape, -1),
                self.records.profiles[chosen],
                np.repeat(np.stack(of_query, axis=1)[:, None], chosen.shape[1], axis=1),
            ],
            axis=2,
            dtype=np.float32,
        )
        return Evidence(chosen, allowed, features, near, took_part, records)


def fit_fm(history: History, encoded: Encoded, vocabulary: Vocabulary, parts: csr_array) -> FactorizationMachine:
    recency = 0.5 ** ((history.days[-1] - history.days) / HALF_LIFE)
    return fit_softmax(encoded.fm_x, parts, recency.astype(np.float32), vocabulary.facet_count)
