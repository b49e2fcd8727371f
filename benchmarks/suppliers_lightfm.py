"""The peer of benchmarks.suppliers: LightFM with WARP, on TF-IDF words and the event's facets."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from lightfm import LightFM
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from purveyor.models.suppliers.data.history import EventHistory
from purveyor.models.suppliers.data.query import Query
from purveyor.models.suppliers.data.terms import facets

# On the last fifth of each history, more sampled negatives and a higher rate did better, and 128 factors slower.
SETTINGS = {"no_components": 64, "max_sampled": 100, "learning_rate": 0.1}
FACET_WEIGHT = 0.3
HALF_LIFE = 365  # days, of an event's weight
EPOCHS_A_CHECK = 4


class LightFmPeer:
    def __init__(self, history: EventHistory) -> None:
        self._history = history
        self._words = TfidfVectorizer(min_df=2, sublinear_tf=True, dtype=np.float32)
        self._facets = CountVectorizer(analyzer=lambda query: filter(None, facets(query)), dtype=np.float32)
        self._model = LightFM(loss="warp", random_state=0, **SETTINGS)
        self._suppliers = np.arange(len(history.suppliers), dtype=np.int32)

    def fit(self, epochs: int) -> Iterator[float]:
        """Pauses every few epochs, to give the CPU seconds spent so far."""
        start, queries = time.process_time(), self._history.queries
        x = self._joined(
            self._words.fit_transform(query.text for query in queries), self._facets.fit_transform(queries)
        )
        parts = sparse.coo_matrix(self._history.stages > 0, dtype=np.float32)
        recency = (0.5 ** (self._history.ages[parts.row] / HALF_LIFE)).astype(np.float32)
        weights = sparse.coo_matrix((recency, (parts.row, parts.col)), parts.shape)
        spent = time.process_time() - start
        for _ in range(0, epochs, EPOCHS_A_CHECK):
            start = time.process_time()
            self._model.fit_partial(parts, user_features=x, sample_weight=weights, epochs=EPOCHS_A_CHECK)
            spent += time.process_time() - start
            yield spent

    @staticmethod
    def _joined(words: Any, of_facets: Any) -> Any:
        return sparse.csr_matrix(sparse.hstack([words, FACET_WEIGHT * of_facets], format="csr"))

    def features(self, queries: Sequence[Query]) -> Any:
        return self._joined(self._words.transform(query.text for query in queries), self._facets.transform(queries))

    def predict(self, rows: Sequence[Any]) -> Any:
        """One event's scores, from its ready features."""
        return self._model.predict(0, self._suppliers, user_features=rows[0])

    def rank(self, queries: Sequence[Query]) -> Any:
        """One event's ten best, from its text."""
        return self.predict([self.features(queries)]).argpartition(-10)[-10:]

    def product(self, queries: Sequence[Query]) -> Any:
        """The same scores from text without `predict`, as an expert would get them."""
        model = self._model
        return self.features(queries) @ model.user_embeddings @ model.item_embeddings.T + model.item_biases
