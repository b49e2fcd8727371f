"""Everything that history says about a query: its candidate suppliers, and the evidence for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.terms import FACETS
from purveyor.models.suppliers.data.vocabulary import Encoded
from purveyor.models.suppliers.fm.model import FactorizationMachine, Floats
from purveyor.models.suppliers.ranking.scorer import Limits, best_within
from purveyor.models.suppliers.ranking.similar_events import Neighbours, PastEvents
from purveyor.models.suppliers.ranking.track_records import FACET_SIGNALS, RECORDED, TrackRecords

CANDIDATES = 64
SHARPNESS = 10  # of the first, rough vote, which only chooses candidates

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
    took_part: Floats  # queries by candidates by neighbours: the weight of its part in that event, or 0
    records: NDArray[np.intp]  # see Records.find


@dataclass(frozen=True)
class SupplierFeatures:
    suppliers: list[str]
    last_day: float
    dated: bool
    fm: FactorizationMachine
    past: PastEvents
    records: TrackRecords

    @cached_property
    def _factor_lengths(self) -> Floats:
        return np.asarray(np.linalg.norm(self.fm.supplier_factors, axis=1))

    def gather(
        self, encoded: Encoded, days: NDArray[np.float64], limits: Sequence[Limits] = (), count: int = 0
    ) -> Evidence:
        """At least `count` candidates for each query. No candidate's features depend on which the others are."""
        queries, suppliers = len(days), len(self.suppliers)
        embedded = self.fm.embed(encoded.fm_x)
        fm_scores = self.fm.scores(embedded)
        best = fm_scores.max(axis=1, keepdims=True)
        promise = fm_scores - best
        log_total = np.log(np.exp(promise).sum(axis=1, keepdims=True))

        near, parts = self.past.nearest(encoded, embedded), self.past.parts
        neighbours = near.events.shape[1]
        say = np.exp(SHARPNESS * near.closeness)
        say /= say.sum(axis=1, keepdims=True)
        entries, sizes = parts.entries(near.events.ravel())
        voters = np.arange(len(sizes)).repeat(sizes)
        cells = voters // neighbours * suppliers + parts.indices[entries]
        votes = np.zeros(queries * suppliers, np.float32)
        np.add.at(votes, cells, say.ravel()[voters])
        promise.ravel()[cells] += np.log1p(100 * votes[cells])
        chosen, allowed = best_within(promise, limits, max(count, CANDIDATES))

        rows = np.arange(queries)[:, None]
        place = np.zeros((queries, suppliers), np.int32)  # from 1; place 0 collects those that were not chosen
        place[rows, chosen] = np.arange(1, chosen.size + 1).reshape(chosen.shape)
        took_part = np.zeros((chosen.size + 1, neighbours), np.float32)
        took_part[place.ravel()[cells], voters % neighbours] = parts.data[entries]

        records, scores = self.records.find(encoded, chosen), fm_scores[rows, chosen]
        lengths = self._factor_lengths[chosen] * np.sqrt(np.vecdot(embedded, embedded))[:, None]
        features = np.empty((*chosen.shape, len(FEATURE_GROUPS)), np.float32)
        features[..., 0] = scores - best - log_total
        features[..., 1] = np.exp(scores - best)
        features[..., 2] = (scores - self.fm.supplier_weights[chosen]) / (lengths + 1e-6)
        features[..., 3], features[..., 4] = self.records.value_fit(encoded, chosen)
        features[..., 5:-11] = self.records.signals.take(records, axis=0).reshape(*chosen.shape, -1)
        features[..., -11:-4] = self.records.profiles.take(chosen, axis=0)
        features[..., -4] = log_total
        features[..., -3] = near.likeness[..., 0].max(axis=1, keepdims=True)
        features[..., -2] = np.vecdot(say, np.log(sizes).reshape(say.shape))[:, None]
        features[..., -1] = np.log(np.fmax(days - self.last_day, 0) + 30)[:, None]
        return Evidence(chosen, allowed, features, near, took_part[1:].reshape(*chosen.shape, neighbours), records)
