"""What a fresh product needs, from the orders that followed earlier ones: by ridge regression, and by likeness."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, hstack

from purveyor.models.items.data.catalogue import Catalogue, Floats, incidence, unit_rows
from purveyor.models.items.data.product_tree import Tree
from purveyor.models.items.features.ease import ridge

NEAREST = 50
SHARPNESS = 7


@dataclass(frozen=True)
class SimilarProducts:
    usual: Floats  # (width,): the chance that an item is ordered after any product
    term_items: csr_array  # (terms, width): what each term of a name adds to that
    described: csr_array  # (terms + categories, precedents)
    ordered: csr_array  # (precedents, width)

    @classmethod
    def of(cls, catalogue: Catalogue, terms: csr_array, ordered: csr_array) -> "SimilarProducts":
        """A row of `terms` describes the fresh products before the order in that row of `ordered`."""
        usual = (ordered.sum(0) / max(ordered.shape[0], 1)).astype(np.float32)
        filed = incidence([[label] for label in catalogue.labels], catalogue.category_row)
        categories = unit_rows((ordered[:, : filed.shape[0]] @ filed).sign())
        return cls(usual, ridge(terms, ordered, usual), hstack([terms, categories]).T.tocsr(), ordered)

    def predict(self, catalogue: Catalogue, trees: Sequence[Tree]) -> tuple[Floats, Floats, Floats]:
        """The chance of each item by the two ways, both (trees, width), and how alike the nearest precedent is."""
        terms = catalogue.term_matrix(trees)
        by_ridge = (terms @ self.term_items).toarray() + self.usual
        if not self.ordered.shape[0]:
            return by_ridge, np.zeros_like(by_ridge), np.zeros(len(trees), np.float32)
        categories = unit_rows(incidence([tree.branches() for tree in trees], catalogue.category_row))
        likeness = (hstack([terms, categories], "csr") @ self.described).toarray()
        count = min(NEAREST, likeness.shape[1])
        # The newer of two equals wins. Partitioning is slow on ties.
        likeness += np.linspace(0, 1e-3, likeness.shape[1], dtype=np.float32)
        nearest = np.argpartition(likeness, -count, axis=1)[:, -count:]
        best = np.take_along_axis(likeness, nearest, 1)
        entries = np.exp(SHARPNESS * best).ravel(), nearest.ravel(), np.arange(len(trees) + 1) * count
        return by_ridge, (unit_rows(csr_array(entries, likeness.shape), norm=1) @ self.ordered).toarray(), best.max(1)
