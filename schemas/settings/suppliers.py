"""Settings of supplier shortlists."""

from pydantic import Field

from purveyor.schemas.settings.group import Group


class SupplierSettings(Group):
    """The `[suppliers]` section."""

    diversity: float = Field(0, ge=0, le=1)
    """How much a supplier's score is cut for being like one that is higher on the list; 0 ranks by score alone."""
    newcomer_slots: int = Field(0, ge=0)
    """Places on each list, up to half of it, that are kept for the best newcomers."""
    newcomer_events: int = Field(2, ge=0)
    """A supplier is a newcomer until it has taken part in more events than this."""
    invited_weight: float = Field(0.3, gt=0, le=100)
    """How much an invitation that led to no bid counts in training, where a bid counts 1."""
    awarded_weight: float = Field(1.25, gt=0, le=100)
    """The same, for a contract awarded."""
    fulfilled_weight: float = Field(1.5, gt=0, le=100)
    """The same, for a contract fulfilled."""
    recent_events: int = Field(20_000, ge=0, le=1_000_000)
    """So many of the latest events are kept, so that their outcomes count before the next training."""
    paper_language: str = "en"
    """The ISO 639-1 code of the language that `--recipe paper` lemmatises. The default recipe needs none."""
