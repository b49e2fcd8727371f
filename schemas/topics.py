"""The catalogue of topics: what each carries, how it is keyed and how long it is kept."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Generic, TypeVar
from urllib.parse import unquote

from pydantic import BaseModel

from purveyor.schemas import inputs, outputs
from purveyor.schemas.errors import UserError

M = TypeVar("M", bound=BaseModel, covariant=True)

HISTORY_HEADER = "purveyor-history"  # on a record that is to be learned from and not answered
FORGOTTEN_HEADER = "purveyor-forgotten"  # on the tombstones of a `purveyor forget`


@dataclass(frozen=True)
class Topic(Generic[M]):
    name: str
    message: type[M]
    key: tuple[str, ...]
    time: str | None = None  # the field that takes the Kafka record's time when it is missing
    outcomes: tuple[str, ...] = ()  # a message with any of these filled in, or with a lot that has, is history
    compacted: bool = False

    def carries_outcome(self, message: object) -> bool:
        parts = message, *(getattr(message, "lots", None) or ())
        return any(getattr(part, name, None) not in (None, []) for part in parts for name in self.outcomes)

    def key_of(self, message: Mapping[str, Any]) -> str:
        """The record key. In a key of two parts, a part's own `%` and `/` are percent-encoded."""
        if len(self.key) == 1:
            return str(message[self.key[0]])
        parts = (message.get(field) for field in self.key)
        return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts if part)

    def key_fields(self, key: str) -> dict[str, str]:
        """The inverse of `key_of`, for tombstones, which have nothing but a key."""
        if len(self.key) == 1:
            return {self.key[0]: key}
        return dict(zip(self.key, map(unquote, key.split("/", 1)), strict=False))


EVENTS = Topic(
    "procurement-events",
    inputs.ProcurementEvent,
    ("event_id",),
    time="created_at",
    outcomes=("participants", "winners", "fulfilled"),
)
PARTICIPATIONS = Topic("participations", inputs.Participation, ("event_id",), time="at")
SUPPLIERS = Topic("suppliers", inputs.Supplier, ("supplier_id",), compacted=True)
DECISIONS = Topic("supplier-decisions", inputs.SupplierDecision, ("supplier_id", "same_as"), time="at", compacted=True)
ORDERS = Topic("orders", inputs.Order, ("buyer_id",), time="ordered_at")
PRODUCTS = Topic("products", inputs.Product, ("buyer_id", "product_id"), time="listed_at", compacted=True)
ITEMS = Topic("items", inputs.Item, ("item_id",), compacted=True)
BUYERS = Topic("buyers", inputs.Buyer, ("buyer_id",), compacted=True)
SNAPSHOTS = Topic(
    "inventory-snapshots", inputs.InventorySnapshot, ("sku", "location"), time="as_of", outcomes=("went_on_backorder",)
)
OUTCOMES = Topic("backorder-outcomes", inputs.BackorderOutcome, ("sku", "location"), time="as_of")
PURCHASE_ORDERS = Topic("purchase-orders", inputs.PurchaseOrder, ("order_id", "sku"), compacted=True)

RANKINGS = Topic("supplier-rankings", outputs.SupplierRanking, ("event_id",))
RECOMMENDATIONS = Topic("item-recommendations", outputs.ItemRecommendation, ("buyer_id",))
ALERTS = Topic("backorder-alerts", outputs.BackorderAlert, ("sku", "location"), compacted=True)
RELEASES = Topic("model-releases", outputs.ModelRelease, ("kind",), compacted=True)
DEAD_LETTERS = Topic("dead-letters", outputs.DeadLetter, ("id",))

INPUTS: tuple[Topic[inputs.Message], ...] = (
    EVENTS,
    PARTICIPATIONS,
    SUPPLIERS,
    DECISIONS,
    ORDERS,
    PRODUCTS,
    ITEMS,
    BUYERS,
    SNAPSHOTS,
    OUTCOMES,
    PURCHASE_ORDERS,
)
OUTPUTS: tuple[Topic[outputs.Output], ...] = (RANKINGS, RECOMMENDATIONS, ALERTS, RELEASES, DEAD_LETTERS)
FEDERATION_ROUNDS = "federation-rounds"
FEDERATION_UPDATES = "federation-updates"


def find(name: str, among: tuple[Topic[M], ...]) -> Topic[M]:
    for topic in among:
        if topic.name == name:
            return topic
    raise UserError(f"There is no topic {name!r} here. Choose from: {', '.join(topic.name for topic in among)}.")


def message_id(*parts: bytes | str | float | None) -> str:
    """An output's id, from the parts of the input that make it what it is."""
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()
