"""The trained network as it is served: snapshots in, log-odds out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.encoding import Encoding
from purveyor.models.backorder.snapshots import Floats
from purveyor.models.federated import perceptron

CHUNK = 1000  # rows at a time, so that the inputs stay in the processor's cache


def sigmoid(logits: Floats) -> Floats:
    probabilities: Floats = 1 / (1 + np.exp(-np.maximum(logits, -80)))
    return probabilities


class Network:
    """Built from the tensors of an Encoding, `sizes`, `weights` and, once it is known, `calibration`."""

    def __init__(self, tensors: Mapping[str, NDArray[Any]]) -> None:
        self._encoding = encoding = Encoding.from_tensors(tensors)
        self._unseen = encoding.unseen
        self._low, self._high = encoding.low[:, None], encoding.high[:, None]
        layers = perceptron.layers(tensors["weights"].astype(np.float64), tensors["sizes"])
        # The encoding's scaling and the calibration are linear, so they fold into the first and last layers.
        matrix, bias = layers[0]
        bias -= matrix @ encoding.centre
        matrix *= encoding.gain / (encoding.high - encoding.low)
        bias -= matrix @ encoding.low
        slope, intercept = tensors.get("calibration", (1, 0))
        layers[-1] = layers[-1][0] * slope, layers[-1][1] * slope + intercept
        self._layers = [(matrix.astype(np.float32), bias.astype(np.float32)) for matrix, bias in layers]

    def logits(self, x: Floats) -> Floats:
        """[rows, INPUTS] to [rows]."""
        logits = np.empty(len(x), np.float32)
        for start in range(0, len(x), CHUNK):
            inputs = self._encoding.values(x[start : start + CHUNK], self._unseen)
            np.fmax(inputs, self._low, out=inputs)
            np.minimum(inputs, self._high, out=inputs)
            logits[start : start + CHUNK] = perceptron.forward(self._layers, inputs)[-1][0]
        return logits
