"""The network's inputs: each feature cut into linear pieces, at knots taken from the parties' summed histograms."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from purveyor.models.backorder.features import GRID, OWN, features
from purveyor.models.backorder.snapshots import COLUMNS, Floats

QUANTILES = np.array([0.002, 0.05, 0.3, 0.7, 0.95, 0.998])  # where a feature's knots are; equal ones merge
KNOWN = (-41.0, -40.0)  # a piece below every value, as the log of the lowest amount allowed is -35


@dataclass(frozen=True)
class Encoding:
    """Input i rises by `gain[i]`, from `-centre[i]`, as feature `source[i]` goes from `low[i]` to `high[i]`.

    An unknown value counts as `low`. A further piece for each column, KNOWN, tells the two apart.
    """

    source: NDArray[np.int64]
    low: Floats
    high: Floats
    gain: Floats
    centre: Floats
    raw: NDArray[np.bool_]  # one flag: the pieces are of the columns as they are, as in the paper's recipe

    @classmethod
    def from_shares(cls, shares: Floats) -> Self:
        """Put the knots at quantiles. `shares` is [NAMES, GRID], the share of rows in each bin."""
        pieces = []
        for source in np.flatnonzero(shares.sum(axis=1) > 0):
            running = np.cumsum(shares[source])
            knots = np.unique(GRID[np.searchsorted(running, running[-1] * QUANTILES)])
            # Weight decay would favour features with many pieces over a flag, which has one.
            spans = [(a, b, (8 / (len(knots) - 1)) ** 0.5) for a, b in pairwise(knots)]
            for a, b, gain in [(*KNOWN, 1)] * bool(source in OWN) + spans:
                pieces.append((source, a, b, gain, gain * shares[source] @ np.clip((GRID - a) / (b - a), 0, 1)))
        source, low, high, gain, centre = np.array(pieces, np.float32).T.copy()
        return cls(source.astype(np.int64), low, high, gain, centre, np.array([False]))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, NDArray[Any]]) -> Self:
        return cls(*(tensors[name] for name in cls.__dataclass_fields__))

    @property
    def unseen(self) -> NDArray[np.bool_]:
        """The columns that no training row had. They are read as unknown."""
        return np.isin(np.arange(len(COLUMNS)), self.source, invert=True)

    def values(self, x: Floats, unseen: NDArray[np.bool_]) -> Floats:
        """[rows, INPUTS] to [inputs, rows]: the value of each input's feature."""
        return (x.T if self.raw[0] else features(x, unseen))[self.source]

    def __call__(self, x: Floats) -> Floats:
        """[rows, INPUTS] to [inputs, rows]."""
        inputs = self.values(x, self.unseen)
        inputs -= self.low[:, None]
        inputs *= 1 / (self.high - self.low)[:, None]
        np.fmax(inputs, 0, out=inputs)
        np.minimum(inputs, 1, out=inputs)
        inputs *= self.gain[:, None]
        inputs -= self.centre[:, None]
        return inputs
