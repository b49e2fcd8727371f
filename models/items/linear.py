"""The linear signals of the blend: trend, EASE, and a ridge regression from products' terms to items."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.sparse import csr_array, vstack

from purveyor.models.items.catalogue import Catalogue, Floats, incidence, scale_rows
from purveyor.models.items.history import DAY
from purveyor.models.items.ledger import Basket

HALF_LIVES = (3, 14, 60, np.inf)  # days
ACTIVE = 4096  # items that the dense solves cover: the most ordered. It bounds their memory at any catalogue size
NEIGHBOURS = 96  # weights kept for each item
TERM_ITEMS = 384  # weights kept for each term


class Demand:
    """Baskets as a matrix."""

    def __init__(self, baskets: Sequence[Basket], catalogue: Catalogue, buyers: Sequence[str]) -> None:
        self.at = np.array([basket.at for basket in baskets])
        self.buyer_row = {buyer: row for row, buyer in enumerate(buyers)}
        self.buyer = np.array([self.buyer_row[basket.buyer] for basket in baskets])
        self.matrix = incidence([basket.items for basket in baskets], catalogue.row, catalogue.width)
        self.sizes = np.diff(self.matrix.indptr)

    def trend(self, now: int) -> Floats:
        """(width, HALF_LIVES): the log of each item's decayed orders up to `now`, over the average item's."""
        days = (now - self.at[:, None]) / DAY
        # A very large order says less about each of its items.
        weights = 0.5 ** (np.maximum(days, 0) / HALF_LIVES) * (days >= 0) / np.sqrt(1 + self.sizes[:, None] / 20)
        counts = self.matrix.T @ weights + 0.3
        return np.asarray(np.log(counts / counts.mean(0)), np.float32)

    def by_buyer(self, weights: NDArray[np.floating]) -> csr_array:
        """(buyers, width): the sum of each buyer's baskets, weighted."""
        places = self.buyer, np.arange(len(self.at))
        return csr_array((weights, places), (len(self.buyer_row), len(self.at))) @ self.matrix

    def neighbours(self) -> csr_array:
        """(width, width): EASE on buyers and on single baskets, the recent ones counting more."""
        recency = 0.5 ** (np.linspace(3, 0, len(self.at)))
        rows = vstack([self.by_buyer(recency).sqrt(), scale_rows(self.matrix, np.sqrt(recency))], "csr")
        return ease(scale_rows(rows, (np.diff(rows.indptr) / 20 + 1) ** -0.25), penalty=5, keep=NEIGHBOURS)


def ease(rows: csr_array, penalty: float, keep: int) -> csr_array:
    """Steck's closed-form item-to-item weights. `penalty` is in units of the mean diagonal of the Gram matrix."""
    active = _most_used(rows)
    gram = _gram(rows[:, active])
    gram[np.diag_indices_from(gram)] += penalty * gram.diagonal().mean()
    weights = linalg.inv(gram, overwrite_a=True, assume_a="pos")
    weights /= -weights.diagonal().copy()
    np.fill_diagonal(weights, 0)
    return _strongest(weights, keep, active, active, (rows.shape[1], rows.shape[1]))


def ridge(terms: csr_array, ordered: csr_array, usual: Floats, penalty: float = 1.5) -> csr_array:
    """(terms, width): what each term adds to the `usual` chance that an item is ordered."""
    shape = terms.shape[1], ordered.shape[1]
    if not terms.nnz:
        return csr_array(shape, dtype=np.float32)
    used, active = np.flatnonzero(terms.count_nonzero(0)), _most_used(ordered)
    terms = terms[:, used]
    gram = _gram(terms)
    gram[np.diag_indices_from(gram)] += penalty
    targets = (terms.T @ ordered[:, active]).toarray() - np.outer(terms.sum(0), usual[active])
    weights = linalg.cho_solve(linalg.cho_factor(gram, overwrite_a=True), targets)
    return _strongest(weights, TERM_ITEMS, used, active, shape)


def _most_used(rows: csr_array) -> NDArray[np.intp]:
    uses = rows.sum(0)
    return np.argsort(-uses, stable=True)[: min(ACTIVE, np.count_nonzero(uses))]


def _gram(rows: csr_array) -> Floats:
    return np.asarray((rows.T @ rows).toarray(), np.float32)


def _strongest(
    weights: Floats, keep: int, rows: NDArray[np.intp], columns: NDArray[np.intp], shape: tuple[int, int]
) -> csr_array:
    keep = min(keep, weights.shape[1])
    top = np.argpartition(-np.abs(weights), keep - 1, axis=1)[:, :keep]
    places = np.repeat(rows, keep).astype(np.int32), columns[top].ravel().astype(np.int32)
    return csr_array((np.take_along_axis(weights, top, 1).ravel(), places), shape, np.float32)
