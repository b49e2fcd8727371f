"""A party's side of a run. Its rows stay in this object, and every answer is a sum over them."""

from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.backorder import paper, validation
from purveyor.models.backorder.encoding import Encoding
from purveyor.models.backorder.features import NAMES, histograms
from purveyor.models.backorder.labels import examples, item_hashes
from purveyor.models.backorder.network import Network, sigmoid
from purveyor.models.backorder.snapshots import AT, LABEL, POOLED, Floats, matrix
from purveyor.models.federated import perceptron
from purveyor.models.federated.privacy import Noise
from purveyor.models.federated.rounds import Task, Update

CHUNK = 512  # rows at a time; a gradient needs more of the processor's cache than scoring does
HELD_OUT = 10  # one item in so many
POSITIVE_WEIGHT = 2  # the coordinator takes it out of the log-odds again
DROPOUT = 0.125
MASKED = 0.125  # the share of rows that lose a random set of columns, so that the model copes without them
EASY = 0.002  # added to each row's error, so that every row can be drawn
RESCORE_AT = (15, 50)  # the rounds at which errors are worked out afresh
ROW_LIMIT = 1.0  # under differential privacy, of the norm of one row's gradient


def held_out(rows: pl.DataFrame) -> NDArray[np.bool_]:
    """The same items are held out in every run, so that no earlier model has learned from them either."""
    held: NDArray[np.bool_] = item_hashes(rows, "validation") % HELD_OUT == 0
    return held


class Party:
    def __init__(self, name: str, rows: pl.DataFrame, noise: Noise | None = None) -> None:
        self.name, self.noise = name, noise
        rows = examples(rows).drop(POOLED if noise else ())  # they rest on other items than the row's own
        x, y = np.ascontiguousarray(matrix(rows)), rows[LABEL].to_numpy().astype(bool)
        held = held_out(rows)
        self.x, self.y, self.held_x, self.held_y = x[~held], y[~held], x[held], y[held]
        self._rows = max(1, round(noise.add(np.array([len(self.y)], np.float32), 1)[0]) if noise else len(self.y))
        self._chances: tuple[int, Floats] | None = None
        self._resampled: paper.Resampled | None = None

    def answer(self, task: Task) -> Update:
        """Without noise, the same rows and task give the same answer."""
        if task.stage == "survey":
            counts = np.stack([histograms(self.x[~self.y]), histograms(self.x[self.y])])
            return Update(self._rows, self.noise.counts(counts, len(NAMES) ** 0.5) if self.noise else counts)
        if task.stage == "validate":
            counts = validation.count(Network(task.tensors).logits(self.held_x), self.held_x, self.held_y)
            return Update(self._rows, self.noise.counts(counts, 1, held_out=True) if self.noise else counts)
        rng = np.random.default_rng([crc32(self.name.encode()), task.round])
        if task.plan.recipe == "paper":
            self._resampled = self._resampled or paper.resample(Encoding.from_tensors(task.tensors), self.x, self.y)
            return paper.local_epoch(task, self._resampled, rng)
        if self.noise:
            return Update(self._rows, self.noise.add(self._gradient(task, self.noise.rng, ROW_LIMIT), ROW_LIMIT))
        return Update(self._rows, self._gradient(task, rng, None))

    def _chance(self, task: Task) -> Floats:
        """Each row's chance of being drawn, in proportion to its error: most rows are plainly safe and teach little."""
        # A row limit cuts the weight that makes up for a rare draw, so errors look large and all rows would be drawn.
        period = 0 if self.noise else sum(task.round >= number for number in RESCORE_AT)
        if self._chances is None or self._chances[0] != period:
            errors = np.abs(sigmoid(Network(task.tensors).logits(self.x)) - self.y) * np.where(
                self.y, POSITIVE_WEIGHT, 1
            )
            self._chances = period, np.minimum(1, (errors + EASY) * task.tensors["sampling"]).astype(np.float32)
        return self._chances[1]

    def _gradient(self, task: Task, rng: np.random.Generator, row_limit: float | None) -> Floats:
        """An unbiased estimate of the cross-entropy's gradient, summed over all training rows."""
        encoding = Encoding.from_tensors(task.tensors)
        network = perceptron.layers(task.tensors["weights"], task.tensors["sizes"])
        chance = self._chance(task)
        drawn = np.flatnonzero(rng.random(len(chance), np.float32) < chance)
        total = np.zeros_like(task.tensors["weights"])
        for start in range(0, len(drawn), CHUNK):
            batch = drawn[start : start + CHUNK]
            inputs, y = encoding(_masked(self.x[batch], rng)), self.y[batch]
            perceptron.drop(inputs, DROPOUT, rng)
            activations = perceptron.forward(network, inputs, DROPOUT, rng)
            errors = (sigmoid(activations[-1][0]) - y) * np.where(y, POSITIVE_WEIGHT, 1) / chance[batch]
            total += perceptron.gradient(network, activations, errors.astype(np.float32), DROPOUT, row_limit)
        return total


def _masked(x: Floats, rng: np.random.Generator) -> Floats:
    rows = np.flatnonzero(rng.random(len(x)) < MASKED)
    lost = rng.random((len(rows), x.shape[1])) < rng.random((len(rows), 1)) ** 0.5
    lost[:, AT["national_inv"]] = False
    x[rows] = np.where(lost, np.nan, x[rows])
    return x
