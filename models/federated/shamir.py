"""Shamir's secret sharing over the integers modulo a prime. Shares are numbered from 1.

PyCryptodome's splits only 16 bytes, and takes milliseconds where this takes microseconds. A party splits two secrets
in every round.
"""

from collections.abc import Mapping
from functools import lru_cache
from math import prod
from secrets import randbelow

SIZE = 32  # bytes of a secret, and of a share
_PRIME = 2**255 - 19


def new_secret() -> bytes:
    return randbelow(_PRIME).to_bytes(SIZE, "little")


def split(secret: bytes, count: int, threshold: int) -> list[bytes]:
    """Shares 1 to `count`. Any `threshold` of them give the secret, and fewer say nothing about it."""
    coefficients = [*(randbelow(_PRIME) for _ in range(threshold - 1)), int.from_bytes(secret, "little")]
    shares = []
    for number in range(1, count + 1):
        value = 0
        for coefficient in coefficients:
            value = value * number + coefficient
        shares.append((value % _PRIME).to_bytes(SIZE, "little"))
    return shares


def join(shares: Mapping[int, bytes]) -> bytes:
    weights = _lagrange(tuple(shares))
    value = sum(
        weight * int.from_bytes(share, "little") for weight, share in zip(weights, shares.values(), strict=True)
    )
    return (value % _PRIME).to_bytes(SIZE, "little")


@lru_cache(8)
def _lagrange(numbers: tuple[int, ...]) -> list[int]:
    """The weights that give a polynomial's value at 0 from its values at these numbers."""
    weights = []
    for number in numbers:
        others = [other for other in numbers if other != number]
        weights.append(prod(others) * pow(prod(other - number for other in others), -1, _PRIME) % _PRIME)
    return weights
