"""The second-degree factorization machine.

An instance is one supplier and one event's features x. The intercept, the event's linear terms and the pairs within
x are the same for every supplier, so they drop out of a ranking and of both losses. What is left is

    score(event, supplier) = w[supplier] + <sum_i x[i] V[i], V[supplier]>
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.data.sparse_rows import SparseRows

Floats = NDArray[np.float32]

NOTABLE_GAIN = 0.01  # of a term, in logits


@dataclass(frozen=True)
class FactorizationMachine:
    term_factors: Floats  # terms by factors
    supplier_factors: Floats  # suppliers by factors
    supplier_weights: Floats

    def embed(self, x: SparseRows) -> Floats:
        """Events by factors."""
        return np.array([x.data[span] @ self.term_factors.take(x.indices[span], axis=0) for span in x.spans()])

    def scores(self, embedded: Floats) -> Floats:
        """Events by suppliers."""
        scores = embedded @ self.supplier_factors.T
        scores += self.supplier_weights
        return scores

    def drivers(self, terms: NDArray[np.int32], weights: Floats, factors: Floats) -> list[list[int]]:
        """For each row of supplier factors, up to three of one event's terms that add most to its score."""
        gains = (factors @ self.term_factors.take(terms, axis=0).T) * weights
        best = (-gains).argsort(axis=1)[:, :3]
        counts = (gains > NOTABLE_GAIN).sum(axis=1).tolist()
        return [row[:count] for row, count in zip(terms[best].tolist(), counts, strict=True)]


def unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.sqrt(np.vecdot(vectors, vectors) + 1e-12)[..., None])
