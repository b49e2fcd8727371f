"""Two ways to fit the FM: a sampled softmax, and the paper's BPR."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from purveyor.models.suppliers.fm.model import FactorizationMachine, Floats

FACTORS = 64
EPOCHS = 8
BATCH = 256  # events
NEGATIVES = 512  # drawn uniformly for each batch, beside the participants of its other events
RATE = 0.04
SUPPLIER_RATE = 0.1
DROPOUT = 0.3  # of terms from text
FACET_DROPOUT = 0.1
DECAY = 0.04  # of an event's embedding
HALF_LIFE = 1000  # days, of an event's chance of being drawn


class _Adagrad:
    """Updates some rows of a table in place, with one step size a row."""

    def __init__(self, table: Floats, rate: float) -> None:
        self.table, self.rate = table.reshape(len(table), -1), rate
        self.squares = np.full(len(table), 5e-3, np.float32)

    def step(self, rows: NDArray[np.intp], gradient: Floats) -> None:
        self.squares[rows] += np.einsum("ij,ij->i", gradient, gradient) / gradient.shape[1]
        gradient *= (self.rate / np.sqrt(self.squares[rows]))[:, None]
        self.table[rows] -= gradient


def _untrained(terms: int, suppliers: int, factors: int, rng: np.random.Generator) -> FactorizationMachine:
    supplier_factors = 0.1 * rng.standard_normal((suppliers, factors), np.float32)
    return FactorizationMachine(
        np.zeros((terms, factors), np.float32), supplier_factors, np.zeros(suppliers, np.float32)
    )


def _used_columns(matrix: csr_array, also: NDArray[np.intp] | None = None) -> tuple[NDArray[np.intp], csr_array]:
    """The columns that hold anything, and the matrix of those alone."""
    used = np.zeros(matrix.shape[1], bool)
    used[matrix.indices] = True
    if also is not None:
        used[also] = True
    columns, renumbered = np.flatnonzero(used), np.empty(len(used), np.int32)
    renumbered[columns] = np.arange(len(columns))
    return columns, csr_array((matrix.data, renumbered[matrix.indices], matrix.indptr), (matrix.shape[0], len(columns)))


def fit_softmax(
    x: csr_array, parts: csr_array, ages: NDArray[np.float64], facet_count: int, epochs: float = EPOCHS
) -> FactorizationMachine:
    """Minimise the cross-entropy of a sampled softmax over suppliers.

    `parts` is events by suppliers. Events of smaller `ages`, in days, are drawn more often. Each batch's
    participants are the negatives of its other events, corrected for how likely they were to be in the batch.
    """
    rng = np.random.default_rng(0)
    events, suppliers = parts.shape
    fm = _untrained(x.shape[1], suppliers, FACTORS, rng)
    by_term, by_supplier = _Adagrad(fm.term_factors, RATE), _Adagrad(fm.supplier_factors, SUPPLIER_RATE)
    by_weight = _Adagrad(fm.supplier_weights, SUPPLIER_RATE)
    batch = min(BATCH, 8 + events // 16)
    chance = 0.5 ** (ages / HALF_LIFE)
    chance /= chance.sum()
    expected = batch * (chance @ (parts != 0)) + NEGATIVES / suppliers
    correction = np.log(-np.expm1(-expected)).astype(np.float32)
    # Evenly spaced draws visit each event as near to its expected number of times as can be.
    steps = int(epochs * events / batch) + 1
    draws = np.searchsorted(chance.cumsum(), (np.arange(steps * batch) + 0.5) / (steps * batch))
    for rows in rng.permutation(np.minimum(draws, events - 1)).reshape(steps, batch):
        terms, features = _used_columns(x[rows])
        dropout = np.where(terms < facet_count, FACET_DROPOUT, DROPOUT).astype(np.float32)[features.indices]
        features.data *= (rng.random(features.nnz, np.float32) >= dropout) / (1 - dropout)
        sampled, wanted = _used_columns(parts[rows], rng.integers(suppliers, size=NEGATIVES))
        owners = np.repeat(np.arange(batch), np.diff(wanted.indptr))
        term_factors, factors = fm.term_factors[terms], fm.supplier_factors[sampled]
        embedded = features @ term_factors

        error = embedded @ factors.T
        error += fm.supplier_weights[sampled] - correction[sampled]
        error[owners, wanted.indices] += correction[sampled[wanted.indices]]
        error -= error.max(axis=1, keepdims=True)
        np.exp(error, out=error)
        error /= error.sum(axis=1, keepdims=True)
        totals = np.bincount(owners, wanted.data)
        error[owners, wanted.indices] -= wanted.data / totals[owners]

        by_term.step(terms, features.T @ (error @ factors + DECAY * embedded))
        by_supplier.step(sampled, error.T @ embedded)
        by_weight.step(sampled, error.sum(axis=0)[:, None])
    return fm


@dataclass(frozen=True)
class BprSettings:
    """The five that the paper tunes."""

    factors: int = 32
    epochs: int = 20
    rate: float = 0.1
    regularisation: float = 0.01
    negatives: int = 2


def fit_bpr(x: csr_array, parts: csr_array, settings: BprSettings) -> FactorizationMachine:
    """Maximise the paper's log posterior: each participant above suppliers drawn uniformly from the rest."""
    rng = np.random.default_rng(0)
    events, suppliers = parts.shape
    fm = _untrained(x.shape[1], suppliers, settings.factors, rng)
    by_term, by_supplier, by_weight = (
        _Adagrad(table, settings.rate) for table in (fm.term_factors, fm.supplier_factors, fm.supplier_weights)
    )
    for _ in range(settings.epochs):
        for rows in np.array_split(rng.permutation(events), max(events // BATCH, min(events, 8))):
            terms, features = _used_columns(x[rows])
            owners, positives = (np.repeat(axis, settings.negatives) for axis in parts[rows].nonzero())
            negatives = rng.integers(suppliers, size=len(owners))
            absent = ~np.isin(owners * np.int64(suppliers) + negatives, owners * np.int64(suppliers) + positives)
            owners, positives, negatives = owners[absent], positives[absent], negatives[absent]
            embedded = features @ fm.term_factors[terms]

            apart = fm.supplier_factors[positives] - fm.supplier_factors[negatives]
            margin = np.einsum("ij,ij->i", embedded[owners], apart)
            margin += fm.supplier_weights[positives] - fm.supplier_weights[negatives]
            wrong = (1 - np.tanh(margin / 2)) / 2
            cells = np.tile(owners, 2), np.concatenate([positives, negatives])
            sampled, error = _used_columns(csr_array((np.concatenate([-wrong, wrong]), cells), (len(rows), suppliers)))

            factors, prior = fm.supplier_factors[sampled], settings.regularisation
            by_term.step(terms, features.T @ (error @ factors) + prior * fm.term_factors[terms])
            by_supplier.step(sampled, error.T @ embedded + prior * factors)
            by_weight.step(sampled, (error.sum(axis=0) + prior * fm.supplier_weights[sampled])[:, None])
    return fm
