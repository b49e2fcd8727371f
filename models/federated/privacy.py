"""Differential privacy for each of a party's rows, against everybody else, the coordinator included.

Each sum that leaves the party gets Gaussian noise in proportion to the most that one row can change it.
"""

import warnings
from collections.abc import Iterable

import numpy as np
from pydantic import BaseModel

from purveyor.models.federated.perceptron import Floats

_ORDERS = [1 + 1.1**power / 100 for power in range(130)]  # of Renyi divergence, from 1.01 to 2,200


def epsilon(history: Iterable[tuple[float, int]], delta: float) -> float:
    """What Opacus's accountant makes of so many releases at each noise multiplier. Sampling gets no credit."""
    from opacus.accountants import RDPAccountant  # imports torch

    accountant = RDPAccountant()
    accountant.history = [(multiplier, 1.0, count) for multiplier, count in history]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that other orders might be tighter
        return float(accountant.get_epsilon(delta, alphas=_ORDERS))


class NoisySums(BaseModel):
    """The noisy sums that a party has sent in one run."""

    multiplier: float = 0  # of the noise, if the whole budget went on one release
    allowed: int = 0
    training: int = 0
    held_out: int = 0

    @property
    def history(self) -> list[tuple[float, int]]:
        """For the accountant. No row is both trained on and held out, so only the greater spending counts."""
        if self.held_out:
            return [(self.multiplier, self.held_out)]
        return [(self.multiplier * self.allowed**0.5, self.training)] if self.training else []


class Noise:
    """Spreads a run's budget evenly over `allowed` releases. Held-out rows spend theirs in one.

    It counts in `releases`, and goes on from there after a restart. Once the budget is spent, every sum is zero.
    """

    def __init__(self, budget: float, delta: float, allowed: int, releases: NoisySums) -> None:
        from scipy.optimize import brentq

        self.rng = np.random.default_rng()  # seeded by the system: noise that others could repeat would hide nothing
        self.releases = releases
        if not releases.allowed:
            releases.multiplier = 1.001 * brentq(lambda tried: epsilon([(tried, 1)], delta) - budget, 0.01, 1000)
            releases.allowed = allowed

    def add(self, sums: Floats, sensitivity: float, *, held_out: bool = False) -> Floats:
        made = self.releases
        if made.held_out if held_out else made.training >= made.allowed:
            return np.zeros_like(sums)
        made.held_out, made.training = made.held_out + held_out, made.training + (not held_out)
        deviation = sensitivity * made.multiplier * (1 if held_out else made.allowed**0.5)
        return (sums + self.rng.normal(0, deviation, sums.shape)).astype(np.float32)

    def counts(self, counts: Floats, sensitivity: float, *, held_out: bool = False) -> Floats:
        """Noisy histograms along the last axis. Their running totals are made to rise, so that no count is negative."""
        from scipy.optimize import isotonic_regression

        running = self.add(counts, sensitivity, held_out=held_out).cumsum(axis=-1)
        rising = np.apply_along_axis(lambda totals: isotonic_regression(totals).x, -1, running).clip(min=0)
        return np.diff(rising, prepend=0).astype(np.float32)
