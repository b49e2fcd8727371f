"""The default model: the FM, similar events and track records, blended by the ranker."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.query import Query
from purveyor.models.suppliers.data.vocabulary import Vocabulary
from purveyor.models.suppliers.fm.model import Floats
from purveyor.models.suppliers.ranking.features import SupplierFeatures
from purveyor.models.suppliers.ranking.ranker import Ranker, chance
from purveyor.models.suppliers.ranking.reasons import Explainer
from purveyor.models.suppliers.ranking.scorer import Limits, ScoredSuppliers


@dataclass(frozen=True)
class Blend:
    vocabulary: Vocabulary
    signals: SupplierFeatures
    ranker: Ranker

    @property
    def suppliers(self) -> list[str]:
        return self.signals.suppliers

    @property
    def event_counts(self) -> NDArray[np.int32]:
        return self.signals.records.events

    @property
    def factors(self) -> Floats:
        return self.signals.fm.supplier_factors

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.vocabulary, self.signals, self.ranker)

    def commonness(self, word: str) -> float:
        return self.vocabulary.commonness(word)

    def score(self, queries: Sequence[Query], limits: Sequence[Limits], count: int) -> ScoredSuppliers:
        encoded, ranker = self.vocabulary.encode(queries), self.ranker
        days = np.array([query.day if self.signals.dated else np.nan for query in queries])
        evidence = self.signals.gather(encoded, days, limits, count)
        likeness, features = (
            ranker.likeness_scale(evidence.neighbours.likeness),
            ranker.feature_scale(evidence.features),
        )
        run = ranker.run(likeness, features, evidence.took_part)
        scores = np.where(evidence.allowed, chance(run.logits), -1)
        return ScoredSuppliers(
            evidence.suppliers, scores, partial(self._explainer.explain, queries, encoded, evidence, run)
        )
