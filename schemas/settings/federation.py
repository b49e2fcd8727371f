"""Settings of federated training."""

from pathlib import Path

from pydantic import Field

from purveyor.schemas.federation import Aggregation
from purveyor.schemas.settings.group import Group
from purveyor.schemas.settings.security import KafkaSecurity


class FederationSettings(Group):
    """The `[federation]` section."""

    roster: Path | None = None
    """The file of the members' public keys. With it set, the trainer learns backorders through the federation."""
    key: Path | None = None
    """This member's private key, from `purveyor federate keygen`."""
    kafka: str | None = None
    """The bootstrap servers of the federation's topics, if they are not on your own cluster."""
    kafka_security: KafkaSecurity = KafkaSecurity()
    """For `federation.kafka`, which never gets your own cluster's credentials."""
    prefix: str | None = Field(None, pattern=r"^[A-Za-z0-9._-]{0,200}$")
    """The prefix of the federation's topics, if it is not your own."""
    rounds: int | None = Field(None, ge=1, le=10_000)
    """Training rounds in a run. If unset, 150, or 10 for the paper's recipe."""
    aggregation: Aggregation = "mean"
    """How the coordinator combines updates. The mean is weighted by sample count, with each party's pull bounded."""
    quorum: int | None = Field(None, ge=1)
    """The fewest parties with which a round goes on. If unset, more than half of the roster."""
    deadline: float = Field(30, gt=0)
    """Seconds that a round waits for the other parties once it has a quorum."""
    epsilon: float | None = Field(None, ge=0.1, le=1000)
    """A party's differential privacy budget for one run, for each of its rows. If unset, it adds no noise."""
    delta: float = Field(1e-6, gt=0, lt=1)
    """The delta at which epsilon is stated."""
