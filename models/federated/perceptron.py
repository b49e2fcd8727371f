"""A multi-layer perceptron whose weights are one flat vector, which is what parties exchange.

Activations are [units, rows]. It is in numpy because a whole training takes less time than importing torch.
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


def gradient(
    network: Layers, activations: list[Floats], errors: Floats, dropout: float = 0, row_limit: float | None = None
) -> Floats:
    """The sum of the rows' gradients, given the loss's slope at each logit. `row_limit` caps the norm of each."""
    steps = list(zip(list(_backward(network, activations, errors, dropout))[::-1], activations, strict=False))
    if row_limit is not None:
        # A row's gradient in a layer is an outer product, so its norm is a product of norms.
        norms = np.sqrt(sum((delta**2).sum(axis=0) * ((inputs**2).sum(axis=0) + 1) for delta, inputs in steps))
        steps = [(delta * (row_limit / np.maximum(norms, row_limit)), inputs) for delta, inputs in steps]
    return np.concatenate([part for delta, inputs in steps for part in ((delta @ inputs.T).ravel(), delta.sum(axis=1))])
