"""Fits the ranker on events that its signals had not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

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
    gains: Floats  # queries by candidates: the weight of its part in the event, or 0
    worth: Floats  # by query: one over the DCG of a perfect list


def _perceptron(linear: Floats, units: int, rng: np.random.Generator) -> Perceptron:
    inputs, outputs = linear.shape
    hidden = rng.standard_normal((inputs, units), np.float32) / np.float32(inputs**0.5)
    return Perceptron(hidden, np.zeros(units, np.float32), np.zeros((units, outputs), np.float32), linear)


def untrained(lessons: Sequence[RankerExamples]) -> Ranker:
    """A sensible blend of the FM and the most similar events, which is what a very short history is left with."""
    rng, sample = np.random.default_rng(0), lessons[:: 1 + len(lessons) // 50]
    likeness_scale, feature_scale = (
        Scale.of(np.concatenate([array.reshape(-1, array.shape[2]) for array in arrays]))
        for arrays in ([lesson.likeness for lesson in sample], [lesson.features for lesson in sample])
    )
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
    share = np.mean([np.mean(lesson.gains > 0) for lesson in sample]).clip(1e-3, 0.9)
    ranker.blend.hidden[:, 0], ranker.blend.bias[0], ranker.blend.out[0] = 0, 2, (np.log(share / (1 - share)) - 1) / 2
    return ranker


def weights_of(ranker: Ranker) -> list[Floats]:
    return [
        array for part in (ranker.attention, ranker.blend) for array in (part.hidden, part.bias, part.out, part.linear)
    ]


def _error(run: Pass, lesson: RankerExamples) -> Floats:
    """The slope, by each logit, of a softmax loss over the list plus a logistic loss that makes scores chances."""
    shares = np.exp(run.logits - run.logits.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    listwise = shares * lesson.gains.sum(axis=1, keepdims=True) - lesson.gains
    pointwise = chance(run.logits) - np.minimum(lesson.gains, 1)
    return np.asarray((listwise + pointwise) * lesson.worth[:, None])


def gradients(ranker: Ranker, lesson: RankerExamples) -> list[Floats]:
    """In the order of `weights_of`, for a lesson that is already scaled."""
    run = ranker.run(lesson.likeness, lesson.features, lesson.took_part)
    of_logits = _error(run, lesson).reshape(-1, 1)
    of_units, of_inputs = ranker.blend.slopes(run.units, of_logits)
    of_votes = (of_inputs[:, :HEADS] / (run.votes + VOTE_FLOOR)).reshape(*run.logits.shape, HEADS)
    of_say = lesson.took_part.transpose(0, 2, 1) @ of_votes
    of_heads = (run.say * (of_say - (run.say * of_say).sum(axis=1, keepdims=True))).reshape(-1, HEADS)
    of_attention_units, _ = ranker.attention.slopes(run.attention_units, of_heads)
    likeness = lesson.likeness.reshape(len(of_heads), -1)
    return [
        gradient
        for inputs, units, by_units, by_outputs in (
            (likeness, run.attention_units, of_attention_units, of_heads),
            (run.inputs, run.units, of_units, of_logits),
        )
        for gradient in (inputs.T @ by_units, by_units.sum(axis=0), units.T @ by_outputs, inputs.T @ by_outputs)
    ]


def fit_ranker(lessons: Sequence[RankerExamples]) -> Ranker:
    """Adam, with a rate that falls to nothing. Fewer lessons mean fewer steps away from the untrained blend."""
    ranker, rng = untrained(lessons), np.random.default_rng(0)
    scaled = [
        replace(lesson, likeness=ranker.likeness_scale(lesson.likeness), features=ranker.feature_scale(lesson.features))
        for lesson in lessons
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
