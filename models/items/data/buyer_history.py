"""What is known of one buyer: a bounded value whose merge is idempotent, commutative and associative.

So repeated, late and replayed messages, in any order, leave the same history.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from heapq import nlargest
from typing import Any

import numpy as np
from msgspec import Struct, msgpack

from purveyor.models.items.data import order_lines
from purveyor.models.items.data.order_lines import LINE_SIZE, Lines, less_returns, line, order_hash, union
from purveyor.models.items.data.product_tree import Tree

FORMAT = 2
TIMES = 6  # the newest purchases that are kept of each item, and as many returns
LINES = 20_000  # the newest purchases that are kept in all, and as many returns
PRODUCTS = 500  # the most lately written, removals included
DAY = 86_400_000  # milliseconds, the unit of all times here
_FORMAT_1 = b"\x92"  # an array of two: the times of each item, and the products
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Listing(Struct, frozen=True, order=True, array_like=True):
    """One version of a product. The greater of two is the one that holds."""

    written: int  # see `version_of`; about 0 in a file, so that any message outranks it
    removed: bool
    listed_at: int = 0  # 0 if unknown
    tree: Tree = Tree("")


class BuyerHistory(Struct, frozen=True, array_like=True, tag=FORMAT):
    ordered: dict[str, Lines] = {}  # by item id, whether or not they were returned: see `purchases`
    products: dict[str, Listing] = {}
    returned: dict[str, Lines] = {}

    @classmethod
    def of_order(cls, order: Mapping[str, Any], place: int = 0, copy: int = 0) -> "BuyerHistory":
        """An order with no time comes before all dated ones: `place`, its row or its offset, stands in for its time."""
        time = milliseconds(order["ordered_at"]) if order["ordered_at"] else None
        at, name = time or place + 1, order_hash(order, time, copy)
        totals = defaultdict[str, float](float)
        for each in order["lines"]:
            totals[each["item_id"]] += each["quantity"]
        return cls(
            {item: line(at, name, units) for item, units in totals.items() if units > 0},
            returned={item: line(at, name, -units) for item, units in totals.items() if units < 0},
        )

    @classmethod
    def of_product(cls, product: Mapping[str, Any], written: int) -> "BuyerHistory":
        listing = Listing(written, False, milliseconds(product.get("listed_at")), Tree.of(product))
        return cls(products={product["product_id"]: listing})

    @classmethod
    def of_removal(cls, product_id: str, written: int) -> "BuyerHistory":
        return cls(products={product_id: Listing(written, True)})

    @classmethod
    def from_bytes(cls, stored: bytes) -> "BuyerHistory":
        if stored.startswith(_FORMAT_1):
            times, products = msgpack.decode(stored, type=tuple[dict[str, list[int]], dict[str, Listing]])
            return cls({item: b"".join(line(at, 0, 0) for at in times[item]) for item in times}, products)
        return msgpack.decode(stored, type=cls) if stored else cls()

    def to_bytes(self) -> bytes:
        return msgpack.encode(self)

    def merge(self, *others: "BuyerHistory") -> "BuyerHistory":
        products = self.products.copy()
        for other in others:
            for product, listing in other.products.items():
                products[product] = max(listing, products.get(product, listing))
        if len(products) > PRODUCTS:
            products = dict(nlargest(PRODUCTS, products.items(), key=lambda entry: (entry[1], entry[0])))
        return BuyerHistory(
            _merged(self.ordered, [other.ordered for other in others]),
            products,
            _merged(self.returned, [other.returned for other in others]),
        )

    def purchases(self) -> dict[str, Lines]:
        """The lines of each item, less what was returned or cancelled. An item that all went back is left out."""
        kept = self.ordered.copy() if self.returned else self.ordered
        for item in self.returned.keys() & kept.keys():
            kept[item] = less_returns(kept[item], self.returned[item])
            if not kept[item]:
                del kept[item]
        return kept

    def items_changed(self, before: "BuyerHistory") -> dict[str, int]:
        """1 for each item that the buyer has taken up since `before`, and -1 for each that no longer counts."""
        then, now = before.purchases().keys(), self.purchases().keys()
        return dict.fromkeys(now - then, 1) | dict.fromkeys(then - now, -1)

    def listings(self) -> list[Listing]:
        """The products on offer, newest first."""
        offered = (listing for listing in self.products.values() if not listing.removed)
        return sorted(offered, key=lambda listing: (listing.listed_at, listing.tree), reverse=True)


def _merged(held: dict[str, Lines], others: Iterable[dict[str, Lines]]) -> dict[str, Lines]:
    merged = held.copy()
    for other in others:
        for item, lines in other.items():
            if (before := merged.setdefault(item, lines)) != lines:
                merged[item] = union(before, lines)[: TIMES * LINE_SIZE]
    if len(merged) * TIMES > LINES:
        _drop_oldest(merged)
    return merged


def _drop_oldest(by_item: dict[str, Lines]) -> None:
    """By lines: were whole items dropped, what is kept of one that comes back would depend on the order of merging."""
    times = order_lines.as_array(by_item.values())["at"]
    if (excess := len(times) - LINES) <= 0:
        return
    too_new = line(np.partition(times, excess - 1)[excess - 1] + 1, 0, 0)
    old = [item for item, lines in by_item.items() if lines[-LINE_SIZE:] < too_new]
    oldest_first = sorted((each, item) for item in old for each in order_lines.split(by_item[item]))
    for _, item in oldest_first[:excess]:
        by_item[item] = by_item[item][:-LINE_SIZE]
        if not by_item[item]:
            del by_item[item]


def milliseconds(time: datetime | None) -> int:
    return (time - _EPOCH) // timedelta(milliseconds=1) if time else 0


def version_of(sent: int, offset: int) -> int:
    """A record's time, with its offset to decide between those of one millisecond."""
    return sent << 20 | offset % 2**20
