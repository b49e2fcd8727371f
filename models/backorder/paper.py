"""The paper's recipe: NearMiss then SMOTE at each party, an epoch of Adam in batches of 8, and averaged weights."""

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.encoding import Encoding
from purveyor.models.backorder.features import GRID
from purveyor.models.backorder.network import sigmoid
from purveyor.models.backorder.snapshots import AT, COLUMNS, Floats
from purveyor.models.federated import perceptron
from purveyor.models.federated.optimisers import adam
from purveyor.models.federated.rounds import Task, Update

Resampled = tuple[Floats, NDArray[np.bool_]]  # inputs [rows, inputs], and labels

HIDDEN = {"8-4-2": (8, 4, 2), "single-layer": ()}
BATCH = 8
# The paper gives none of these.
ROUNDS = 10
RATE = 0.001
NEGATIVES_KEPT = 2  # by NearMiss, for each positive; SMOTE then evens the classes


def min_max(shares: Floats) -> Encoding:
    """Scale each column to run from 0 to 1, between the ends of its summed histogram."""
    source = np.flatnonzero(shares[: len(COLUMNS)].sum(axis=1) > 0)
    logs = np.array([GRID[np.flatnonzero(shares[column])[[0, -1]]] + [0, GRID[1] - GRID[0]] for column in source])
    ends = np.sign(logs) * np.expm1(np.abs(logs))
    ends[np.isin(source, (AT["perf_6_month_avg"], AT["perf_12_month_avg"]))] = 0, 1
    low, high = ends.T.astype(np.float32, order="C")
    return Encoding(source, low, high, np.ones_like(low), np.zeros_like(low), np.array([True]))


def resample(encoding: Encoding, x: Floats, y: NDArray[np.bool_]) -> Resampled:
    from imblearn.over_sampling import SMOTE
    from imblearn.under_sampling import NearMiss

    inputs, positives, negatives = encoding(x).T, int(y.sum()), int((~y).sum())
    if not 6 <= positives < negatives:  # SMOTE needs a positive's five neighbours
        return inputs, y
    kept = {0: min(negatives, NEGATIVES_KEPT * positives)}
    inputs, labels = SMOTE(random_state=0).fit_resample(*NearMiss(sampling_strategy=kept).fit_resample(inputs, y * 1))
    return inputs.astype(np.float32), labels == 1


def local_epoch(task: Task, rows: Resampled, rng: np.random.Generator) -> Update:
    """The change in the weights, times the sample count."""
    inputs, y = rows
    weights = task.tensors["weights"].copy()
    network, moments = perceptron.layers(weights, task.tensors["sizes"]), np.zeros((2, len(weights)), np.float32)
    order = rng.permutation(len(y))
    for step, start in enumerate(range(0, len(y), BATCH), 1):
        batch = order[start : start + BATCH]
        activations = perceptron.forward(network, inputs[batch].T)
        errors = np.divide(sigmoid(activations[-1][0]) - y[batch], len(batch), dtype=np.float32)
        weights -= RATE * adam(perceptron.gradient(network, activations, errors), moments, step)
    return Update(max(1, len(y)), (weights - task.tensors["weights"]) * len(y))
