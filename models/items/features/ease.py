"""The linear signals of the blend: trend, EASE, and a ridge regression from products' terms to items."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.sparse import csr_array, vstack

from purveyor.models.items.data.buyer_history import DAY
from purveyor.models.items.data.catalogue import Catalogue, Floats, incidence, scale_rows, unit_rows
from purveyor.models.items.data.order_lines import LINE_SIZE, as_array
from purveyor.models.items.data.order_log import Basket
from purveyor.models.items.features.trends import ADOPTIONS, ORDERS, Trends

PEERS, PEER_HALF_LIFE = 2048, 10  # days
NAMESAKES = 24
ACTIVE = 4096  # items that the dense solves cover: the most ordered. It bounds their memory at any catalogue size
NEIGHBOURS = 96  # weights kept for each item
TERM_ITEMS = 384  # weights kept for each term


class Demand:
    """Baskets, oldest first, as a matrix."""

    def __init__(self, baskets: Sequence[Basket], catalogue: Catalogue, buyers: Sequence[str]) -> None:
        self._baskets = baskets
        self.at = np.array([basket.at for basket in baskets])
        self.buyer_row = {buyer: row for row, buyer in enumerate(buyers)}
        self.buyer = np.array([self.buyer_row[basket.buyer] for basket in baskets])
        self.matrix = incidence([basket.items for basket in baskets], catalogue.row, catalogue.width)
        self.sizes = np.diff(self.matrix.indptr)
        pairs = np.repeat(self.buyer, self.sizes) * catalogue.width + self.matrix.indices
        self.adoptions = self.matrix.copy()
        self.adoptions.data[:] = 0
        self.adoptions.data[np.unique(pairs, return_index=True)[1]] = 1

    def usual_quantities(self) -> NDArray[np.float64]:
        """(width,): the median of each item's order lines, or 0."""
        lines = [lines for basket in self._baskets for lines in basket.items.values()]
        item = np.repeat(self.matrix.indices, [len(each) // LINE_SIZE for each in lines])
        quantities = as_array(lines)["quantity"]
        counts = np.bincount(item, minlength=self.matrix.shape[1])
        medians = np.cumsum(counts) - counts + (counts - 1) // 2
        return np.where(counts > 0, quantities[np.lexsort((quantities, item))][medians], 0.0)

    def trends(self, now: int) -> Trends:
        adoptions = self.by_buyer(self._decayed(now, PEER_HALF_LIFE), self.adoptions)
        adoptions.data[adoptions.data < 0.05] = 0
        adoptions.eliminate_zeros()
        peers = _most_used(adoptions.T)[:PEERS]
        tastes = unit_rows(self.by_buyer(self._decayed(now, 200))[peers].sqrt())
        return Trends(now, self.item_trends(now), tastes.T.tocsr(), adoptions[peers].T.tocsr())

    def _decayed(self, now: int, half_life: float) -> Floats:
        """Each basket's weight, as of `now`. A very large order says less about each of its items."""
        days = (now - self.at) / DAY
        return np.asarray((days >= 0) * 0.5 ** (np.abs(days) / half_life) / np.sqrt(1 + self.sizes / 20), np.float32)

    def item_trends(self, now: int) -> Floats:
        counted = (self.matrix, ORDERS), (self.adoptions, ADOPTIONS)
        counts = 0.3 + np.stack(
            [self._decayed(now, life) @ rows for rows, lives in counted for life in lives.values()], 1
        )
        return np.asarray(np.log(counts / counts.mean(0)), np.float32)

    def by_buyer(self, weights: NDArray[np.floating], baskets: csr_array | None = None) -> csr_array:
        """(buyers, width): the sum of each buyer's baskets, weighted."""
        places = self.buyer, np.arange(len(self.at))
        summing = csr_array((weights, places), (len(self.buyer_row), len(self.at)))
        return summing @ (self.matrix if baskets is None else baskets)

    def neighbours(self) -> csr_array:
        """(width, width): EASE on buyers and on single baskets, the recent ones counting more."""
        recency = 0.5 ** (np.linspace(3, 0, len(self.at)))
        rows = vstack([self.by_buyer(recency).sqrt(), scale_rows(self.matrix, np.sqrt(recency))], "csr")
        return ease(scale_rows(rows, (np.diff(rows.indptr) / 20 + 1) ** -0.25), penalty=10, keep=NEIGHBOURS)

    def namesakes(self, catalogue: Catalogue) -> csr_array:
        """(width, width): for each item, the active ones with the most alike names, such as its other sizes."""
        names, active = unit_rows(catalogue.name_words), _most_used(self.matrix)
        parts, others = [], names[active].T.tocsr()
        for start in range(0, catalogue.width, ACTIVE):
            likeness = np.square((names[start : start + ACTIVE] @ others).toarray())
            # Partitioning is slow on ties.
            likeness += np.linspace(1e-6, 0, len(active), dtype=np.float32)
            shape = len(likeness), catalogue.width
            parts.append(_strongest(likeness, NAMESAKES, np.arange(len(likeness)), active, shape))
        return vstack(parts, "csr")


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
