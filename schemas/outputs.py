"""The messages that Purveyor publishes. The jobs build plain dicts for speed; tests hold them to these models."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

VERSION_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"  # a model's version becomes a file name


class Output(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Answer(Output):
    id: str
    """Derived from the input, so a repeated delivery has the same id."""
    model_version: str | None
    """Null when no model was used."""
    basis: str
    """`model`, or the name of the plain rule that answered."""


class RankedSupplier(Output):
    supplier_id: str
    name: str | None = None
    score: float
    reasons: list[str]


class LotRanking(Output):
    lot_id: str
    suppliers: list[RankedSupplier]
    note: str | None = None


class SupplierRanking(Answer):
    """The suppliers to invite to an event, best first."""

    event_id: str
    suppliers: list[RankedSupplier]
    lots: list[LotRanking] | None = None
    note: str | None = None
    """What a reader should know: that the list is a guess or is short, or that a name matched nobody."""


class RecommendedItem(Output):
    item_id: str
    name: str | None = None
    score: float
    quantity: float | None = None
    """What this buyer usually orders of it, or else what other buyers do; null if unknown."""
    available: float | None = None
    """Units in stock and not reserved, over all locations; null if its stock is unknown."""
    reasons: list[str]


class ItemRecommendation(Answer):
    """What a buyer is likely to need, best first."""

    buyer_id: str
    new_items: list[RecommendedItem]
    """Items that this buyer has never ordered."""
    next_order: list[RecommendedItem]
    """The likely contents of the next order, repeats included."""


Severity = Literal["low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


class BackorderAlert(Answer):
    """An item at a location became likely to go on backorder, or stopped being so."""

    sku: str
    location: str | None
    status: Literal["firing", "resolved"]
    probability: float
    severity: Severity
    as_of: datetime
    reasons: list[str]
    days_of_cover: float | None = None
    """How long the stock lasts at the expected demand; null if demand is unknown or zero."""
    shortfall: float | None = None
    """Units of demand within the lead time that stock and deliveries on their way do not cover."""
    suppliers: list[RankedSupplier] | None = None
    """Who is best placed to supply it, where the SKU is in the `items` catalogue."""


class ModelRelease(Output):
    """The version of a model that workers should now serve."""

    id: str
    kind: str
    version: Annotated[str, Field(pattern=VERSION_PATTERN)]
    at: datetime
    reason: str


class DeadLetter(Output):
    """An input that could not be answered, whole, with where it came from and why."""

    id: str
    topic: str
    partition: int
    offset: int
    at: datetime
    """The time of the Kafka record."""
    stage: Literal["decode", "model"]
    reason: str
    key: str | None
    """Base64."""
    value: str | None
    """Base64. Null for a tombstone, or if the letter would be too large for its topic, as `reason` then says."""
    headers: list[tuple[str, str | None]]
    """Names, and values in Base64."""
