"""What is known of one buyer: a bounded value whose merge is idempotent, commutative and associative.

So repeated, late and replayed messages, in any order, leave the same history.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from heapq import nlargest
from typing import Any

from msgspec import Struct, msgpack

from purveyor.models.items.data.product_tree import Tree

TIMES = 6  # kept for each item
LINES = 20_000  # (item, time) pairs, the newest
PRODUCTS = 500  # the most lately written, removals included
DAY = 86_400_000  # milliseconds, the unit of all times here
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Listing(Struct, frozen=True, order=True, array_like=True):
    """One version of a product. The greater of two is the one that holds."""

    written: int  # see `version_of`; about 0 in a file, so that any message outranks it
    removed: bool
    listed_at: int = 0  # 0 if unknown
    tree: Tree = Tree("")


class BuyerHistory(Struct, frozen=True, array_like=True):
    ordered: dict[str, tuple[int, ...]] = {}  # item id: times, newest first
    products: dict[str, Listing] = {}

    @classmethod
    def of_order(cls, order: Mapping[str, Any]) -> "BuyerHistory":
        """Returns and empty lines are no sign of need."""
        times = (milliseconds(order["ordered_at"]),)
        return cls({line["item_id"]: times for line in order["lines"] if line["quantity"] > 0})

    @classmethod
    def of_product(cls, product: Mapping[str, Any], written: int) -> "BuyerHistory":
        listing = Listing(written, False, milliseconds(product.get("listed_at")), Tree.of(product))
        return cls(products={product["product_id"]: listing})

    @classmethod
    def of_removal(cls, product_id: str, written: int) -> "BuyerHistory":
        return cls(products={product_id: Listing(written, True)})

    @classmethod
    def from_bytes(cls, stored: bytes) -> "BuyerHistory":
        return msgpack.decode(stored, type=cls) if stored else cls()

    def to_bytes(self) -> bytes:
        return msgpack.encode(self)

    def merge(self, *others: "BuyerHistory") -> "BuyerHistory":
        ordered, products = self.ordered.copy(), self.products.copy()
        for other in others:
            for item, times in other.ordered.items():
                if times[-1] > (held := ordered.setdefault(item, times))[0]:
                    ordered[item] = (times + held)[:TIMES]
                elif held != times:
                    ordered[item] = tuple(sorted({*held, *times}, reverse=True)[:TIMES])
            for product, listing in other.products.items():
                products[product] = max(listing, products.get(product, listing))
        # By lines: were whole items dropped, what is kept of one that comes back would depend on the order of merging.
        if len(ordered) * TIMES > LINES and sum(map(len, ordered.values())) > LINES:
            lines, ordered = sorted(((at, item) for item in ordered for at in ordered[item]), reverse=True), {}
            for at, item in lines[:LINES]:
                ordered[item] = *ordered.get(item, ()), at
        if len(products) > PRODUCTS:
            products = dict(nlargest(PRODUCTS, products.items(), key=lambda entry: (entry[1], entry[0])))
        return BuyerHistory(ordered, products)

    def listings(self) -> list[Listing]:
        """The products on offer, newest first."""
        offered = (listing for listing in self.products.values() if not listing.removed)
        return sorted(offered, key=lambda listing: (listing.listed_at, listing.tree), reverse=True)


def milliseconds(time: datetime | None) -> int:
    return (time - _EPOCH) // timedelta(milliseconds=1) if time else 0


def version_of(sent: int, offset: int) -> int:
    """A record's time, with its offset to decide between those of one millisecond."""
    return sent << 20 | offset % 2**20
