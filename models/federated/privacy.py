"""Differential privacy for each of a party's rows, against everybody else, the coordinator included.

Each sum that leaves the party gets Gaussian noise in proportion to the most that one row can change it.
"""

import warnings
from collections.abc import Iterable

import numpy as np

from purveyor.models.federated.perceptron import Floats
from purveyor.schemas.errors import UserError

_ORDERS = [1 + 1.1**power / 100 for power in range(130)]  # of Renyi divergence, from 1.01 to 2,200


def epsilon(releases: Iterable[tuple[float, int]], delta: float) -> float:
    """What Opacus's accountant makes of so many releases at each noise multiplier. Sampling gets no credit."""
    from opacus.accountants import RDPAccountant  # imports torch

    accountant = RDPAccountant()
    accountant.history = [(multiplier, 1.0, count) for multiplier, count in releases if count]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that other orders might be tighter
        return float(accountant.get_epsilon(delta, alphas=_ORDERS))


class Noise:
    """A budget, spread evenly over a run's releases. Held-out rows are other rows, and spend theirs in one."""

    def __init__(self, budget: float, delta: float, releases: int) -> None:
        from scipy.optimize import brentq

        self.rng = np.random.default_rng()  # seeded by the system: noise that others could repeat would hide nothing
        self._single = 1.001 * brentq(lambda multiplier: epsilon([(multiplier, 1)], delta) - budget, 0.01, 1000)
        self._multiplier = self._single * releases**0.5
        self._delta = delta
        self._allowed, self._made = {False: releases, True: 1}, {False: 0, True: 0}

    @property
    def spent(self) -> float:
        training, held_out = (self._multiplier, self._made[False]), (self._single, self._made[True])
        return max(epsilon([training], self._delta), epsilon([held_out], self._delta))

    def add(self, sums: Floats, sensitivity: float, *, held_out: bool = False) -> Floats:
        if self._made[held_out] >= self._allowed[held_out]:
            raise UserError("The coordinator asked for more than the run's plan, and the privacy budget is spent.")
        self._made[held_out] += 1
        deviation = sensitivity * (self._single if held_out else self._multiplier)
        return (sums + self.rng.normal(0, deviation, sums.shape)).astype(np.float32)

    def counts(self, counts: Floats, sensitivity: float, *, held_out: bool = False) -> Floats:
        """Noisy histograms along the last axis. Their running totals are made to rise, so that no count is negative."""
        from scipy.optimize import isotonic_regression

        running = self.add(counts, sensitivity, held_out=held_out).cumsum(axis=-1)
        rising = np.apply_along_axis(lambda totals: isotonic_regression(totals).x, -1, running).clip(min=0)
        return np.diff(rising, prepend=0).astype(np.float32)
