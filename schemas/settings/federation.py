"""Settings of federated training."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from purveyor.schemas.federation import Aggregation
from purveyor.schemas.settings.group import Group
from purveyor.schemas.settings.security import KafkaSecurity


class FederationSettings(Group):
    """The `[federation]` section."""

    roster: Path | None = None
    """The file of the members' public keys."""
    key: Path | None = None
    """This member's private key, from `purveyor federate keygen`. With both set, the trainer joins the federation."""
    kafka: str | None = None
    """The bootstrap servers of the federation's topics, if they are not on your own cluster."""
    kafka_security: KafkaSecurity = KafkaSecurity()
    """For `federation.kafka`, which never gets your own cluster's credentials."""
    prefix: str | None = Field(None, pattern=r"^[A-Za-z0-9._-]{0,200}$")
    """The prefix of the federation's topics, if it is not your own."""
    rounds: int | None = Field(None, ge=1, le=10_000)
    """Training rounds in a run. If unset, 150, or 10 for the paper's recipe."""
    aggregation: Aggregation = "secure"
    """How the coordinator combines updates. Under `secure` it sees only their sum; the others check each update."""
    trust_coordinator: bool = False
    """Whether this party also joins runs in which the coordinator sees its own update."""
    quorum: int | None = Field(None, ge=1)
    """The fewest parties in a sum. If unset, 3 at a party, and more than half of the roster at the coordinator."""
    deadline: float = Field(30, gt=0)
    """Seconds that a step of a round waits for the other parties once it has a quorum."""
    opening_deadline: float = Field(120, gt=0)
    """Seconds that a new run waits for the other parties once it has a quorum."""
    epsilon: float | None = Field(None, ge=0.1, le=1000)
    """A party's differential privacy budget for one run, for each of its items. If unset, it adds no noise."""
    lifetime_epsilon: float | None = Field(None, ge=0.1)
    """The budget for all runs together. The party joins no run that would pass it. If unset, four times `epsilon`."""
    delta: float = Field(1e-6, gt=0, lt=1)
    """The delta at which epsilon is stated."""
    colluders: int = Field(1, ge=0)
    """The parties share the noise. Epsilon holds even if this many of the others side with the coordinator."""

    @model_validator(mode="after")
    def _cap_needs_a_budget(self) -> Self:
        if self.lifetime_epsilon is not None and self.lifetime_epsilon < (self.epsilon or float("inf")):
            raise ValueError("lifetime_epsilon needs an epsilon for one run that is no greater")
        return self
