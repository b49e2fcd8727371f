"""Settings of backorder alerts."""

from typing import Literal, Self

from pydantic import Field, model_validator

from purveyor.schemas.settings.group import Group


class BackorderSettings(Group):
    """The `[backorder]` section."""

    threshold: float | None = Field(None, gt=0, le=1)
    """The probability at which an alert fires. If unset, the one that flags the riskiest 1% of validation rows."""
    cost_ratio: float | None = Field(None, gt=0, allow_inf_nan=False)
    """How many false alerts cost as much as one missed backorder. It sets the threshold to 1 / (1 + ratio)."""
    horizon_days: float = Field(35, ge=0, le=3650)
    """A snapshot with no outcome is labelled by the item's snapshots in this many days after it; 0 labels none."""
    paper_network: Literal["8-4-2", "single-layer"] = "8-4-2"
    """Which of the paper's two networks `--recipe paper` trains."""

    @model_validator(mode="after")
    def _one_threshold(self) -> Self:
        if self.threshold is not None and self.cost_ratio is not None:
            raise ValueError("set threshold or cost_ratio, not both")
        return self
