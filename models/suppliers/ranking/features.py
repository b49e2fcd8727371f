"""The signals that training fits, and the features that they give a candidate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.terms import FACETS
from purveyor.models.suppliers.data.vocabulary import Encoded
from purveyor.models.suppliers.fm.model import FactorizationMachine, Floats
from purveyor.models.suppliers.ranking.similar_events import PastEvents
from purveyor.models.suppliers.ranking.track_records import FACET_SIGNALS, PROFILE_SIGNALS, RECORDED, TrackRecords

FEATURE_GROUPS = (
    *["terms"] * 3,
    *["value"] * 2,
    *(facet.split("_")[0] for facet in FACETS[:RECORDED] for _ in range(FACET_SIGNALS)),
    *["activity"] * PROFILE_SIGNALS,
    *["event"] * 4,
)
"""What each of a candidate's features speaks of."""
TERMS, VALUE = slice(0, 3), slice(3, 5)
RECORDS = slice(VALUE.stop, VALUE.stop + RECORDED * FACET_SIGNALS)
PROFILE = slice(RECORDS.stop, RECORDS.stop + PROFILE_SIGNALS)
EVENT = slice(PROFILE.stop, len(FEATURE_GROUPS))


@dataclass(frozen=True)
class FmScores:
    embedded: Floats  # queries by factors
    scores: Floats  # queries by suppliers
    best: Floats  # queries by 1, like the next
    log_total: Floats  # of the softmax, with the best score as 0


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

    def of(self, chosen: NDArray[np.intp], encoded: Encoded, fm: FmScores, records: NDArray[np.intp]) -> Floats:
        """Queries by candidates by FEATURE_GROUPS, with the EVENT features left to fill. See `TrackRecords.find`."""
        scores = np.take_along_axis(fm.scores, chosen, axis=1)
        lengths = self._factor_lengths[chosen] * np.sqrt(np.vecdot(fm.embedded, fm.embedded))[:, None]
        cosines = (scores - self.fm.supplier_weights[chosen]) / (lengths + 1e-6)
        features = np.empty((*chosen.shape, len(FEATURE_GROUPS)), np.float32)
        features[..., TERMS] = np.stack([scores - fm.best - fm.log_total, np.exp(scores - fm.best), cosines], axis=2)
        features[..., VALUE] = np.stack(self.records.value_fit(encoded, chosen), axis=2)
        features[..., RECORDS] = self.records.signals.take(records, axis=0).reshape(*chosen.shape, -1)
        features[..., PROFILE] = self.records.profiles.take(chosen, axis=0)
        return features
