"""Settings of backorder alerts."""

from typing import Literal, Self

from pydantic import Field, model_validator

from purveyor.schemas.settings.group import Group


class BackorderSettings(Group):
    """The `[backorder]` section."""

    threshold: float | None = Field(None, gt=0, le=1)
    """The probability at which an alert fires. If unset, the one with the best F1 on held-out rows in stock."""
    cost_ratio: float | None = Field(None, gt=0, allow_inf_nan=False)
    """How many false alerts cost as much as one missed backorder. It sets the threshold to 1 / (1 + ratio)."""
    horizon_days: float = Field(35, ge=0, le=3650)
    """A snapshot with no outcome is labelled by the item's snapshots in this many days after it; 0 labels none."""
    service_level: float = Field(0.95, ge=0.5, lt=1)
    """The chance that an order covers demand until the next one arrives.

    In costs, it is that of a missing unit, over that plus the cost of holding a unit for one review.
    """
    review_days: float = Field(7, gt=0, le=3650)
    """The time from one order to the next."""
    lead_time_days: float | None = Field(None, gt=0, le=3650)
    """The lead time of items that have none in their snapshots or on `items`. If unset, they get no order quantity."""
    paper_network: Literal["8-4-2", "single-layer"] = "8-4-2"
    """Which of the paper's two networks `--recipe paper` trains."""

    @model_validator(mode="after")
    def _one_threshold(self) -> Self:
        if self.threshold is not None and self.cost_ratio is not None:
            raise ValueError("set threshold or cost_ratio, not both")
        return self
