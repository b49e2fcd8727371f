"""What passes between a coordinator and a party in a round, in one process or over Kafka."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from purveyor.models.federated.perceptron import Floats
from purveyor.schemas.federation import Plan, Stage

Tensors = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Task:
    plan: Plan
    round: int
    tensors: Tensors

    @property
    def stage(self) -> Stage:
        return self.plan.stage(self.round)


@dataclass(frozen=True)
class Update:
    rows: int
    values: Floats  # sums over the party's rows
