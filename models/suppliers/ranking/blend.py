"""The default model: the FM, similar events and track records, blended by the ranker."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.query import EventOutcome, Query
from purveyor.models.suppliers.data.vocabulary import Vocabulary
from purveyor.models.suppliers.fm.model import Floats
from purveyor.models.suppliers.ranking.evidence import RecentView, gather
from purveyor.models.suppliers.ranking.features import SupplierFeatures
from purveyor.models.suppliers.ranking.ranker import Ranker, chance
from purveyor.models.suppliers.ranking.reasons import Explainer
from purveyor.models.suppliers.ranking.recent_events import RecentEvents
from purveyor.models.suppliers.ranking.scorer import Limits, ScoredSuppliers
from purveyor.schemas.settings.suppliers import SupplierSettings


@dataclass(frozen=True)
class Blend:
    vocabulary: Vocabulary
    signals: SupplierFeatures
    ranker: Ranker
    recent_ranker: Ranker
    """Takes the place of `ranker` once there are outcomes that training did not see."""

    @cached_property
    def recent(self) -> RecentEvents:
        return RecentEvents(self.vocabulary, self.signals)

    @property
    def suppliers(self) -> list[str]:
        return self.recent.suppliers

    @property
    def event_counts(self) -> NDArray[np.int32]:
        counts = self.recent.event_counts().astype(np.int32)
        counts[: len(self.signals.suppliers)] += self.signals.records.events
        return counts

    @property
    def factors(self) -> Floats:
        return self.signals.fm.supplier_factors

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.vocabulary, self.signals, self.recent)

    def commonness(self, word: str) -> float:
        return self.vocabulary.commonness(word)

    def learn(self, outcomes: Sequence[EventOutcome], settings: SupplierSettings) -> None:
        self.recent.learn(outcomes, settings)

    def score(self, queries: Sequence[Query], limits: Sequence[Limits], count: int) -> ScoredSuppliers:
        encoded = self.vocabulary.encode(queries)
        days = np.array([query.day if self.signals.dated else np.nan for query in queries])
        recent = RecentView(self.recent, queries, encoded) if len(self.recent) else None
        evidence = gather(self.signals, encoded, days, limits, count, recent)
        ranker = self.recent_ranker if recent else self.ranker
        likeness, features = ranker.likeness_scale(evidence.likeness), ranker.feature_scale(evidence.features)
        run = ranker.run(likeness, features, evidence.took_part, evidence.absent)
        return ScoredSuppliers(
            evidence.suppliers,
            np.where(evidence.allowed, chance(run.logits), -1),
            partial(self._explainer.explain, queries, encoded, evidence, ranker, run),
            self._explainer.guesses(encoded, evidence),
        )
