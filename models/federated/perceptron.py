"""A multi-layer perceptron whose weights are one flat vector, which is what parties exchange.

Activations are [units, rows]. The gradient and the optimisers are in numpy because torch nearly doubles a training.
With its autograd, Muon and AdamW, 283,574 Kaggle rows took 4.5 s of CPU against 2.3, at the same PR-AUC. Of the
difference, 1.8 s is importing torch and its first calls, which every party and every retraining would pay.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Layers = list[tuple[NDArray[Any], NDArray[Any]]]  # for each layer, a matrix [outputs, inputs] and a bias [outputs]


def size(sizes: Iterable[int]) -> int:
    return sum((int(inputs) + 1) * int(outputs) for inputs, outputs in pairwise(sizes))


def layers(weights: NDArray[Any], sizes: Iterable[int]) -> Layers:
    """Views of the vector: writing to them changes it."""
    result = []
    for inputs, outputs in pairwise(sizes):
        matrix, bias, weights = np.split(weights, [inputs * outputs, (inputs + 1) * outputs])
        result.append((matrix.reshape(outputs, inputs), bias))
    return result


def glorot(sizes: Iterable[int], rng: np.random.Generator) -> Floats:
    weights = np.zeros(size(sizes), np.float32)
    for matrix, _ in layers(weights, sizes):
        matrix[:] = rng.uniform(-1, 1, matrix.shape) * np.sqrt(6 / sum(matrix.shape))
    return weights


def drop(activations: Floats, rate: float, rng: np.random.Generator) -> None:
    """Dropout, in place. The rate is a multiple of 1/256, as a random byte is far cheaper than a random float."""
    activations *= rng.integers(0, 256, activations.shape, np.uint8) >= round(rate * 256)
    activations *= 1 / (1 - rate)


def forward(
    network: Layers, inputs: Floats, dropout: float = 0, rng: np.random.Generator | None = None
) -> list[Floats]:
    """The inputs, each hidden layer's ReLU output, and last the logits."""
    activations = [inputs]
    for depth, (matrix, bias) in enumerate(network, 1):
        output = matrix @ activations[-1]
        output += bias[:, None]
        if depth < len(network):
            np.maximum(output, 0, out=output)
            if rng is not None:
                drop(output, dropout, rng)
        activations.append(output)
    return activations


def _backward(network: Layers, activations: list[Floats], errors: Floats, dropout: float) -> Iterator[Floats]:
    delta = errors[None]
    yield delta
    for (matrix, _), hidden in zip(network[:0:-1], activations[-2:0:-1], strict=True):
        delta = np.dot(matrix.T / (1 - dropout), delta)
        delta *= hidden > 0
        yield delta


def gradient(network: Layers, activations: list[Floats], errors: Floats, dropout: float = 0) -> Floats:
    """The sum of the rows' gradients, given the loss's slope at each logit."""
    return _summed(zip(list(_backward(network, activations, errors, dropout))[::-1], activations, strict=False))


def bounded_gradient(network: Layers, activations: list[Floats], errors: Floats) -> Floats:
    """The same, but each row's gradient has the size of its error as its norm, whatever the weights and inputs.

    Clipping instead would give small errors the say of large ones. A row that has overflowed is left out, since its
    NaN would show in the sum.
    """
    deltas = list(_backward(network, activations, np.ones_like(errors), 0))[::-1]
    steps = [(delta.astype(float), inputs.astype(float)) for delta, inputs in zip(deltas, activations, strict=False)]
    # A row's gradient in a layer is an outer product, so its norm is a product of norms. Those fit in 64 bits.
    norms = np.sqrt(sum(_squares(delta) * (_squares(inputs) + 1) for delta, inputs in steps))
    finite = np.isfinite(norms) & np.isfinite(errors)
    rows = slice(None) if finite.all() else finite
    return _summed((delta[:, rows] * (errors / norms)[rows], inputs[:, rows]) for delta, inputs in steps)


def _summed(steps: Iterable[tuple[NDArray[Any], NDArray[Any]]]) -> Floats:
    return np.concatenate([part for delta, inputs in steps for part in ((delta @ inputs.T).ravel(), delta.sum(axis=1))])


def _squares(columns: NDArray[np.float64]) -> NDArray[np.float64]:
    squares: NDArray[np.float64] = np.einsum("ij,ij->j", columns, columns)
    return squares
