"""The messages that Purveyor publishes. The jobs build plain dicts for speed; tests hold them to these models."""

from datetime import date, datetime
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

VERSION_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"  # a model's version becomes a file name


class Output(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


class Answer(Output):
    id: str
    """The same if Kafka delivers the input again. An event or order that is published again gets a new one."""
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
Change = Literal["opened", "worsened", "eased", "closed"]


class Transfer(Output):
    location: str
    """Where to take it from."""
    quantity: float


class BackorderAlert(Answer):
    """An item at a location is out of stock or likely to run out, became more or less so, or stopped being so."""

    sku: str
    location: str | None
    status: Literal["firing", "resolved"]
    probability: float
    severity: Severity
    as_of: datetime
    reasons: list[str]
    change: Change | None = None
    """What this message tells of. Null in `score`, which judges each row by itself."""
    notice: int | None = None
    """It rises when the item's alert opens or worsens. A snooze lasts only while it stays the same."""
    name: str | None = None
    """From `items`."""
    out_of_stock: bool = False
    """No unit is free, and the item is wanted."""
    stale: bool = False
    """The item has stopped reporting, by its own rhythm."""
    stock: float | None = None
    """Units in stock, less those that are reserved."""
    daily_demand: float | None = None
    """Units a day; null if unknown."""
    days_of_cover: float | None = None
    """How long the stock lasts at the expected demand; null if demand is unknown or zero."""
    shortfall: float | None = None
    """Units of demand within the lead time that stock, and deliveries once they arrive, do not cover."""
    runs_out_on: date | None = None
    """With open purchase orders counted from their due dates."""
    order_by: date | None = None
    """The last day on which a new order arrives before the item runs out."""
    too_late: bool | None = None
    """`order_by` is before the snapshot."""
    expedite: str | None = None
    """The `order_id` of a purchase order that comes after the item runs out."""
    order_quantity: float | None = None
    """Units to order now, beyond those on order; null if demand or the lead time is unknown."""
    supplier_id: str | None = None
    """Whom it is bought from."""
    unit_cost: float | None = None
    value_at_risk: float | None = None
    """`shortfall` at the item's `unit_price`, or else its `unit_cost`."""
    transfer: Transfer | None = None
    """Units that another location can spare."""
    note: str | None = None
    """What is unknown, and what to publish to get the advice that is missing."""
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
