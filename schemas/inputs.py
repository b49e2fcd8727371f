"""The messages that users publish. Their rules are written here and nowhere else."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from purveyor.schemas import limits
from purveyor.schemas.fields import Amount, Id, Ids, K, Label, Labels, Number, Text, Time


class Message(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, use_attribute_docstrings=True, defer_build=True)


class Requirements(Message):
    """Conditions that a supplier must meet to be listed."""

    regions: Labels | None = None
    """The supplier serves at least one of these."""
    capabilities: Labels | None = None
    """The supplier has all of these."""
    include: Ids | None = None
    """Suppliers to list whatever their score, unless blocked or excluded, by id or name."""
    exclude: Ids | None = None
    """Suppliers never to list, by id or name."""


class Lot(Message):
    """A part of an event that can be awarded by itself. What it leaves out is the event's."""

    lot_id: Id | None = None
    """Its position, from 1, if missing."""
    description: Text | None = None
    category: Label | None = None
    region: Label | None = None
    value: Number | None = None
    requirements: Requirements | None = None
    participants: Ids | None = None
    winners: Ids | None = None


class SupplierName(Message):
    supplier_id: Id
    name: Label


class ProcurementEvent(Message):
    """A tender, auction or request for quotations."""

    event_id: Id
    purchaser_id: Id
    description: Text
    """What is being bought, in any language."""
    created_at: Time | None = None
    category: Label | None = None
    region: Label | None = None
    timezone: Label | None = None
    auction_type: Label | None = None
    value: Number | None = None
    """The estimated value, in one currency throughout."""
    lots: Annotated[list[Lot], Field(max_length=limits.LOTS)] | None = None
    requirements: Requirements | None = None
    k: K | None = None
    """How many suppliers to list; ten if missing."""
    invited: Ids | None = None
    """Suppliers that were invited."""
    participants: Ids | None = None
    """Suppliers that bid."""
    winners: Ids | None = None
    """Suppliers that were awarded a contract."""
    fulfilled: Ids | None = None
    """Suppliers that delivered on their contract."""
    supplier_names: Annotated[list[SupplierName], Field(max_length=limits.LIST_LENGTH)] | None = None
    """What those suppliers are called, where the directory does not say."""


class Participation(Message):
    """One supplier's part in an event. It may come before or after the event."""

    event_id: Id
    supplier_id: Id
    status: Literal["invited", "bid", "awarded", "fulfilled"]
    at: Time | None = None
    supplier_name: Label | None = None
    """What the supplier is called, where the directory does not say."""


class Supplier(Message):
    """An entry in the supplier directory."""

    supplier_id: Id
    name: Text | None = None
    description: Text | None = None
    regions: Labels | None = None
    capabilities: Labels | None = None
    blocked: bool | None = None
    """True blocks the supplier, so that it is never listed, and false lifts a block. If missing, a block stays."""


class SupplierDecision(Message):
    """A block, the lifting of one, or a merge. It holds whatever later happens to the directory."""

    supplier_id: Id
    blocked: bool | None = None
    """True blocks the supplier, and false lifts a block."""
    same_as: Id | None = None
    """For a merge, the id to keep: this supplier is a duplicate of that one. A tombstone undoes the merge."""
    at: Time | None = None
    reason: Label | None = None

    @model_validator(mode="after")
    def _one_decision(self) -> Self:
        if (self.blocked is None) == (self.same_as is None):
            raise ValueError("give either `blocked` or `same_as`")
        return self


class OrderLine(Message):
    item_id: Id
    quantity: Number = 1


class Order(Message):
    """What a buyer ordered at one time."""

    buyer_id: Id
    lines: Annotated[list[OrderLine], Field(min_length=1, max_length=limits.LIST_LENGTH)]
    ordered_at: Time | None = None
    order_id: Id | None = None
    location: Label | None = None
    """The location that serves it. Each line is demand there for the SKU that equals its `item_id`."""
    k: K | None = None
    """How many items to list; ten if missing."""


