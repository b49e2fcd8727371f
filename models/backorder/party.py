"""A party's side of a run. Its rows stay in this object, and every answer is a sum over them."""

from zlib import crc32

import numpy as np
import polars as pl
from numpy.typing import NDArray

from purveyor.models.backorder import noisy_counts, paper, validation
from purveyor.models.backorder.encoding import Encoding
from purveyor.models.backorder.features import NAMES, histograms
from purveyor.models.backorder.labels import examples, item_keys, snapshot_hashes
from purveyor.models.backorder.network import Network, sigmoid
from purveyor.models.backorder.snapshots import AT, LABEL, POOLED, Floats, matrix
from purveyor.models.federated import perceptron
from purveyor.models.federated.privacy import Noise
from purveyor.models.federated.rounds import Sums, Task, Update

CHUNK = 512  # rows at a time; a gradient needs more of the processor's cache than scoring does
HELD_OUT = 10  # one snapshot in so many
POSITIVE_WEIGHT = 2  # the coordinator takes it out of the log-odds again
DROPOUT = 0.125
MASKED = 0.125  # the share of rows that lose a random set of columns, so that the model copes without them
EASY = 0.002  # added to each row's error, so that every row can be drawn
RESCORE_AT = (15, 50)  # the rounds at which errors are worked out afresh
SURVEY_SHARE, VALIDATION_SHARE = 0.08, 0.05  # of a run's privacy budget


def held_out(rows: pl.DataFrame) -> NDArray[np.bool_]:
    """The same snapshots are held out in every run, so that no earlier model has learned from them either."""
    held: NDArray[np.bool_] = snapshot_hashes(rows, "validation") % HELD_OUT == 0
    return held


class Party:
    """In a `private` run no item can move a sum by more than a set amount, and `noise`, if given, hides that much."""

    def __init__(self, name: str, rows: pl.DataFrame, private: bool = False, noise: Noise | None = None) -> None:
        self.name, self.private, self.noise = name, private, noise
        rows = examples(rows).drop(POOLED if private else ())  # they rest on other items than the row's own
        x, y = np.ascontiguousarray(matrix(rows)), rows[LABEL].to_numpy().astype(bool)
        held = held_out(rows)
        self.x, self.y, self.held_x, self.held_y = x[~held], y[~held], x[held], y[held]
        if private:
            items = item_keys(rows).rank("dense").to_numpy()
            self._items, self._held_items = items[~held], items[held]
        self._chances: tuple[int, Floats] | None = None
        self._resampled: paper.Resampled | None = None

    def answer(self, task: Task, honest: int = 1) -> Update:
        """`honest` parties share the noise. Without any, the same rows and task give the same answer."""
        # Draws that others could repeat would show them which rows a private sum is over.
        rng = np.random.default_rng(None if self.noise else [crc32(self.name.encode()), task.round])
        if self.private:
            with np.errstate(all="ignore"):
                return Update(1, self._private_sums(task, rng, honest) / task.scale)
        if task.stage == "survey":
            update = Update(max(1, len(self.y)), _survey(self.x, self.y))
        elif task.stage == "validate":
            update = Update(max(1, len(self.y)), _validation(task, self.held_x, self.held_y))
        elif task.plan.recipe == "paper":
            self._resampled = self._resampled or paper.resample(Encoding.from_tensors(task.tensors), self.x, self.y)
            update = paper.local_epoch(task, self._resampled, rng)
        else:
            update = Update(max(1, len(self.y)), self._gradient(task, rng))
        return (
            Update(update.rows, task.whole(update.values) / task.scale) if task.plan.aggregation == "secure" else update
        )

    def _private_sums(self, task: Task, rng: np.random.Generator, honest: int) -> NDArray[np.int64]:
        """Whether this raises must not depend on the rows, so the tensors are first tried on a blank one."""
        blank, kept = np.zeros((1, self.x.shape[1]), np.float32), VALIDATION_SHARE
        if task.stage == "survey":
            chosen = _one_each(self._items, rng)
            sums = noisy_counts.merged(_survey(self.x[chosen], self.y[chosen]))
            sensitivity, share = task.scale * len(NAMES) ** 0.5, SURVEY_SHARE
        elif task.stage == "validate":
            _validation(task, blank, np.ones(1, bool))
            chosen = _one_each(self._held_items, rng)
            sums = noisy_counts.merged(_validation(task, self.held_x[chosen], self.held_y[chosen]))
            sensitivity, share, kept = task.scale, VALIDATION_SHARE, 0
        else:
            _validation(task, blank, np.ones(1, bool))
            _batch_gradient(task, blank, np.ones(1, bool), np.ones(1, np.float32), rng, np.ones(1, np.float32))
            sums = self._gradient(task, rng)
            sensitivity = task.scale + len(sums) ** 0.5  # rounding can add 1 to each weight
            share = (1 - SURVEY_SHARE - VALIDATION_SHARE) / task.plan.rounds
        whole = task.whole(sums)
        return self.noise.add(whole, sensitivity, share, honest, kept) if self.noise else whole

    def _chance(self, task: Task) -> Floats:
        """Each row's chance of being drawn, in proportion to its error: most rows are plainly safe and teach little."""
        period = sum(task.round >= number for number in RESCORE_AT)
        if self._chances is None or self._chances[0] != period:
            errors = np.abs(sigmoid(Network(task.tensors).logits(self.x)) - self.y) * np.where(
                self.y, POSITIVE_WEIGHT, 1
            )
            self._chances = period, np.minimum(1, (errors + EASY) * task.tensors["sampling"]).astype(np.float32)
        return self._chances[1]

    def _gradient(self, task: Task, rng: np.random.Generator) -> Sums:
        """An estimate of the cross-entropy's gradient, summed over all training rows. Only limits make it biased."""
        chance = self._chance(task)
        drawn, limits = np.flatnonzero(rng.random(len(chance), np.float32) < chance), None
        if self.private:  # an item's rows share its limit
            _, item, counts = np.unique(self._items[drawn], return_inverse=True, return_counts=True)
            limits = (1 / counts[item]).astype(np.float32)
        total = np.zeros(len(task.tensors["weights"]))
        for start in range(0, len(drawn), CHUNK):
            batch, own = drawn[start : start + CHUNK], None if limits is None else limits[start : start + CHUNK]
            total += _batch_gradient(task, self.x[batch], self.y[batch], chance[batch], rng, own)
        return total.astype(np.float64 if self.private else np.float32)


