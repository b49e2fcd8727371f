"""Differential privacy for each of a party's items, against everybody else, the coordinator included.

Sums are whole numbers, and get Skellam noise: the difference of two Poisson draws, which stays Skellam when the
parties' noise is added up (Agarwal et al., "The Skellam Mechanism for Differentially Private Federated Learning").
At whole Renyi orders its privacy is that of Gaussian noise, but for a term in one over the variance. The scales of
`Task` keep that term within the margin of `multiplier_for`.
"""

import warnings
from collections.abc import Callable, Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from purveyor.schemas.federation import Enrolment

_ORDERS = sorted({*range(2, 64), *(round(64 * 1.1**power) for power in range(40))})


def epsilon(spent: float, delta: float) -> float:
    """By Opacus's accountant. `spent` adds up one over the square of each release's noise multiplier."""
    from opacus.accountants import RDPAccountant  # imports torch

    accountant = RDPAccountant()
    accountant.history = [(spent**-0.5, 1.0, 1)] if spent else []
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # that other orders might be tighter
        return float(accountant.get_epsilon(delta, alphas=_ORDERS))


@cache
def multiplier_for(budget: float, delta: float) -> float:
    """Of the noise, if the whole budget went on one release."""
    from scipy.optimize import brentq

    return 1.002 * float(brentq(lambda tried: epsilon(tried**-2, delta) - budget, 0.01, 1000))


def honest_parties(own: Enrolment, group: Iterable[Enrolment], threshold: int) -> int:
    """The fewest parties in any sum whose noise this party can count on, itself included.

    It counts only those whose terms are as strict as its own. They reckon with no more parties than it does, so each
    adds at least as much noise.
    """
    others = list(group)
    strict = sum(other.noise >= own.noise and other.colluders >= own.colluders for other in others)
    return max(1, strict - (len(others) - threshold) - own.colluders)


class Noise:
    """One run's budget. `record` is told the share of it that is spent, before the sums that spend it are returned."""

    def __init__(self, multiplier: float, spent: float = 0, record: Callable[[float], None] = lambda _: None) -> None:
        self.multiplier, self.spent, self._record = multiplier, spent, record

    def add(
        self, sums: NDArray[np.int64], sensitivity: float, share: float, honest: int, kept: float = 0
    ) -> NDArray[np.int64]:
        """Spend `share` of the budget on these sums, with one in `honest` parts of the noise that this takes.

        If that would leave less than `kept`, the result is the noise alone, which the other parties still count on.
        """
        if self.spent + share + kept > 1 + 1e-9:
            sums = np.zeros_like(sums)
        else:
            self.spent += share
            self._record(self.spent)
        variance = (sensitivity * self.multiplier) ** 2 / share / honest
        draws = np.random.default_rng().poisson(variance / 2, (2, *sums.shape))  # seeded by the system
        noisy: NDArray[np.int64] = sums + draws[0] - draws[1]
        return noisy
