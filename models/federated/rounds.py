"""What passes between a coordinator and a party in a round, in one process or over Kafka."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from purveyor.schemas.federation import MOST_MASKING, Plan, Stage

Tensors = dict[str, NDArray[Any]]
Sums = NDArray[np.floating]

LARGEST = 2**31 // (MOST_MASKING + 1)  # of one party's whole numbers, so that the total of all fits 32 bits
_STEEPEST = 2  # of a row's mean gradient, in any one weight


@dataclass(frozen=True)
class Task:
    plan: Plan
    round: int
    tensors: Tensors

    @property
    def stage(self) -> Stage:
        return self.plan.stage(self.round)

    @property
    def scale(self) -> float:
        """Masks and noise are whole numbers, so sums are sent in multiples of one over this power of two."""
        if self.plan.private:  # privacy rests on it, so it is not the coordinator's to choose
            return 2.0**13 if self.stage == "train" else 2.0**4
        if self.stage != "train":
            return 1
        return float(2 ** np.floor(np.log2(LARGEST / _STEEPEST / self.tensors["rows"][0])))

    def whole(self, sums: Sums) -> NDArray[np.int64]:
        scaled = np.nan_to_num(sums.astype(np.float64) * self.scale)
        return np.rint(scaled).clip(-LARGEST, LARGEST).astype(np.int64)


@dataclass(frozen=True)
class Update:
    rows: int
    values: Sums  # over the rows

    @classmethod
    def total(cls, updates: Collection[Self]) -> Self:
        return cls(sum(each.rows for each in updates), np.sum([each.values for each in updates], axis=0))

    def words(self, task: Task) -> NDArray[np.uint32]:
        """The vector that is masked. Noise may wrap around here, and must: clipping it would weaken the sum's."""
        return np.append(np.rint(self.values * task.scale).astype(np.int64), min(self.rows, LARGEST)).astype(np.uint32)

    @classmethod
    def from_words(cls, words: NDArray[np.uint32], task: Task, shape: tuple[int, ...]) -> Self:
        signed = words.view(np.int32)
        return cls(max(1, int(signed[-1])), (signed[:-1] / task.scale).reshape(shape))
