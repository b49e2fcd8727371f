"""The closed-form models: EASE, its low-rank form, and a ridge regression from products' terms to items."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from scipy.sparse import csr_array

from purveyor.models.items.data.catalogue import Floats

ACTIVE = 4096  # items that the dense solves cover: the most ordered. It bounds their memory at any catalogue size
TERM_ITEMS = 384  # weights kept for each term


def ease(rows: csr_array, penalty: float, keep: int) -> csr_array:
    """Steck's closed-form item-to-item weights. `penalty` is in units of the mean diagonal of the Gram matrix."""
    active = most_used(rows)
    gram = _gram(rows[:, active])
    gram[np.diag_indices_from(gram)] += penalty * gram.diagonal().mean()
    weights = linalg.inv(gram, overwrite_a=True, assume_a="pos")
    weights /= -weights.diagonal().copy()
    np.fill_diagonal(weights, 0)
    return strongest(weights, keep, active, active, (rows.shape[1], rows.shape[1]))


def low_rank(rows: csr_array, penalty: float, rank: int) -> Floats:
    """(items, rank) factors whose product is the ridge regression of each item on all, along its main directions.

    EASE keeps a few weights for each item. These hold the many weak ones, which add up over a long history.
    """
    from sklearn.utils.extmath import randomized_svd

    _, sizes, directions = randomized_svd(rows.astype(np.float32), rank, n_iter=3, random_state=0)
    shrunk = sizes / np.sqrt(sizes**2 + penalty * rows.power(2).sum(0)[most_used(rows)].mean())
    return np.ascontiguousarray(directions.T * shrunk, np.float32)


def ridge(terms: csr_array, ordered: csr_array, usual: Floats, penalty: float = 1.5) -> csr_array:
    """(terms, width): what each term adds to the `usual` chance that an item is ordered."""
    shape = terms.shape[1], ordered.shape[1]
    if not terms.nnz:
        return csr_array(shape, dtype=np.float32)
    used, active = np.flatnonzero(terms.count_nonzero(0)), most_used(ordered)
    terms = terms[:, used]
    gram = _gram(terms)
    gram[np.diag_indices_from(gram)] += penalty
    targets = (terms.T @ ordered[:, active]).toarray() - np.outer(terms.sum(0), usual[active])
    weights = linalg.cho_solve(linalg.cho_factor(gram, overwrite_a=True), targets)
    return strongest(weights, TERM_ITEMS, used, active, shape)


def most_used(rows: csr_array) -> NDArray[np.intp]:
    uses = rows.sum(0)
    return np.argsort(-uses, stable=True)[: min(ACTIVE, np.count_nonzero(uses))]


def _gram(rows: csr_array) -> Floats:
    return np.asarray((rows.T @ rows).toarray(), np.float32)


def strongest(
    weights: Floats, keep: int, rows: NDArray[np.intp], columns: NDArray[np.intp], shape: tuple[int, int]
) -> csr_array:
    keep = min(keep, weights.shape[1])
    top = np.argpartition(-np.abs(weights), keep - 1, axis=1)[:, :keep]
    places = np.repeat(rows, keep).astype(np.int32), columns[top].ravel().astype(np.int32)
    return csr_array((np.take_along_axis(weights, top, 1).ravel(), places), shape, np.float32)
