"""Fits the ranker on events that its signals had not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.fm.model import Floats
from purveyor.models.suppliers.ranking.ranker import HEADS, VOTE_FLOOR, Pass, Perceptron, Ranker, Scale, chance

EPOCHS = 6
RATE = 0.01
PULL = 0.7  # of the weights back towards where they began
ATTENTION_UNITS = 16
BLEND_UNITS = 32


@dataclass(frozen=True)
class RankerExamples:
    """The evidence for a few queries, with what really happened."""

    likeness: Floats
    features: Floats
    took_part: Floats
    absent: NDArray[np.bool_]
    gains: Floats  # queries by candidates: the weight of its part in the event, or 0
    worth: Floats  # by query: one over the DCG of a perfect list


def _perceptron(linear: Floats, units: int, rng: np.random.Generator) -> Perceptron:
    inputs, outputs = linear.shape
    hidden = rng.standard_normal((inputs, units), np.float32) / np.float32(inputs**0.5)
    return Perceptron(hidden, np.zeros(units, np.float32), np.zeros((units, outputs), np.float32), linear)


def _rows(batches: Sequence[RankerExamples]) -> list[Floats]:
    """Their likeness, a row a neighbour, and their features, a row a candidate."""
    return [
        np.concatenate([batch.likeness[~batch.absent] for batch in batches]),
        np.concatenate([batch.features.reshape(-1, batch.features.shape[2]) for batch in batches]),
    ]


def widened(ranker: Ranker, batches: Sequence[RankerExamples]) -> Ranker:
    """Where the fitting on examples with recent events starts."""
    likeness, features = _rows(batches[:: 1 + len(batches) // 50])
    return ranker.widened(likeness[:, len(ranker.likeness_scale.mean) :], features[:, len(ranker.feature_scale.mean) :])


def untrained(batches: Sequence[RankerExamples]) -> Ranker:
    """A sensible blend of the FM and the most similar events, which is what a very short history is left with."""
    rng, sample = np.random.default_rng(0), batches[:: 1 + len(batches) // 50]
    likeness_scale, feature_scale = map(Scale.of, _rows(sample))
    attention = np.zeros((len(likeness_scale.mean), HEADS), np.float32)
    attention[1] = np.linspace(0, 2, HEADS)
    blend = np.zeros((HEADS + len(feature_scale.mean), 1), np.float32)
    blend[:HEADS], blend[HEADS] = 0.5 / HEADS, 0.5 * feature_scale.spread[0]
    ranker = Ranker(
        likeness_scale,
        feature_scale,
        _perceptron(attention, ATTENTION_UNITS, rng),
        _perceptron(blend, BLEND_UNITS, rng),
    )
    # One unit is always on, and gives the intercept.
    share = np.mean([np.mean(batch.gains > 0) for batch in sample]).clip(1e-3, 0.9)
    ranker.blend.hidden[:, 0], ranker.blend.bias[0], ranker.blend.out[0] = 0, 2, (np.log(share / (1 - share)) - 1) / 2
    return ranker


def weights_of(ranker: Ranker) -> list[Floats]:
    return [
        array for part in (ranker.attention, ranker.blend) for array in (part.hidden, part.bias, part.out, part.linear)
    ]


def _error(run: Pass, batch: RankerExamples) -> Floats:
    """The slope, by each logit, of a softmax loss over the list plus a logistic loss that makes scores chances."""
    shares = np.exp(run.logits - run.logits.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    listwise = shares * batch.gains.sum(axis=1, keepdims=True) - batch.gains
    pointwise = chance(run.logits) - np.minimum(batch.gains, 1)
    return np.asarray((listwise + pointwise) * batch.worth[:, None])


def gradients(ranker: Ranker, batch: RankerExamples) -> list[Floats]:
    """In the order of `weights_of`, for a batch that is already scaled."""
    run = ranker.run(batch.likeness, batch.features, batch.took_part, batch.absent)
    of_logits = _error(run, batch).reshape(-1, 1)
    of_units, of_inputs = ranker.blend.slopes(run.units, of_logits)
    of_votes = (of_inputs[:, :HEADS] / (run.votes + VOTE_FLOOR)).reshape(*run.logits.shape, HEADS)
    of_say = batch.took_part.transpose(0, 2, 1) @ of_votes
    of_heads = (run.say * (of_say - (run.say * of_say).sum(axis=1, keepdims=True))).reshape(-1, HEADS)
    of_attention_units, _ = ranker.attention.slopes(run.attention_units, of_heads)
    likeness = batch.likeness.reshape(len(of_heads), -1)
    return [
        gradient
        for inputs, units, by_units, by_outputs in (
            (likeness, run.attention_units, of_attention_units, of_heads),
            (run.inputs, run.units, of_units, of_logits),
        )
        for gradient in (inputs.T @ by_units, by_units.sum(axis=0), units.T @ by_outputs, inputs.T @ by_outputs)
    ]


def fit_ranker(ranker: Ranker, batches: Sequence[RankerExamples]) -> Ranker:
    """In place, by Adam with a rate that falls to nothing. Fewer batches mean fewer steps away from the start."""
    rng = np.random.default_rng(0)
    scaled = [
        replace(batch, likeness=ranker.likeness_scale(batch.likeness), features=ranker.feature_scale(batch.features))
        for batch in batches
    ]
    weights = weights_of(ranker)
    starts = [array.copy() for array in weights]
    means, squares = ([np.zeros_like(array) for array in weights] for _ in range(2))
    order = np.concatenate([rng.permutation(len(scaled)) for _ in range(EPOCHS)]).tolist()
    for step, index in enumerate(order):
        rate = RATE * (1 - step / len(order))
        found = gradients(ranker, scaled[index])
        for array, start, mean, square, gradient in zip(weights, starts, means, squares, found, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            array -= rate * (mean / (np.sqrt(square / (1 - 0.99 ** (step + 1))) + 1e-4) + PULL * (array - start))
    return ranker
