"""A schema as a registry holds it, and what is made of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

Transcode = Callable[[Sequence[bytes]], list[bytes]]
"""Turns messages of one schema into JSON. One that does not follow the schema becomes `Unreadable`."""


@dataclass(frozen=True)
class Schema:
    kind: str  # AVRO, PROTOBUF or JSON
    text: str
    references: dict[str, str]  # the text of each schema that it needs, by name, after those that that one needs


class BadSchema(ValueError):
    """No message of this schema can be read."""


class Unreadable(bytes):
    """Stands in a message's place, and holds the reason. It is never valid JSON."""

    @classmethod
    def because(cls, reason: str) -> "Unreadable":
        return cls(b"it " + reason[:300].encode(errors="replace"))


def decimal(digits: int, scale: int) -> float | int:
    """A whole number stays one, as it may be an id."""
    return float(f"{digits}e{-scale}") if scale else digits


def shortest(single: float) -> float:
    """A 32-bit float as it was typed: 0.1, and not 0.10000000149."""
    return float(str(np.float32(single)))