def _survey(x: Floats, y: NDArray[np.bool_]) -> Sums:
    return np.stack([histograms(x[~y]), histograms(x[y])])


def _validation(task: Task, x: Floats, y: NDArray[np.bool_]) -> Sums:
    return validation.count(np.nan_to_num(Network(task.tensors).logits(x)), x, y)


def _one_each(items: NDArray[np.integer], rng: np.random.Generator) -> NDArray[np.intp]:
    """A random row of each item."""
    order = rng.permutation(len(items))
    return order[np.unique(items[order], return_index=True)[1]]


def _batch_gradient(
    task: Task, x: Floats, y: NDArray[np.bool_], chance: Floats, rng: np.random.Generator, limits: Floats | None
) -> Floats:
    network = perceptron.layers(task.tensors["weights"], task.tensors["sizes"])
    inputs = Encoding.from_tensors(task.tensors)(_masked(x, rng))
    if limits is None:
        perceptron.drop(inputs, DROPOUT, rng)
    activations = perceptron.forward(network, inputs, DROPOUT, rng if limits is None else None)
    errors = (sigmoid(activations[-1][0]) - y) * np.where(y, POSITIVE_WEIGHT, 1) / chance
    if limits is None:
        return perceptron.gradient(network, activations, errors.astype(np.float32), DROPOUT)
    errors *= min(task.tensors["sampling"][0], 1 / POSITIVE_WEIGHT)  # so that few are above 1
    return perceptron.bounded_gradient(network, activations, errors.clip(-1, 1).astype(np.float32) * limits)


def _masked(x: Floats, rng: np.random.Generator) -> Floats:
    rows = np.flatnonzero(rng.random(len(x)) < MASKED)
    lost = rng.random((len(rows), x.shape[1])) < rng.random((len(rows), 1)) ** 0.5
    lost[:, AT["national_inv"]] = False
    x[rows] = np.where(lost, np.nan, x[rows])
    return x
