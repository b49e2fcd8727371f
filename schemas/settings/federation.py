"""Settings of federated training."""

from pydantic import Field

from purveyor.schemas.federation import Aggregation
from purveyor.schemas.settings.group import Group


class FederationSettings(Group):
    """The `[federation]` section."""

    rounds: int | None = Field(None, ge=1, le=10_000)
    """Training rounds in a run. If unset, 150, or 10 for the paper's recipe."""
    aggregation: Aggregation = "mean"
    """How the coordinator combines updates. The mean is weighted by sample count, with each party's pull bounded."""
    epsilon: float | None = Field(None, ge=0.1, le=1000)
    """A party's differential privacy budget for one run, for each of its rows. If unset, it adds no noise."""
    delta: float = Field(1e-6, gt=0, lt=1)
    """The delta at which epsilon is stated."""