class Ingredient(Message):
    category: Label
    item_id: Id | None = None


class Product(Message):
    """Something that a buyer makes and sells, such as a dish."""

    buyer_id: Id
    product_id: Id
    name: Text
    listed_at: Time | None = None
    ingredients: Annotated[list[Ingredient], Field(max_length=limits.LIST_LENGTH)] | None = None
    k: K | None = None
    """How many items to list; ten if missing."""


class Item(Message):
    """An entry in the catalogue that buyers order from."""

    item_id: Id
    name: Text
    category: Label | None = None
    supplier_id: Label | None = None
    """Whom it is bought from, where its snapshots do not say."""
    lead_time: Amount | None = None
    """Weeks from ordering to delivery, where its snapshots do not say."""
    unit_cost: Amount | None = None
    """What a unit costs to buy, in one currency throughout."""
    unit_price: Amount | None = None
    """What a unit sells for."""
    min_order: Amount | None = None
    """The fewest units that the supplier will sell at once."""
    pack_size: Amount | None = None
    """Orders are whole multiples of this many units."""
    discontinued: bool | None = None
    """It gets no alerts and is not ordered, at any location."""


class Buyer(Message):
    """A description of a buyer."""

    buyer_id: Id
    profile: Text


class InventorySnapshot(Message):
    """The stock of one item at one location. A missing column is unknown, not zero."""

    sku: Id
    national_inv: Number
    """Units in stock; negative when oversold."""
    location: Label | None = None
    as_of: Time | None = None
    lead_time: Amount | None = None
    """Weeks from ordering to delivery."""
    in_transit_qty: Number | None = None
    """Units on their way."""
    forecast_3_month: Number | None = None
    """Units of demand expected in the next 3 months."""
    forecast_6_month: Number | None = None
    forecast_9_month: Number | None = None
    sales_1_month: Number | None = None
    """Units sold in the last month."""
    sales_3_month: Number | None = None
    sales_6_month: Number | None = None
    sales_9_month: Number | None = None
    min_bank: Number | None = None
    """The least stock that should be held."""
    potential_issue: bool | None = None
    """A problem with the source is known."""
    pieces_past_due: Number | None = None
    """Units overdue from the source."""
    perf_6_month_avg: Number | None = None
    """The source's performance, from 0 to 1; a negative number means unknown."""
    perf_12_month_avg: Number | None = None
    local_bo_qty: Number | None = None
    """Units already on backorder."""
    deck_risk: bool | None = None
    oe_constraint: bool | None = None
    ppap_risk: bool | None = None
    stop_auto_buy: bool | None = None
    rev_stop: bool | None = None
    reserved_qty: Number | None = None
    """Units of `national_inv` that are promised to customers."""
    supplier_id: Label | None = None
    """Whom it is bought from."""
    discontinued: bool | None = None
    """It retires the item at this location, as a tombstone does: its alert closes and its past is forgotten."""
    went_on_backorder: bool | None = None
    """The outcome, where it is known."""


class PurchaseOrder(Message):
    """One line of an order that was placed with a supplier."""

    order_id: Id
    sku: Id
    quantity: Amount
    location: Label | None = None
    """Where it is to be delivered."""
    due_at: Time | None = None
    supplier_id: Label | None = None
    received: Amount | None = None
    """Units that have arrived, or true for all of them."""

    @field_validator("received", mode="before")
    @classmethod
    def _all_or_none(cls, received: object, info: ValidationInfo) -> object:
        return info.data.get("quantity", 0) * received if isinstance(received, bool) else received


class BackorderOutcome(Message):
    """Whether an item went on backorder after a snapshot."""

    sku: Id
    went_on_backorder: bool
    location: Label | None = None
    as_of: Time | None = None
    """It labels the item's latest snapshot at or before this time."""
