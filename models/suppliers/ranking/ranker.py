"""The small network that blends the signals into one score.

It has two parts. Attention decides how much say each similar event gets, in several ways (heads) at once, and each
event votes for its participants. A perceptron then reads a candidate's votes beside its other features.
"""

from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from purveyor.models.suppliers.fm.model import Floats

HEADS = 4
VOTE_FLOOR = 0.01


@dataclass(frozen=True)
class Perceptron:
    """One hidden layer, beside a linear path from the inputs to the outputs."""

    hidden: Floats  # inputs by units
    bias: Floats
    out: Floats  # units by outputs
    linear: Floats  # inputs by outputs

    def forward(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The outputs and the hidden units, a row for each row of inputs."""
        units = inputs @ self.hidden
        units += self.bias
        np.maximum(units, 0, out=units)
        return units @ self.out + inputs @ self.linear, units

    def slopes(self, units: Floats, of_outputs: Floats) -> tuple[Floats, Floats]:
        """Carry a gradient back from the outputs, to the hidden units and to the inputs."""
        of_units = np.dot(of_outputs, self.out.T)
        of_units *= units > 0
        return of_units, of_units @ self.hidden.T + np.dot(of_outputs, self.linear.T)

    def widened(self, more: int) -> "Perceptron":
        """A copy with further inputs, which count for nothing."""
        below = (0, more), (0, 0)
        return Perceptron(np.pad(self.hidden, below), self.bias.copy(), self.out.copy(), np.pad(self.linear, below))


@dataclass(frozen=True)
class Scale:
    """Standardises features, and holds them to the range that training saw."""

    low: Floats
    high: Floats
    mean: Floats
    spread: Floats

    @classmethod
    def of(cls, features: Floats) -> Self:
        rows = features.reshape(-1, features.shape[-1])
        mean, spread = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64) + 0.05
        return cls(rows.min(axis=0), rows.max(axis=0), mean.astype(np.float32), spread.astype(np.float32))

    def __call__(self, features: Floats) -> Floats:
        return (np.minimum(np.maximum(features, self.low), self.high) - self.mean) / self.spread

    def widened(self, further: Floats) -> "Scale":
        """With further features, scaled by these samples of them."""
        return Scale(*map(np.concatenate, zip(astuple(self), astuple(Scale.of(further)), strict=True)))


@dataclass(frozen=True)
class Pass:
    """What one run of the network worked out. Rows are (queries x neighbours) or (queries x candidates)."""

    attention_units: Floats
    say: Floats  # queries by neighbours by heads; sums to 1 over the neighbours
    votes: Floats
    inputs: Floats  # the votes' logs, then the features
    units: Floats
    logits: Floats  # queries by candidates


@dataclass(frozen=True)
class Ranker:
    likeness_scale: Scale
    feature_scale: Scale
    attention: Perceptron
    blend: Perceptron

    def widened(self, likeness: Floats, features: Floats) -> "Ranker":
        """A copy that also takes the inputs about recent events, given samples of them, and as yet ignores them."""
        return Ranker(
            self.likeness_scale.widened(likeness),
            self.feature_scale.widened(features),
            self.attention.widened(likeness.shape[-1]),
            self.blend.widened(features.shape[-1]),
        )

    def run(self, likeness: Floats, features: Floats, took_part: Floats, absent: NDArray[np.bool_]) -> Pass:
        """The arguments are those of an Evidence, with the first two scaled."""
        queries = len(features)
        say, attention_units = self.attention.forward(likeness.reshape(-1, likeness.shape[2]))
        say = say.reshape(queries, -1, HEADS)
        say[absent] = -np.inf
        say = np.exp(say - say.max(axis=1, keepdims=True))
        say /= say.sum(axis=1, keepdims=True)
        votes = (took_part @ say).reshape(-1, HEADS)
        inputs = np.concatenate([np.log1p(votes / VOTE_FLOOR), features.reshape(len(votes), -1)], axis=1)
        logits, units = self.blend.forward(inputs)
        return Pass(attention_units, say, votes, inputs, units, logits.reshape(queries, -1))


def chance(logits: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))
